import shutil
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import built_hosts as hosts
from support.programs import ACO, aco_error, aco_json, ring_files, run
from support.standins import sampling, selftest, sysfs

from aco.collect.probes import try_probes
from aco.collect.registry import COLLECTORS, LiveCollector
from aco.config.settings import Settings
from aco.lab.doctor import collectors


@pytest.fixture(autouse=True)
def without_a_gpu(own_folders, monkeypatch, tmp_path):
    monkeypatch.setenv("ACO_HOST_ROOT", str(tmp_path / "host"))


def states(report):
    return {name: each["state"] for name, each in report["collectors"].items()}


def test_a_host_without_a_gpu_is_fine_and_is_left_as_it_was():
    report = aco_json("doctor")
    assert {knob["name"] for knob in report["lab"]} >= {"aslr", "cgroup"}
    assert states(report) == {
        # Without the right to load probes, it reads /proc.
        "os": "on" if try_probes()[0].state == "on" else "degraded",
        **dict.fromkeys(("steps", "gc", "stacks", "system", "nvtx"), "on"),
        **dict.fromkeys(("kernels", "telemetry"), "off"),
    }
    assert "--gpus all" in report["collectors"]["kernels"]["fix"]
    assert (report["stack"]["gpus"], report["findings"], report["self_tests"]) == ([], [], None)
    assert list(Path().iterdir()) == ring_files() == []


@pytest.mark.full
def test_each_obstacle_is_named_with_its_fix():
    Path("file").touch()
    variables = {"ACO_GC": "0", "ACO_OUT": "file/sessions", "NVTX_INJECTION64_PATH": "/other.so"}
    reports = aco_json("doctor", **variables)["collectors"]
    for name, words in (("gc", "ACO_GC"), ("steps", "file/sessions"), ("nvtx", "/other.so")):
        assert reports[name]["state"] == "off"
        assert words in reports[name]["reason"]
        assert reports[name]["fix"]
    assert set(states(aco_json("doctor", ACO_DISABLE=1)).values()) == {"off"}
    assert "ACO_RING_SIZE cannot be" in aco_error("doctor", ACO_RING_SIZE="big")


def trial(name, monkeypatch, **variables):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    [collector] = [each for each in COLLECTORS if each.name == name]
    return collectors.try_collector(collector, Settings())


def test_rings_that_cannot_be_made_are_reported(monkeypatch):
    steps = trial("steps", monkeypatch, ACO_RING_DIR="/no/such/folder")
    assert steps.state == "degraded"
    assert "/no/such/folder" in steps.reason
    assert "ACO_RING_DIR" in steps.fix


def test_a_collector_that_leaves_no_rows_has_failed():
    silent = LiveCollector("steps", table="marks")
    assert collectors.try_collector(silent, Settings()).state == "failed"


def test_telemetry_is_on_only_where_a_gpu_can_be_sampled(monkeypatch):
    host = sysfs.Host()
    sampling.use_host(monkeypatch, host.root)
    assert trial("telemetry", monkeypatch).state == "off"
    host.add_gpu(sysfs.metrics_table(5))
    assert trial("telemetry", monkeypatch).state == "on"


@pytest.mark.full
def test_a_trial_that_is_kept_off_the_cpu_is_no_fault_of_the_collector(monkeypatch):
    host = sysfs.Host()
    sampling.use_host(monkeypatch, host.root)
    host.add_gpu(sysfs.metrics_table(5))
    done, earlier = threading.Event(), set(psutil.Process().children())

    def stall_the_sampler():
        while not done.wait(0.04):
            for child in set(psutil.Process().children()) - earlier:
                with suppress(psutil.Error, OSError):
                    threads = Path(f"/proc/{child.pid}/task").glob("*/comm")
                    if any(name.read_text() == "aco-telemetry\n" for name in threads):
                        child.suspend()
                        done.wait(0.3)
                        child.resume()

    staller = threading.Thread(target=stall_the_sampler)
    staller.start()
    try:
        assert trial("telemetry", monkeypatch).state == "on"
    finally:
        done.set()
        staller.join()


def test_a_working_tracer_is_reported_with_how_to_get_its_kernels(monkeypatch):
    kernels = trial("kernels", monkeypatch, **selftest.environment("rocm"))
    assert kernels.state == "on"
    assert "kernels need ACO_KERNELS=1" in kernels.reason


@pytest.mark.parametrize(
    ("vendor", "fault", "state", "words"),
    [
        ("rocm", {"STANDIN_SELFTEST": "crash at start"}, "failed", "died (Aborted) while starting"),
        ("rocm", {"STANDIN_SELFTEST": "no device"}, "off", "hipErrorNoDevice"),
        ("rocm", {"STANDIN_ROCM_VERSION": "600"}, "off", "0.6.0"),
        ("cuda", {"STANDIN_CUPTI_HOLDER": "Nsight"}, "off", "Nsight"),
    ],
)
def test_a_vendors_library_that_fails_is_a_report(monkeypatch, vendor, fault, state, words):
    kernels = trial("kernels", monkeypatch, **selftest.environment(vendor), **fault)
    assert kernels.state == state
    assert words in kernels.reason
    assert kernels.fix


@pytest.mark.full
def test_libraries_that_load_twice_are_named_with_their_paths(tmp_path):
    loads = "import ctypes; ctypes.CDLL({!r})".format
    own, system = tmp_path / "site/torch/lib/librccl.so", tmp_path / "rocm/lib/librccl.so.1.0"
    hosts.write(
        hosts.amd_host()
        | hosts.rocm("7.0.2", system.name, "librocblas.so.5.0")
        | hosts.torch("2.9.0", hip="7.0.1", code=loads(str(own)))
        | hosts.onnxruntime("onnxruntime", "1.22.1", "rocm")
        | {"site/onnxruntime/__init__.py": loads(str(system)), own.with_name("librocblas.so"): ""}
        | {"empty.c": ""}
    )
    run(["cc", "-shared", "empty.c", "-o", own])
    shutil.copy(own, system)
    report = aco_json("doctor", PYTHONPATH=tmp_path / "site", ROCM_PATH=tmp_path / "rocm")
    said = {
        (each["rule"], each["message"].split()[0]): each["message"] for each in report["findings"]
    }
    assert said["loaded-twice", "RCCL"].endswith(f"{system} and {own}")
    assert str(own.with_name("librocblas.so")) in said["would-load-twice", "rocBLAS"]
    assert ("would-load-twice", "RCCL") not in said


def test_the_terminal_shows_the_layers_and_a_framework_that_crashes(tmp_path):
    model = "NVIDIA H100 [red]\x1b[2J"
    code = "import os; os.abort()"
    hosts.write(hosts.nvidia_host("570.1", model) | hosts.torch("2.9.0", cuda="13.0", code=code))
    printed = run([*ACO, "doctor"], PYTHONPATH=tmp_path / "site", COLUMNS=300).stdout
    assert r"1 x NVIDIA H100 [red]\x1b[2J, sm_90" in printed
    assert "PyTorch 2.9.0  for CUDA 13.0" in printed
    assert "needs driver 580" in printed
    assert "died (Aborted) while importing torch after arming" in printed
