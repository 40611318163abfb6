"""`make gpu-check`, rehearsed on the stand-ins."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support.programs import ROOT, need, run, run_program, wait_for
from support.standins import selftest, timed

from benchmarks.gpu_check import hardware_tests, privacy, wheels
from benchmarks.gpu_check.__main__ import ENDS_BY, check
from benchmarks.gpu_check.commands import run_until
from benchmarks.gpu_sides import MODELS

SECRET = "hf_not-a-real-token"
ACO_SIDES = {"A/A control", "default", "windows closed", "windows open", "every kernel"}
GRAPH_SIDES = {"graph-level open", "graph-level closed"}


def rehearsal(vendor):
    """The variables under which the check finds that vendor's stand-ins."""
    variables = timed.environment("hip" if vendor == "rocm" else vendor)
    # It leads to a PyTorch that has no models.
    del variables["PYTHONPATH"]
    doctor = selftest.environment(vendor)["LD_LIBRARY_PATH"]
    return variables | {"STANDIN_DOCTOR_LIBRARY_PATH": doctor}


def make_command(tree=ROOT):
    results = Path("results.json").absolute()
    # A rehearsal has the CPU do everything, on a host that may be busy.
    settings = [f"PYTHON={sys.executable}", f"RESULTS={results}", "ARGS=--seconds 1200"]
    return ["make", "-C", tree, "gpu-check", *settings]


def results_of(command, **variables):
    environment = os.environ | {"HF_TOKEN": SECRET} | variables
    subprocess.run(command, env=environment, capture_output=True, timeout=1210)
    text = Path("results.json").read_text()
    assert not [word for word in (SECRET, str(ROOT), str(Path.cwd())) if word in text]
    return json.loads(text)


def statuses(results):
    return {name: part["status"] for name, part in results["parts"].items()}


def measured_sides(benchmark):
    """Those that have a figure for every model."""
    by_model = [benchmark["models"][model]["sides"] for model in MODELS]
    return {side for side in by_model[0] if all("value" in sides[side] for sides in by_model)}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.full
def test_a_rehearsal_without_pytorch_runs_the_rest_and_says_that_it_is_one():
    Path("torch.py").write_text("raise ImportError('no PyTorch here')")
    variables = rehearsal("cuda") | {"PYTHONPATH": os.getcwd()}
    results = results_of([*make_command(), "GPU_WHEELS=/nonexistent"], **variables)
    assert results["rehearsal"]
    assert "none of these figures is a GPU's" in results["summary"][0]
    assert statuses(results) == {
        "install": "passed",
        "pytorch": "failed",
        "doctor": "passed",
        "benchmark": "failed",
        "tests": "not run",
    }
    benchmark = results["parts"]["benchmark"]
    assert benchmark["problems"] == {"torch.profiler": "RuntimeError: it needs PyTorch"}
    assert measured_sides(benchmark) == ACO_SIDES | GRAPH_SIDES
    # The stand-in's ResNet is 16 kernels of half a millisecond.
    times = benchmark["models"]["resnet"]["gpu_time"]
    assert times["traced_ns"] == 8_000_000 <= times["events_ns"] + 10_000


@pytest.mark.full
def test_a_side_that_crashes_or_hangs_is_named_and_the_others_are_measured():
    Path("faulty.py").write_text(
        textwrap.dedent("""
        import os, time
        from support.standins.models import *

        hangs = False

        def profiler():
            os.abort()

        def launch_small_kernels(count):
            global hangs
            hangs = not os.path.exists("hung")
            open("hung", "w").close()
            if not hangs:
                raise MemoryError("out of memory")

        def release_memory(model):
            time.sleep(600 * hangs)
        """)
    )
    source = """
        import json
        from benchmarks import gpu_overhead

        gpu_overhead.SIDES = ["absent", "A/A control", "windows closed", "torch.profiler"]
        gpu_overhead.REHEARSAL_SIZE, gpu_overhead.BLOCK_SECONDS = (2, 3), 5
        for result in gpu_overhead.measure(600, "faulty", "no probe"):
            print(json.dumps(result), flush=True)
    """
    variables = rehearsal("cuda") | {"PYTHONPATH": f"{ROOT}:{os.getcwd()}"}
    first, second = map(json.loads, run_program(source, **variables).stdout.splitlines())
    assert first["problems"] == {
        "torch.profiler": f"it died with status {-signal.SIGABRT}",
        "windows closed": "it did not answer in time",
    }
    assert second["problems"]["windows closed"] == "MemoryError: out of memory"
    assert measured_sides(second) == {"A/A control"}


def test_a_part_that_hangs_or_crashes_is_recorded_and_the_rest_run(monkeypatch):
    def shell(script):
        def part(deadline):
            outcome = run_until(deadline, ["sh", "-c", script], dict(os.environ))
            return {"status": outcome.status, "lines": outcome.stdout.split()}

        return part

    parts = SimpleNamespace(
        install=shell("setsid sleep 600 & echo $!; sleep 600"),
        pytorch=shell("exit 1"),
        doctor=shell("kill -SEGV $$"),
        benchmark=lambda deadline: 1 / 0,
        tests=shell("true"),
    )
    # Two seconds.
    monkeypatch.setitem(ENDS_BY, "install", 0.01)
    assert not check(parts, 200, Path("results.json"))
    results = json.loads(Path("results.json").read_text())
    assert [*statuses(results).values()] == ["timed out", "failed", "crashed", "crashed", "passed"]
    [escaped] = [int(line) for line in results["summary"] if line.strip().isdecimal()]
    wait_for(lambda: is_gone(escaped))


def test_each_hardware_test_has_its_own_outcome(monkeypatch):
    Path("pytest.ini").write_text("[pytest]\nmarkers =\n gpu\n gpu_alone")
    Path("test_made_up.py").write_text(
        "import os, pytest\n"
        "from pytest import mark\n"
        "pytestmark = mark.gpu\n"
        "def test_crashes(): os.abort()\n"
        "def test_fails(): assert 2 + 2 == 5\n"
        "def test_skips(): pytest.skip('needs nvcc')\n"
        "@mark.gpu_alone\n"
        "def test_passes(): pass\n"
    )
    monkeypatch.setattr("benchmarks.gpu_check.commands.ROOT", Path.cwd())
    result = hardware_tests.run_tests(
        sys.executable, Path.cwd(), time.monotonic() + 200, dict(os.environ), ["test_made_up.py"]
    )
    tests = {name.partition("::test_")[2]: each for name, each in result["tests"].items()}
    assert {name: each["status"] for name, each in tests.items()} == {
        "crashes": "crashed",
        "fails": "failed",
        "skips": "skipped",
        "passes": "passed",
    }
    assert "2 + 2" in tests["fails"]["problem"]
    assert result["status"] == "failed"


def test_results_name_no_user_host_folder_or_secret(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://app:hunter2@db/prod")
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu7.corp.example")
    texts = {
        "/home/ada/acme/venv/lib/python3.12/site-packages/nvidia/cu13/lib/libcupti.so.13": (
            ".../site-packages/nvidia/cu13/lib/libcupti.so.13"
        ),
        'File "/data/acme/tests/test_x.py", line 3': 'File ".../test_x.py", line 3',
        "/usr/local/cuda/lib64/libcupti.so.12": "/usr/local/cuda/lib64/libcupti.so.12",
        "pytest-of-ada on gpu7.corp.example, gpu7": "pytest-of-<user> on <host>, <host>",
        "cannot reach postgres://app:hunter2@db/prod": "cannot reach <DATABASE_URL>",
        "assert 'A' in environ({'B': 'c'})": "assert 'A' in <environment>",
        "A/A control, adaptive, tests/lab/test_x.py": "A/A control, adaptive, tests/lab/test_x.py",
    }
    assert privacy.scrubbed({"texts": list(texts), "n": 1}) == {"texts": [*texts.values()], "n": 1}
    assert privacy.without_secrets({"HF_TOKEN": SECRET, "PATH": "/bin"}) == {"PATH": "/bin"}


def test_wheels_for_another_python_are_refused_by_name():
    Path(wheels.MANIFEST).write_text('{"for": "Python 3.99 on x86_64"}')
    outcome = wheels.install(Path.cwd(), Path("venv"), time.monotonic() + 60, {})
    assert outcome.status == "failed"
    assert f"for Python 3.99 on x86_64, not {wheels.python_kind()}" in outcome.problem()


@pytest.fixture(scope="module")
def prepared_copy(tmp_path_factory):
    """The files that git would keep, the wheels, and a host that has only PyTorch and numpy."""
    need(shutil.which("git") and (ROOT / ".git").exists(), "git and a git checkout")
    folder = tmp_path_factory.mktemp("rehearsal")
    listing = run(["git", "-C", ROOT, "ls-files", "-zco", "--exclude-standard"]).stdout
    for name in filter(None, listing.split("\0")):
        if (ROOT / name).is_file():
            (folder / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / "tree" / name)
    where = [f"GPU_WHEELS={folder}/tree/gpu-wheels", f"PYTHON={sys.executable}"]
    run(["make", "-C", ROOT, "gpu-wheels", *where, "WITHOUT=numpy"], timeout=3600)
    run([sys.executable, "-m", "venv", folder / "host"])
    run([folder / "host/bin/pip", "install", "torch==2.13.0", "numpy"], timeout=1800)
    return folder


@pytest.mark.full
@pytest.mark.parametrize("vendor", ["cuda", "rocm"])
def test_the_whole_check_passes_from_a_fresh_copy_with_no_network(prepared_copy, vendor):
    offline = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    need(subprocess.run([*offline, "true"]).returncode == 0, "permission for a network namespace")
    host = prepared_copy / "host"
    before = sorted(host.glob("lib/*/site-packages/*"))
    command = [*offline, *make_command(prepared_copy / "tree"), f"PYTHON={host}/bin/python"]
    results = results_of(command, **rehearsal(vendor))
    assert set(statuses(results).values()) == {"passed"}, results["summary"]
    assert results["rehearsal"]
    graph_sides = GRAPH_SIDES if vendor == "cuda" else set()
    expected = ACO_SIDES | graph_sides | {"torch.profiler"}
    assert measured_sides(results["parts"]["benchmark"]) == expected
    assert sorted(host.glob("lib/*/site-packages/*")) == before
