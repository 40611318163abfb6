"""10 million kernel records at 2 million a second, through each vendor's STAND-IN library

No GPU is involved, so this shows aco's share of the cost and none of the vendor's.
"""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.harness import ROOT, note, target
from benchmarks.sustained import resident_mb

RATE, SECONDS, IN_A_GRAPH, GRAPHS_AT_ONCE = 2_020_000, 5, 1010, 4


def cpu_by_thread_ns():
    used = Counter()
    for task in Path("/proc/self/task").iterdir():
        name = "main" if int(task.name) == os.getpid() else (task / "comm").read_text().strip()
        used[name] += int((task / "schedstat").read_text().split()[0])
    return used


def measure(launcher, out):
    import aco

    batch = IN_A_GRAPH * GRAPHS_AT_ONCE
    with aco.record(out) as recording, aco.trace():
        launch_graphs = ctypes.CDLL(launcher).launch_graphs
        launch_graphs.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64)
        origin_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME) + 100 * 10**9
        launch_graphs(1, 1, origin_ns)
        resident, before, start = [], cpu_by_thread_ns(), time.perf_counter()
        for sent in range(0, RATE * SECONDS, batch):
            if sent % RATE == 0:
                resident.append(resident_mb())
            time.sleep(max(start + sent / RATE - time.perf_counter(), 0))
            launch_graphs(GRAPHS_AT_ONCE, IN_A_GRAPH, origin_ns + sent * 400)
        seconds = time.perf_counter() - start
        aco.flush()
        used, growth_mb = cpu_by_thread_ns() - before, resident_mb() - resident[1]
    print(json.dumps([seconds, used["aco-drain"], growth_mb, str(recording.path)]))


def time_in_aco_ns(profile):
    """In its libraries, and in the clock and thread-local storage that they use, less its drain."""
    report = ["perf", "script", "-i", profile, "-F", "comm,period,ip,dso"]
    rows = (line.split() for line in subprocess.check_output(report, text=True).splitlines())
    own = ("libaco_", "vdso", "ld-linux")
    return sum(
        int(row[-3]) for row in rows if row[0] != "aco-drain" and any(map(row[-1].count, own))
    )


def run():
    import aco
    from aco.api.session import bundle_of

    if not shutil.which("perf"):
        sys.exit("this benchmark needs perf (Debian's linux-perf)")
    sys.path.insert(0, str(ROOT / "tests"))
    from support.standins import cuda, rocm

    for vendor, standin in (("ROCm", rocm), ("CUDA", cuda)):
        variables = standin.environment() | {"ACO_GPU_HZ": "0"}
        with tempfile.TemporaryDirectory() as folder:
            launcher = f"{folder}/launcher.so"
            sources = [ROOT / "benchmarks/kernels.cpp", variables["STANDIN_RUNTIME"]]
            flags = ["-O2", "-shared", "-fPIC", f"-I{ROOT}/tests/support/standins"]
            subprocess.run(["c++", *flags, *sources, "-o", launcher], check=True)
            call = f"from benchmarks.kernels import measure; measure({launcher!r}, {folder!r})"
            profile = f"{folder}/profile"
            perf = ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", "500", "-o", profile]
            output = subprocess.check_output(
                [*perf, sys.executable, "-c", call], env=os.environ | variables, cwd=ROOT
            )
            seconds, drain_ns, growth_mb, session = json.loads(output)
            own_ns = time_in_aco_ns(profile)
            # Less the one that started the runtime.
            pieces = bundle_of(aco.open(session)).pieces("kernels", ["start_ns"])
            found = sum(piece.num_rows for piece in pieces) - 1
        sent = RATE * SECONDS
        target(f"{vendor} stand-in: records a second", sent / seconds, at_least=2_000_000, digits=0)
        target("aco's time for each, up to the rings", own_ns / sent, " ns", at_most=100, digits=0)
        note("and in the drain's thread, writing included", f"{drain_ns / sent:.0f} ns")
        target("records that are not in the session", sent - found, at_most=0, digits=0)
        target("memory growth after the first second", max(growth_mb, 0), " MB", at_most=2)
