"""The daemon's own CPU and memory: idle, with 8 mock GPUs, and after an incident"""

import subprocess
import sys
import tempfile
import time

import psutil

import aco
from aco.jobs.daemon_requests import capture
from benchmarks.harness import ROOT, note, process_cpu_ns, target

GPUS = 8
SCRAPE_S = 15


def cpu_ns(daemon):
    """Its own, and that of the program that runs its probes."""
    from support.probing import probe_programs

    pids = [daemon.process.pid, *(own.pid for own in probe_programs(daemon.process.pid))]
    return sum(map(process_cpu_ns, pids))


def cpu_pct(daemon, seconds):
    """Of one core, with the scrapes of a Prometheus."""
    time.sleep(3)
    before_ns, began_ns = cpu_ns(daemon), time.monotonic_ns()
    for _ in range(max(seconds // SCRAPE_S, 1)):
        assert daemon.get("/metrics")[0] == 200
        time.sleep(SCRAPE_S)
    return 100 * (cpu_ns(daemon) - before_ns) / (time.monotonic_ns() - began_ns)


def bare_reads_pct(files, folder):
    program = f"{folder}/bare_reads"
    subprocess.run(["cc", "-O2", ROOT / "benchmarks/bare_reads.c", "-o", program], check=True)
    return float(subprocess.check_output([program, *files]))


def run(seconds=60):
    sys.path.insert(0, str(ROOT / "tests"))
    from support.running_daemon import running_daemon
    from support.standins import sysfs

    with running_daemon(probes="auto") as daemon:
        note("the os collector", daemon.status().collectors["os"].state)
        target("CPU when idle", cpu_pct(daemon, seconds), "%", at_most=0.5)

    with tempfile.TemporaryDirectory() as folder:
        host = sysfs.Host(folder)
        tables = [host.add_gpu(sysfs.metrics_table(9)) / "gpu_metrics" for _ in range(GPUS)]
        note(f"a C loop that only reads {GPUS} tables", f"{bare_reads_pct(tables, folder):.2f}%")
        with running_daemon((), {"ACO_HOST_ROOT": folder}, probes="auto", triggers=[]) as daemon:
            target(f"CPU with {GPUS} mock GPUs at 100 Hz", cpu_pct(daemon, seconds), "%", at_most=1)
            client = daemon.client("api", ACO_KERNELS="0")
            client.do("forever(0.01)")
            note("and with a client of 100 steps a second", f"{cpu_pct(daemon, seconds):.2f}%")
            notice = capture({}, daemon.socket)
            readings = aco.open(notice.path).table("gpu_events")["start_ns"].to_numpy()
            rate_hz = len(readings) / GPUS * 1e9 / (readings.max() - readings.min())
            note("samples of each GPU a second, in the incident", f"{rate_hz:.1f}")
            size = psutil.Process(daemon.process.pid).memory_info().rss
            target("resident memory after the incident", size / 1e6, " MB", at_most=150, digits=0)
            client.leave()
            daemon.stop()
