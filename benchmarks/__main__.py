import importlib
import os
import subprocess
import sys

from benchmarks.harness import ROOT

BENCHMARKS = [
    "spans",
    "startup",
    "sustained",
    "sampler",
    "overhead",
    "gpu_overhead",
    "gpu_time",
    "gpu_windows",
    "latency",
    "importing",
    "million_kernels",
    "export",
    "shapes",
    "report",
    "reopening",
    "long_reports",
    "kernels",
    "gpu_telemetry",
    "engine",
    "daemon",
    "serving",
    "stalls",
    "soak",
    "probes",
    "scoreboard",
    "lab",
    "history",
    "ab",
    "families",
    "bottlenecks",
    "fleet",
    "dashboard",
    "twin",
    "verdicts",
    "root_cause",
    "attribution",
    "analysis",
    "counters",
    "advice",
    "gpu_advice",
    "peers",
    "hangs",
    "code_scoreboard",
    "traffic",
    "asgi",
    "cases",
    "xla",
    "stack_shares",
    "stack_crowds",
    "stack_soak",
]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["ACO_SOCKET"] = "off"
chosen = sys.argv[1:] or BENCHMARKS
if unknown := set(chosen) - set(BENCHMARKS):
    sys.exit(f"no benchmark named {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
if len(chosen) > 1:
    # A process each, so that none inherits another's threads or memory.
    command = [sys.executable, "-m", "benchmarks"]
    sys.exit(max(subprocess.run([*command, name], cwd=ROOT).returncode for name in chosen))

module = importlib.import_module(f"benchmarks.{chosen[0]}")
print(f"\n{chosen[0]}: {module.__doc__.splitlines()[0]}", flush=True)
module.run()
