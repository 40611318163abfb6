import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import ROOT

sys.path.insert(0, str(ROOT / "tests"))

from benchmarks.vllm_serving import install, offline, own_time, recorded, watched

PARTS = ["install", "own-time", "recorded", "offline", "healthy", "throughput"]

parser = argparse.ArgumentParser("python -m benchmarks.vllm_serving")
parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; the others need install once")
parser.add_argument("--environment", type=Path, required=True, help="made by environment.py")
parser.add_argument("--trials", type=int, default=5, help="of each fault")
parser.add_argument("--minutes", type=float, default=10, help="of healthy traffic")
parser.add_argument("--rounds", type=int, default=30, help="of the comparison of throughput")
parser.add_argument("--keep", type=Path, help="a new folder for the sessions and logs")
options = parser.parse_args()
chosen = options.parts or PARTS
if unknown := set(chosen) - set(PARTS):
    parser.error(f"no part named {', '.join(unknown)}")

with ExitStack() as stack:
    options.environment = options.environment.absolute()
    options.folder = Path(options.keep or stack.enter_context(tempfile.TemporaryDirectory()))
    options.folder = options.folder.absolute()
    options.folder.mkdir(exist_ok=True)
    for name, module in zip(PARTS, (install, own_time, recorded, offline), strict=False):
        if name in chosen:
            print(f"\n{name}: {module.__doc__.splitlines()[0]}", flush=True)
            module.run(options)
    if {"healthy", "throughput"} & set(chosen):
        print(f"\n{watched.__doc__}", flush=True)
        with watched.beside_the_daemon(options) as (daemon, server):
            if "healthy" in chosen:
                watched.healthy(options, daemon, server)
                watched.slowed(options, daemon, server)
            if "throughput" in chosen:
                watched.throughput(options, server)
