"""Laboratory mode for real, on processes and cgroups of the test's own."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from support import models
from support.labs import (
    CPUS,
    CPUSETS,
    GOVERNOR,
    NOTHING_HOST_WIDE,
    journalled,
    need_root_and_cpusets,
    plant_cpufreq,
    started,
    text,
    use_own_journal,
)
from support.programs import ACO, aco_error, aco_json, need, run, sessions, wait_for, write_program

from aco.config.run_config import LabOptions, read_run_config
from aco.errors import AcoError
from aco.lab.journal import recover

REPORT = """
    grep Cpus_allowed_list /proc/self/status | cut -f2; nice; echo $PYTHONHASHSEED $OMP_NUM_THREADS
    grep -m1 -F '[stack]' /proc/self/maps; grep -m1 -F '[stack]' /proc/self/maps
    grep :cpuset: /proc/self/cgroup
"""
# It has a thread, and a child that it has lost.
SERVER = """
    import threading
    if (middle := os.fork()) == 0:
        if os.fork() == 0:
            open("orphan", "w").write(str(os.getpid()))
            time.sleep(120)
        while not os.path.exists("orphan"):
            time.sleep(0.01)
        time.sleep(0.5)
        os._exit(0)
    os.waitpid(middle, 0)
    threading.Thread(target=time.sleep, args=(120,), daemon=True).start()
    open("server", "w").write(str(os.getpid()))
    time.sleep(120)
"""


@pytest.fixture(autouse=True)
def journal(own_folders, monkeypatch):
    use_own_journal(monkeypatch)
    for name in ("PYTHONHASHSEED", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    yield
    recover()


def states(summary):
    return {knob["name"]: knob["state"] for knob in summary["lab"]["knobs"]}


def places(*pids):
    """The CPUs, priority and cgroups of their threads."""
    threads = [thread.id for pid in pids for thread in psutil.Process(pid).threads()]
    return {
        (
            frozenset(os.sched_getaffinity(thread)),
            os.getpriority(os.PRIO_PROCESS, thread),
            text(f"/proc/{thread}/cgroup"),
        )
        for thread in threads
    }


def groups():
    return [Path(item["target"]) for item in journalled() if item["kind"] == "cgroup"]


def pid_in(name):
    return int(wait_for(lambda: Path(name).exists() and text(name)))


@contextmanager
def serving(*flags):
    command = [*ACO, "record", "--json", NOTHING_HOST_WIDE, *flags, *write_program(SERVER)]
    with started(command, stdout=subprocess.PIPE, start_new_session=True) as aco:
        try:
            yield aco, pid_in("server"), pid_in("orphan")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(aco.pid, signal.SIGKILL)


@pytest.mark.full
def test_a_recorded_program_runs_pinned_and_steadied():
    need_root_and_cpusets()
    command = [*ACO, "record", "--json", NOTHING_HOST_WIDE, f"--lab-cpus={CPUS[-1]}"]
    result = run([*command, "sh", "-c", REPORT])
    cpus, nice, variables, stack, second_stack, cgroup = result.stderr.splitlines()
    assert (cpus, nice, variables, stack) == (str(CPUS[-1]), "-20", "0 1", second_stack)
    assert (name := Path(cgroup).name).startswith("aco-lab-")
    assert (list(CPUSETS.rglob(name)), journalled()) == ([], [])

    summary = json.loads(result.stdout)
    applied = {name for name, state in states(summary).items() if state == "applied"}
    assert applied - {"numa"} == {"cpus", "priority", "cgroup", "aslr", "seeds", "threads"}
    assert summary["lab"]["noise_before"]["measures"]["jitter_ratio"] is not None
    assert set(summary["lab"]["warnings"]) <= set(summary["completeness"]["warnings"])
    assert summary == aco_json("show", summary["path"])
    assert "nice -20" in run([*ACO, "show", summary["path"]]).stdout


@pytest.mark.parametrize("flags", [[], ["--lab-skip=cgroup"]])
def test_a_server_that_outlives_the_window_is_released(flags):
    need_root_and_cpusets()
    with serving("--duration=2", *flags) as (aco, server, orphan):
        summary = json.loads(b"".join(iter(aco.stdout.readline, b"}\n")) + b"}")
        assert places(server, orphan, aco.pid) == places(os.getpid())
        assert int(text(f"/proc/{server}/personality"), 16) == 0
    assert [states(summary)[name] for name in ("priority", "aslr")] == ["applied", "unavailable"]
    assert journalled() == []


def test_after_sigkill_the_next_start_releases_the_program():
    need_root_and_cpusets()
    with serving() as (aco, server, orphan):
        [(cpus, nice, cgroups)], made = places(server, orphan), groups()
        assert not cpus & os.sched_getaffinity(aco.pid)
        aco.kill()
        aco.wait()
        assert (nice, "aco-lab-" in cgroups, [group.exists() for group in made]) == (
            -20,
            True,
            [True] * 2,
        )
        assert "undid what an earlier lab left behind" in run([*ACO, "record", "true"]).stderr
        assert places(server, orphan) == places(os.getpid())
    assert ([group.exists() for group in made], journalled()) == ([False] * 2, [])


def test_sigterm_ends_a_run_with_its_worker_gone_and_its_cgroups_removed():
    need_root_and_cpusets()
    model = models.diamond(Path("diamond.onnx"))
    flags = [NOTHING_HOST_WIDE, "--lab-skip=priority", "--iterations=100000000", "--warmup=1"]
    with started([*ACO, "run", model, *flags]) as aco:
        wait_for(lambda: any("timed" in text(path) for path in Path().glob("sessions/**/*.phases")))
        [worker], made = psutil.Process(aco.pid).children(), groups()
        assert text(made[0] / "cgroup.procs") == str(worker.pid)
        aco.terminate()
        assert aco.wait(60) == 128 + signal.SIGTERM
    assert (worker.is_running(), any(map(Path.exists, made)), journalled()) == (False, False, [])
    kept = json.loads(text(sessions()[0] / "session.json"))
    assert (kept["status"], kept["lab"]["noise_during"] is None) == ("interrupted", False)


def test_an_ordinary_user_gets_what_needs_no_privilege():
    need_root_and_cpusets()
    need(shutil.which("setpriv"), "setpriv")
    plant_cpufreq()
    Path("host/sys/fs").symlink_to("/sys/fs")
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    # It may read, since Python may be installed in root's home.
    nobody += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as own:
        os.chown(own, 65534, 65534)
        folders = dict.fromkeys(("ACO_OUT", "ACO_RING_DIR", "ACO_LAB_DIR", "TMPDIR"), own)
        command = [*nobody, *ACO, "record", "--json", f"--lab-cpus={CPUS[-1]}", "sh", "-c", REPORT]
        result = run(command, ACO_HOST_ROOT=Path("host").absolute(), **folders)
    summary = json.loads(result.stdout)
    cpus, _, variables, stack, second_stack, _ = result.stderr.splitlines()
    assert (cpus, variables, stack) == (str(CPUS[-1]), "0 1", second_stack)
    refused = "the lab ran without what the host refused: priority, cgroup, governor, boost"
    assert refused in summary["completeness"]["warnings"]
    assert text(GOVERNOR) == "powersave"


@pytest.mark.parametrize(
    ("flags", "status", "complaint"),
    [
        (["--lab-cpus=9-2"], 2, "--lab-cpus cannot be '9-2'. Write CPUs as"),
        (["--lab-cpus=4000"], 3, "CPU 4000 cannot be used here. Choose from"),
        (["--lab-skip=govenor"], 2, "Did you mean governor?"),
        (["--no-lab", "--lab-gpu-clock=1400"], 2, "contradicts --no-lab"),
    ],
)
def test_a_wrong_flag_is_explained_before_anything_changes(flags, status, complaint):
    assert complaint in aco_error("record", *flags, "true", status=status)
    assert sessions() == journalled() == []


def test_a_program_that_cannot_start_leaves_nothing():
    assert "cannot run absent" in aco_error("record", NOTHING_HOST_WIDE, "absent")
    assert sessions() == journalled() == []


def configured(lab):
    Path("run.yaml").write_text(f"models: m.onnx\nlab: {lab}\n")
    return read_run_config(Path("run.yaml")).lab


@pytest.mark.parametrize(
    ("lab", "options"),
    [
        ("true", LabOptions()),
        ("Off", None),
        ("{cpus: [4, 2-3], gpu_clock_mhz: 1400 MHz}", LabOptions(cpus="2-4", gpu_clock_mhz=1400)),
        ("{cores: 2, skip: GPU-clock}", LabOptions(cores=2, skip=["gpu_clock"])),
    ],
)
def test_the_lab_is_configured_as_people_write_it(lab, options):
    assert configured(lab) == options


@pytest.mark.parametrize("lab", ["", "2-3", "{cpus: 1, cores: 1}", "{cpu: 1}", "{skip: cpus}"])
def test_an_unclear_lab_is_an_error_with_its_line(lab):
    with pytest.raises(AcoError, match="line 2"):
        configured(lab)
