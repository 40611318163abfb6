"""`aco doctor --gpu`. Only the test marked `gpu` runs on one; the others have stand-ins."""

import copy
import os
import struct
import sys
from importlib.metadata import distributions
from pathlib import Path

import pyarrow as pa
import pytest
from support.programs import ACO, aco_error, aco_json, need, run
from support.standins import selftest
from support.standins.selftest import compiled

from aco.errors import HostError
from aco.lab import isolated
from aco.lab.selftest import known_kernels
from aco.lab.selftest.checks import check_sessions
from aco.lab.selftest.run import self_test
from aco.spool.assemble import assemble
from aco.store.bundle import Bundle

VENDORS = ["rocm", "cuda"]


@pytest.fixture
def on_standin(monkeypatch):
    def use(vendor, fault=""):
        for name, value in (selftest.environment(vendor) | {"STANDIN_SELFTEST": fault}).items():
            monkeypatch.setenv(name, value)

    return use


def failures(checks):
    return {check.name: check.detail for check in checks if not check.passed}


def test_without_a_gpu_it_is_one_message_and_status_3(tmp_path):
    assert "needs a GPU" in aco_error("doctor", "--gpu", status=3, ACO_HOST_ROOT=tmp_path)
    assert list(aco_json("doctor", "--gpu", status=3, ACO_HOST_ROOT=tmp_path)) == ["error"]


@pytest.mark.parametrize("vendor", VENDORS)
@pytest.mark.full
def test_a_sound_stack_passes_and_every_state_is_timed(vendor):
    variables = selftest.environment(vendor)
    # Neither a sampled budget nor arming at import may reach the processes of the test.
    report = aco_json("doctor", "--gpu", **variables, ACO_KERNELS=1, ACO_KERNEL_BUDGET="0.001%")
    [test] = report["self_tests"]
    details = {check["name"]: check["detail"] for check in test["checks"]}
    assert test["passed"]
    assert "error" not in report
    assert details["count: graph"] == "512 of 512 kernels"
    assert details["span links"].startswith("862 of 862")
    assert [cost["state"] for cost in test["costs"]] == ["absent", "idle", "on", "stopped"]
    assert all(
        0 < each["least_ns"] <= each["median_ns"] <= each["most_ns"] for each in test["costs"]
    )
    [runtime] = test["libraries"]["HIP" if vendor == "rocm" else "CUDA driver library"]
    assert str(Path(runtime).parent) == variables["LD_LIBRARY_PATH"].partition(":")[0]
    [tracer] = test["libraries"]["rocprofiler-sdk" if vendor == "rocm" else "CUPTI"]
    kernels = report["collectors"]["kernels"]
    assert (kernels["state"], kernels["reason"]) == ("on", f"through {tracer}")
    assert not Path("sessions").exists()


@pytest.mark.full
def test_kernels_that_a_graph_loses_fail_the_command():
    variables = selftest.environment("rocm") | {"STANDIN_SELFTEST": "loses in graphs"}
    result = run([*ACO, "doctor", "--gpu"], status=3, **variables)
    [message] = result.stderr.splitlines()
    assert "failed at count: graph (448 of 512 kernels)" in message
    assert result.stdout.count("FAILED") == 1
    assert "libamdhip64.so.7" in result.stdout
    assert "Cost per launch" not in result.stdout


@pytest.mark.parametrize(
    ("vendor", "fault", "expected"),
    [
        ("cuda", "loses after idle", {"count: after idle": "49 of 50"}),
        ("rocm", "reorders", {"order": ""}),
        ("cuda", "wrong name", {"names": "431 of 862", "order": ""}),
        ("rocm", "early clock", {"clock": "before their launch"}),
        ("cuda", "wrong result", {"result": "wrong"}),
        ("cuda", "crash", {"trace": "died (Aborted) while launching kernels (direct)"}),
        ("rocm", "no device", {"compile": "hipInit returned hipErrorNoDevice (100)"}),
        ("cuda", "no device", {"compile": "returned CUDA_ERROR_NO_DEVICE (100)"}),
        ("cuda", "old driver", {"compile": "no NVRTC that this driver can use"}),
        ("rocm", "compile error", {"compile": "for gfx942:sramecc+:xnack-: aco.cu:1: error"}),
    ],
)
def test_each_fault_fails_its_own_check(on_standin, vendor, fault, expected):
    on_standin(vendor, fault)
    test = self_test(vendor, lambda *_: None)
    failed = failures(test.checks)
    assert not test.passed
    assert test.fix
    assert test.costs == []
    assert failed.keys() == expected.keys()
    assert all(words in failed[name] for name, words in expected.items())


def test_a_tracer_that_reports_nothing_passes_no_check_of_kernels(on_standin, monkeypatch):
    on_standin("rocm")
    monkeypatch.setenv("STANDIN_ROCM_FAIL", "queues")
    failed = failures(self_test("rocm", lambda *_: None).checks)
    assert failed["count: direct"] == "0 of 200 kernels"
    assert {"names", "order", "span links", "clock"} <= failed.keys()


def test_wrong_links_and_times_and_stray_kernels_are_caught(on_standin, tmp_path):
    on_standin("cuda")
    isolated.call(known_kernels.prepare, "cuda", "code")
    facts = isolated.call(known_kernels.launch_known_kernels, "cuda", "code", str(tmp_path)).value
    first, second = (assemble(Path(folder))[0] for folder in facts["sessions"])
    kernels = first.table("kernels").sort_by("start_ns").to_pylist()
    spans = {row["name"]: row["span_id"] for row in first.table("spans").to_pylist()}

    def failing(change):
        rows = copy.deepcopy(kernels)
        change(rows)
        held = {name: first.table(name) for name in ("spans", "steps")}
        changed = Bundle(None, first.metadata, held=held | {"kernels": pa.Table.from_pylist(rows)})
        return set(failures(check_sessions([changed, second], facts)))

    assert failing(lambda rows: None) == set()
    assert failing(lambda rows: rows.append(rows[0] | {"name": "__amd_rocclr_fill"})) == set()
    assert failing(lambda rows: rows[60].update(span_id=spans["direct 0"])) == {"span links"}
    assert failing(lambda rows: rows[720].update(span_id=spans["waiting"])) == {"span links"}
    assert failing(lambda rows: rows[0].update(step_id=None)) == {"span links"}
    assert failing(lambda rows: rows[0].update(launch_ns=rows[0]["end_ns"])) == {"clock"}
    assert failing(lambda rows: rows[0].update(end_ns=rows[-1]["end_ns"])) == {"clock"}
    assert failing(lambda rows: rows.append(rows[0] | {"launch_ns": 1})) == {"count: untraced"}


def machine_and_flags(elf):
    assert elf[:4] == b"\x7fELF"
    return struct.unpack_from("<H", elf, 18)[0], struct.unpack_from("<I", elf, 48)[0]


@pytest.fixture
def real_hip():
    return selftest.real_hip()


@pytest.mark.full
@pytest.mark.parametrize("architecture", ["gfx942", "gfx942:sramecc+:xnack-"])
def test_the_real_hiprtc_compiles_the_source(real_hip, architecture):
    code = compiled("rocm", real_hip / "libhiprtc.so", architecture)
    machine, flags = machine_and_flags(code)
    # EM_AMDGPU and EF_AMDGPU_MACH_AMDGCN_GFX942, in LLVM's AMDGPU usage guide.
    assert (machine, flags & 0xFF) == (224, 0x4C)
    assert all(f"\0{symbol}.kd\0".encode() in code for symbol in known_kernels.KERNELS)


@pytest.mark.full
def test_the_real_hip_has_every_function_and_its_refusal_is_a_message(real_hip, monkeypatch):
    from aco.lab.gpu.device import _CALLS

    names = [name for name, _ in _CALLS.values() if name] + ["hipGetDevicePropertiesR0600"]
    check = (
        f"import ctypes; hip = ctypes.CDLL('{real_hip}/libamdhip64.so'); [hip[n] for n in {names}]"
    )
    run([sys.executable, "-c", check])
    if not os.path.exists("/dev/kfd"):
        monkeypatch.setenv("LD_LIBRARY_PATH", str(real_hip))
        with pytest.raises(HostError, match=r"hipInit returned hipError\w+Device"):
            isolated.call(known_kernels.prepare, "rocm", "code")


@pytest.mark.full
def test_the_real_nvrtc_compiles_the_source():
    wheel = next(distributions(name="nvidia-cuda-nvrtc"), None)
    need(wheel, "the nvidia-cuda-nvrtc wheel")
    compiler = wheel.locate_file("nvidia/cu13/lib/libnvrtc.so.13")
    code = compiled("cuda", compiler, "sm_90")
    machine, flags = machine_and_flags(code)
    assert (machine, flags >> 8 & 0xFF) == (190, 90)  # EM_CUDA
    assert all(f"\0{symbol}\0".encode() in code for symbol in known_kernels.KERNELS)
    assert "could not compile for sm_90: aco.cu(1): error" in compiled(
        "cuda", compiler, "sm_90", "'?'", 1
    )


@pytest.mark.gpu
def test_it_passes_on_this_hosts_gpu():
    tests = aco_json("doctor", "--gpu", timeout=900)["self_tests"]
    assert tests
    assert all(test["passed"] and len(test["costs"]) == 4 for test in tests)
