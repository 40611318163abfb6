"""Faults that come from outside the victim, and the cgroups that confine them to it."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support.faults.inside import between
from support.programs import read_line, wait_for

CGROUPS = Path("/sys/fs/cgroup")
HOG_NAME = "hog"
_MOST_SHARES = 262_144
_HOG = f"""
import os, sys, time
from pathlib import Path
Path("/proc/self/comm").write_text("{HOG_NAME}")
parent, duty = os.getppid(), float(sys.argv[1])
print(flush=True)
while os.getppid() == parent:
    until = time.perf_counter() + 0.05 * duty
    while time.perf_counter() < until:
        pass
    time.sleep(0.05 * (1 - duty))
"""


def has_cgroups():
    files = ("cpu/cpu.cfs_quota_us", "blkio/blkio.throttle.read_iops_device")
    return all(os.access(CGROUPS / file, os.W_OK) for file in files)


class Groups:
    """A cpu and a blkio cgroup. Their members outrank the machine's other work."""

    def __init__(self, stack: ExitStack):
        self.cpu, self.blkio = (self._make(stack, name) for name in ("cpu", "blkio"))
        (self.cpu / "cpu.shares").write_text(str(_MOST_SHARES))
        # The share of a CPU that its members get without a quota.
        self.fair_share = 1

    @staticmethod
    def _make(stack, controller):
        folder = CGROUPS / controller / f"aco-faults-{os.getpid()}-{os.urandom(2).hex()}"
        folder.mkdir()
        stack.callback(folder.rmdir)
        # aco-probes ends a moment after the process that it served.
        stack.callback(wait_for, lambda: not (folder / "cgroup.procs").read_text())
        return folder

    def add(self, pid):
        for folder in (self.cpu, self.blkio):
            (folder / "cgroup.procs").write_text(str(pid))


@contextmanager
def child(command, groups, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            if groups:
                groups.add(process.pid)
            yield process
        finally:
            process.kill()


@contextmanager
def cpu_hog(strength, groups, cpus, _):
    """One on each of the victim's CPUs."""
    with ExitStack() as stack:
        for cpu in cpus:
            command = [sys.executable, "-S", "-c", _HOG, str(between(0.3, 1, strength))]
            hog = stack.enter_context(child(command, groups))
            os.sched_setaffinity(hog.pid, [cpu])
            read_line(hog.stdout)
        yield


@contextmanager
def cpu_hogs(strength, groups, cpus, _):
    """From two to four on each of the victim's CPUs."""
    with cpu_hog(1, groups, cpus * round(between(2, 4, strength)), None):
        yield


@contextmanager
def cpu_quota(strength, groups, cpus, _):
    period_us = 100_000 if round(strength * 9) % 3 else 20_000
    quota_us = round(between(0.75, 0.25, strength) * period_us * len(cpus) * groups.fair_share)
    (groups.cpu / "cpu.cfs_period_us").write_text(str(period_us))
    (groups.cpu / "cpu.cfs_quota_us").write_text(str(quota_us))
    try:
        yield
    finally:
        (groups.cpu / "cpu.cfs_quota_us").write_text("-1")


def disk_of(path):
    """The whole disk's "major:minor", or None where the file is on none, as on a tmpfs."""
    device = os.stat(path).st_dev
    block = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve()
    if not block.exists():
        return None
    return ((block.parent if (block / "partition").exists() else block) / "dev").read_text().strip()


@contextmanager
def io_limit(strength, groups, _, data):
    limit = groups.blkio / "blkio.throttle.read_iops_device"
    limit.write_text(f"{disk_of(data)} {round(between(200, 60, strength))}")
    try:
        yield
    finally:
        limit.write_text(f"{disk_of(data)} 0")


@contextmanager
def load(is_loaded, groups, cpus):
    """A busy host: a neighbour of equal weight that never rests, on each of the victim's CPUs."""
    with ExitStack() as stack:
        if is_loaded:
            stack.enter_context(cpu_hog(1, groups and Groups(stack), cpus, None))
        if is_loaded and groups:
            groups.fair_share = 0.5
            stack.callback(setattr, groups, "fair_share", 1)
        yield


@contextmanager
def nothing(*_):
    yield
