"""The daemon's engine: idle, sampling 8 mock GPUs, and under 64 clients' load"""

import json
import os
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import psutil

from benchmarks.harness import ROOT, note, process_cpu_ns, target

# A step writes two records, and each of its spans one.
SPANS = 8
PACED = f"""
def paced(steps_per_s, seconds):
    start, done = time.monotonic(), 0
    while done < steps_per_s * seconds:
        time.sleep(0.05)
        due = min(time.monotonic() - start, seconds) * steps_per_s
        while done < due:
            with aco.trace("request", items=1):
                for _ in range({SPANS}):
                    with aco.span("part"):
                        pass
            done += 1
    aco.flush()
    return done

def start_workers(count, *load):
    import multiprocessing
    import aco.collect.recorders

    global workers, gate, results
    context = multiprocessing.get_context("fork")
    gate, results = context.Barrier(count + 1), context.SimpleQueue()

    def work():
        aco.start()
        served()
        gate.wait()
        gate.wait()
        results.put(paced(*load))
        gate.wait()

    workers = [context.Process(target=work) for _ in range(count)]
    for worker in workers:
        worker.start()
    gate.wait()
"""


def cpu_ns(pid):
    """Its own, and that of the program that runs its probes."""
    from support.probing import probe_programs

    return sum(map(process_cpu_ns, [pid, *(own.pid for own in probe_programs(pid))]))


def percent_of_core(pid, work):
    before, began_ns = cpu_ns(pid), time.monotonic_ns()
    result = work()
    return 100 * (cpu_ns(pid) - before) / (time.monotonic_ns() - began_ns), result


def at_rest(engines, gpus, seconds):
    from support.standins import sysfs

    host = sysfs.Host(Path(f"host{gpus}").absolute())
    for _ in range(gpus):
        host.add_gpu(sysfs.metrics_table(9))
    with (
        patch.dict(os.environ, ACO_HOST_ROOT=str(host.root)),
        engines.daemon(probes=None) as daemon,
    ):
        time.sleep(1)
        return percent_of_core(daemon.pid, lambda: time.sleep(seconds))[0]


def under_load(engines, clients, records_per_s, seconds):
    from support.programs import sessions

    from aco.spool.assemble import assemble

    with engines.daemon(probes=None) as daemon, engines.client(PACED) as program:
        program(f"start_workers({clients}, {records_per_s / clients / (SPANS + 2)}, {seconds})")

        def load():
            began = time.monotonic()
            steps = program("gate.wait(); answer = sum(results.get() for _ in workers)")
            return int(steps), time.monotonic() - began

        share, (steps, elapsed) = percent_of_core(daemon.pid, load)
        rss_bytes = psutil.Process(daemon.pid).memory_info().rss
        program("gate.wait(); [worker.join() for worker in workers]")
        program.end()
        daemon.terminate()
        counters = json.loads(daemon.stdout.readline())
    stored = sum(
        assemble(folder)[0].table("steps", ["items"]).num_rows for folder in sessions("lake")
    )
    note("records a second", f"{steps * (SPANS + 2) / elapsed:,.0f}")
    note("records that the daemon took", f"{counters['records']:,}")
    missing = steps - stored + max(steps * (SPANS + 2) - counters["records"], 0)
    target("clients' records dropped, or left to their own sessions", missing, at_most=0, digits=0)
    for cause, count in counters["dropped"].items():
        note(f"rows that the daemon counts as dropped: {cause}", f"{count:,}")
    target(f"{clients} clients, probes on where they load, of one core", share, "%", at_most=30)
    note("  for each record", f"{share * elapsed * 1e7 / counters['records']:.0f} ns")
    note("resident memory, with full flight recorders", f"{rss_bytes / 1e6:.0f} MB")


def run(clients=64, records_per_s=500_000, seconds=20):
    sys.path.insert(0, str(ROOT / "tests"))
    from support import engines

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        target("idle, of one core", at_rest(engines, 0, seconds / 2), "%", at_most=0.5)
        share = at_rest(engines, 8, seconds / 2)
        target("8 GPUs at 100 Hz on a mock tree, of one core", share, "%", at_most=1)
        under_load(engines, clients, records_per_s, seconds)
