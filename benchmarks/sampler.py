"""one sample of this process and the machine, best of 60 interleaved rounds"""

import os
import resource

import psutil

from aco._native import SystemSampler
from benchmarks.harness import best_of, note, target, time_interleaved

PRESSURE = [f"/proc/pressure/{kind}" for kind in ("cpu", "memory", "io")]
CPU_STAT = ["/sys/fs/cgroup/cpu/cpu.stat", "/sys/fs/cgroup/cpu.stat"]
OTHER_FILES = [path for path in PRESSURE + CPU_STAT if os.path.exists(path)]


def read_with_psutil(process):
    with process.oneshot():
        process.cpu_times()
        process.memory_info()
        process.num_threads()
        process.num_ctx_switches()
        process.io_counters()
    psutil.cpu_times()
    psutil.virtual_memory()


def read_what_psutil_lacks():
    resource.getrusage(resource.RUSAGE_SELF)
    threads = [f"/proc/self/task/{tid}/schedstat" for tid in os.listdir("/proc/self/task")]
    for path in threads + OTHER_FILES:
        with open(path, "rb") as file:
            file.read().split()


def run():
    sampler, process = SystemSampler(), psutil.Process()
    sampler.watch(os.getpid())

    def with_aco(count):
        for _ in range(count):
            sampler.skip()

    def with_psutil_alone(count):
        for _ in range(count):
            read_with_psutil(process)

    def with_psutil(count):
        for _ in range(count):
            read_with_psutil(process)
            read_what_psutil_lacks()

    times = time_interleaved(
        {"aco": (200, with_aco), "same": (50, with_psutil), "fewer": (50, with_psutil_alone)}
    )
    best = {name: best_of(own) for name, own in times.items()}
    note("aco", f"{best['aco'] / 1000:.1f} µs")
    note("psutil, with plain Python for the fields it lacks", f"{best['same'] / 1000:.1f} µs")
    note(
        "psutil alone: no faults, run queue, pressure, throttling", f"{best['fewer'] / 1000:.1f} µs"
    )
    target("psutil / aco, the same fields", best["same"] / best["aco"], "x", at_least=5)
    note("psutil alone / aco with all its fields", f"{best['fewer'] / best['aco']:.2f}x")
