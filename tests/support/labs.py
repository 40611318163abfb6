"""For tests of laboratory mode. None of them writes a setting of the real host."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from aco.config.run_config import KNOBS, LabOptions
from aco.lab.knobs.bench import MeasuredProgram
from aco.lab.laboratory import open_lab
from support.programs import PATIENCE_S, need

NOTHING_HOST_WIDE = "--lab-skip=governor,boost,gpu_clock"
CPUS = sorted(os.sched_getaffinity(0))
CPUSETS = Path("/sys/fs/cgroup/cpuset")
CPU = "sys/devices/system/cpu"
GOVERNOR = Path("host", CPU, "cpufreq/policy0/scaling_governor")
SPIN = "import time\nend = time.monotonic() + 60\nwhile time.monotonic() < end: pass"


def need_root_and_cpusets():
    need(len(CPUS) > 1, "two CPUs")
    need(os.geteuid() == 0 and os.access(CPUSETS, os.W_OK), "root and a v1 cpuset hierarchy")


def use_own_journal(monkeypatch):
    monkeypatch.setenv("ACO_LAB_DIR", str(Path("journal").absolute()))
    monkeypatch.setattr("aco.lab.laboratory._SAMPLE_S", 0.02)
    monkeypatch.setattr("aco.lab.noise._JITTER_NS", 10**6)
    monkeypatch.setattr("aco.errors._said", set())


def use_mock_host(monkeypatch):
    use_own_journal(monkeypatch)
    Path("host").mkdir()
    monkeypatch.setenv("ACO_HOST_ROOT", str(Path("host").absolute()))


def plant(files):
    for name, content in files.items():
        (path := Path("host", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")


def plant_cpufreq():
    """One policy for every CPU, as on a chip with one clock."""
    plant(
        {
            f"{CPU}/cpufreq/policy0/scaling_governor": "powersave",
            f"{CPU}/cpufreq/policy0/scaling_available_governors": "performance powersave",
            f"{CPU}/cpufreq/boost": 1,
        }
    )
    for cpu in CPUS:
        Path("host", CPU, f"cpu{cpu}").mkdir()
        Path("host", CPU, f"cpu{cpu}/cpufreq").symlink_to("../cpufreq/policy0")


def text(path):
    return Path(path).read_text().strip()


def journalled():
    path = Path("journal/journal.json")
    return [entry["change"] for entry in json.loads(text(path))["entries"]] if path.exists() else []


def lab_with(*knobs, **options):
    skip = [name for name in KNOBS[1:] if name not in knobs]
    return open_lab(LabOptions(skip=skip, **options), MeasuredProgram())


def knob(lab, name):
    return next(knob for knob in lab.result().knobs if knob.name == name)


def output_in(lab, script):
    with lab.spawn(["sh", "-c", script], stdout=subprocess.PIPE) as child:
        return child.communicate(timeout=PATIENCE_S)[0].decode().strip()


@contextmanager
def started(command, **arguments):
    with subprocess.Popen([str(word) for word in command], **arguments) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def spinning_on(cpu):
    with started([sys.executable, "-S", "-c", SPIN]) as spinner:
        os.sched_setaffinity(spinner.pid, {cpu})
        yield spinner
