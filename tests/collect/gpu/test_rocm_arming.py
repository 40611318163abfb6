"""How aco becomes a tool of the stand-in SDK, and how it stands down."""

import os
import sys
import venv
from pathlib import Path

import pytest
from support import debian_packages
from support.programs import only_session, rows, run
from support.standins import rocm
from support.standins.rocm_programs import (
    COUNT_WITH_BOTH_TOOLS,
    ONE_KERNEL,
    UNMODIFIED,
    assert_off,
    kernel_names,
    libraries_in,
    make_file,
    program,
    recorded,
    run_on_rocm,
    session_of,
)

from aco.collect.gpu import hub
from aco.collect.gpu import rocm as back_end
from aco.host.gpus import Unavailable


def test_arming_after_the_runtime_has_started_gives_the_fix_and_keeps_host_data():
    session, said = session_of("gpu.launch('early')" + ONE_KERNEL)
    assert_off(session, said, "runtime started before aco was armed", "ACO_KERNELS=1")
    assert len(rows(session, "steps")) == 1


def test_the_variable_arms_on_import():
    session, said = session_of("gpu.launch('early')" + ONE_KERNEL, ACO_KERNELS=1)
    assert (kernel_names(session), said) == (["gemm"], [])


def test_arming_after_hip_was_loaded_gives_kernels_without_calls():
    session, [line] = session_of("load_runtime().standin_load_hip()" + ONE_KERNEL)
    [kernel], [step] = rows(session, "kernels"), rows(session, "steps")
    assert "its calls are missing" in line
    assert (kernel["step_id"], kernel["stream"]) == (step["step_id"], None)


def test_a_runtime_that_looks_for_no_tools_is_noticed():
    session, said = session_of(ONE_KERNEL, STANDIN_ROCM_WITHOUT_REGISTER=1)
    assert_off(session, said, "without looking for tools")


@pytest.mark.parametrize("launcher", [session_of, recorded])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("old", ["0.6.0", "ROCm 7"]),
        ("missing", ["was not found", "ROCM_PATH"]),
        ("broken", ["does not load", "Reinstall"]),
        ("disabled", ["ROCPROFILER_REGISTER_ENABLED=0"]),
    ],
)
@pytest.mark.full
def test_an_unusable_sdk_is_never_announced(launcher, fault, words):
    if fault == "missing" and back_end.find_sdk():
        fault, words = "broken", ["does not load"]
    folder = libraries_in("lib", rocm.REGISTER)
    if fault == "broken":
        make_file(folder / "librocprofiler-sdk.so", "not a library")
    variables = {
        "old": {"STANDIN_ROCM_VERSION": 600},
        "disabled": {"ROCPROFILER_REGISTER_ENABLED": 0},
    }.get(fault, {"LD_LIBRARY_PATH": folder})
    assert_off(*launcher(ONE_KERNEL if launcher is session_of else UNMODIFIED, **variables), *words)


@pytest.mark.full
def test_an_old_sdk_that_finds_the_tool_by_itself_is_refused():
    command = ["env", "STANDIN_ROCM_VERSION=600", *UNMODIFIED]
    assert_off(*recorded(command), "version 0.6.0")


@pytest.mark.parametrize("forces", [False, True])
def test_a_tool_that_is_loaded_after_arming_works_beside_aco(forces):
    source = "other = load_other_tool()\n" + "other.other_tool_register()" * forces
    session, said = session_of(
        source + COUNT_WITH_BOTH_TOOLS, ACO_KERNELS=1, STANDIN_ROCM_VERSION=10200
    )
    assert (kernel_names(session), said) == (["gemm"], [])


def test_a_tool_that_configured_first_is_named_and_keeps_working():
    source = "other = load_other_tool()\nother.other_tool_register()" + COUNT_WITH_BOTH_TOOLS
    assert_off(*session_of(source), "another tool", "ACO_KERNELS=1")


def test_a_newer_sdk_lets_aco_follow_another_tool_and_announces_nothing_to_children():
    session, said = session_of(
        "other = load_other_tool(os.RTLD_GLOBAL)\nload_runtime().standin_load_hip()"
        + COUNT_WITH_BOTH_TOOLS
        + "assert os.system('env | grep ^ROCPROFILER_REG') != 0",
        STANDIN_ROCM_VERSION=10302,
    )
    assert (kernel_names(session), said) == (["gemm"], [])


def test_a_second_copy_of_the_sdk_is_named_and_the_first_keeps_tracing():
    second = libraries_in("second", rocm.SDK) / rocm.SDK
    session, [line] = session_of(f"""
        with aco.record():
            gpu.launch("before")
            ctypes.CDLL("{second}").rocprofiler_set_api_table(b"rccl", 0, 0, None, 0)
            gpu.launch("after")
    """)
    assert "two copies of rocprofiler-sdk" in line
    assert kernel_names(session) == ["before", "after"]


@pytest.mark.full
def test_a_child_forked_between_hip_and_hsa_starting_has_kernels():
    session, said = recorded(
        program("""
        load_runtime().standin_load_hip()
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        gpu.launch("parent" if child else "child")
        """)
    )
    assert (kernel_names(session), said) == (["child", "parent"], [])


@pytest.mark.full
def test_a_library_that_registers_hip_as_it_loads_does_not_hang():
    # The SDK then initialises its tools while the loader's lock is held, as on `import torch`.
    make_file(
        "framework.c",
        "void standin_load_hip(void); int usleep(unsigned);\n"
        "__attribute__((constructor)) void load(void) { standin_load_hip(); usleep(200000); }",
    )
    run(["cc", "-shared", "-fPIC", "framework.c", rocm.libraries() / rocm.RUNTIME, "-o", "lib.so"])
    session, said = recorded(program("ctypes.CDLL('./lib.so')\ngpu.launch('gemm')"))
    assert (kernel_names(session), said) == (["gemm"], [])


def test_record_keeps_the_users_tools():
    source = "other = load_other_tool()\ngpu.launch('gemm', start_ns=1 << 62)\n"
    command = program(source + "assert other.other_tool_kernels() == 1")
    session, said = recorded(command, ROCP_TOOL_LIBRARIES=rocm.libraries() / rocm.OTHER_TOOL)
    assert (kernel_names(session), said) == (["gemm"], [])


def test_a_program_that_is_both_armed_and_recorded_has_each_kernel_once():
    session, said = recorded(program("gpu.launch('gemm')"), ACO_KERNELS=1)
    assert (kernel_names(session), said) == (["gemm"], [])


def test_a_frameworks_own_sdk_is_loaded_and_the_framework_is_not():
    bundle = libraries_in("torch/lib", rocm.SDK, rocm.REGISTER)
    make_file("torch/__init__.py", "raise SystemExit('imported')")
    session, _ = session_of(
        ONE_KERNEL
        + "found = {line.split()[-1] for line in open('/proc/self/maps') if '-sdk.so' in line}\n"
        + f"assert found == {{'{bundle / rocm.SDK}'}}, found"
    )
    assert kernel_names(session) == ["gemm"]


def test_the_search_prefers_the_users_choice_then_a_bundle_then_the_system(monkeypatch):
    places = ["chosen/", "site/torch/lib/", "site/_rocm_sdk_core/lib/", "path/", "rocm/lib/"]
    files = [make_file(place + rocm.SDK) for place in places]
    monkeypatch.syspath_prepend("site")
    monkeypatch.setenv("LD_LIBRARY_PATH", "nowhere::path")
    monkeypatch.setenv("ROCM_PATH", "rocm")
    monkeypatch.setenv("ROCPROFILER_REGISTER_LIBRARY", str(files[0]))
    for file in files:
        assert back_end.find_sdk() == file
        monkeypatch.delenv("ROCPROFILER_REGISTER_LIBRARY", raising=False)
        file.unlink()


def test_a_framework_that_brings_rocm_6_is_not_given_the_systems_sdk(monkeypatch):
    make_file("site/torch/lib/libamdhip64.so")
    monkeypatch.setenv("PYTHONPATH", "site")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(rocm.libraries()))
    make_file("site/torch/version.py", "hip: Optional[str] = '6.4.43482-0f2d60242'\n")
    with pytest.raises(Unavailable, match="brings its own ROCm 6"):
        back_end.child_environment(hub.libraries_folder(), [sys.executable])


def test_record_looks_in_the_environment_of_the_programs_own_python(monkeypatch):
    venv.create("other", symlinks=True)
    [packages] = Path("other/lib").glob("*/site-packages")
    bundle = libraries_in(packages / "torch/lib", rocm.SDK)
    python = Path("other/bin/python").absolute()
    make_file("serve", f"#!{python}\n").chmod(0o755)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(rocm.libraries()))

    def folder_for(*command):
        variables = back_end.child_environment(hub.libraries_folder(), list(map(str, command)))
        return Path(variables["ROCPROFILER_REGISTER_LIBRARY"]).parent

    assert folder_for("nice", python, "serve.py") == folder_for("./serve") == bundle
    assert folder_for("true") == rocm.libraries()


@pytest.mark.full
@pytest.mark.parametrize("way", ["armed", "late", "recorded"])
def test_the_real_register_library_finds_the_tool(way):
    packages = debian_packages.unpack(
        "librocprofiler-register-0/experimental",
        "libgoogle-glog0v6t64/trixie",
        "libgflags2.2/trixie",
        "libunwind8/trixie",
        "libfmt11/forky",
    )
    # The SDK is in no folder that the register library searches.
    sdk = libraries_in("rocm/lib", rocm.SDK)
    variables = {"ROCM_PATH": sdk.parent, "LD_LIBRARY_PATH": ""}
    source = {"armed": ONE_KERNEL, "late": "gpu.launch('a')" + ONE_KERNEL}.get(
        way, "gpu.launch('gemm')"
    )
    check = f"\nassert '{packages.libraries}/{rocm.REGISTER}' in open('/proc/self/maps').read()"
    loader, *options = packages.loader()
    python, script = program(source + check)
    command = [loader, *options, "--argv0", python, os.path.realpath(python), script]
    if way == "recorded":
        session, said = recorded(command, **variables)
    else:
        said = run_on_rocm(command, **variables).stderr.splitlines()
        session = only_session()
    if way == "late":
        assert_off(session, said, "runtime started before aco was armed")
    else:
        assert (kernel_names(session), said) == (["gemm"], [])
