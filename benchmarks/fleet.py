"""A synthetic lake of 1,000 hosts and 10,000 sessions: `aco ls`, `aco fleet`, and what it finds.

Writing the lake takes minutes. ACO_BENCH_LAKE names a folder in which to keep it between runs.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.harness import ROOT, median_of, note, target

sys.path.insert(0, str(ROOT / "tests"))

from support.synthetic_lake import index_of, plan_fleet, score, write_lake

from aco.api.lake import open_lake
from aco.jobs.fleet import survey_fleet

COMMANDS = (["ls"], ["ls", "--json"], ["fleet"], ["fleet", "--json"])


def seconds(*arguments, rounds=5):
    """The median wall time of the whole command."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "aco", *arguments], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return median_of(times)


def kept_lake(folder, hosts):
    if not (root := Path(folder, f"{hosts}-hosts")).exists():
        write_lake(root.with_suffix(".part"), hosts)
        root.with_suffix(".part").rename(root)
    return root


def speed(folder, hosts):
    small, large = (kept_lake(folder, count) for count in (hosts // 10, hosts))
    first = [seconds("ls", "--rebuild", root, rounds=1) for root in (small, large)]
    note(f"aco ls with no index, {10 * hosts:,} sessions", f"{first[1]:.2f} s")
    target("  against a tenth of them", first[1] / first[0], "x", at_most=10, digits=1)
    for command in COMMANDS:
        tenth, whole = (seconds(*command, root) for root in (small, large))
        target(f"aco {' '.join(command)}, {10 * hosts:,} sessions", whole, " s", at_most=2)
        target("  against a tenth of them", whole / tenth, "x", at_most=10, digits=1)
    for label, condition in (("every session", "true"), ("one host", "host = 'node-0001'")):
        query = f"SELECT name, avg(end_ns - start_ns) FROM steps WHERE {condition} GROUP BY 1"
        note(
            f"aco sql over the steps of {label}", f"{seconds('sql', query, large, rounds=3):.2f} s"
        )
    return large


def accuracy(large, hosts, seeds):
    """Seed 0 is the lake on disk. The others are only indexes, in memory."""
    found, wrong = Counter(), 0
    for seed in range(seeds):
        plans, planted = plan_fleet(hosts, seed=1000 * seed)
        lake = index_of(plans, seed) if seed else open_lake(large)
        faults, healthy = score(survey_fleet(lake), planted)
        found.update(faults)
        wrong += len(healthy)
    for fault in ("slow host", "bad driver", "bad rollout", "throttled GPU", "silent host"):
        target(f"{fault} found, of {seeds} fleets", found[fault], at_least=seeds, digits=0)
    target("healthy hosts, GPUs or releases flagged", wrong, at_most=0, digits=0)


def run(hosts=1000, seeds=10):
    with tempfile.TemporaryDirectory() as scratch:
        accuracy(speed(os.environ.get("ACO_BENCH_LAKE") or scratch, hosts), hosts, seeds)
