"""The wheels of `make wheel` hold what they should, and work on each Python and on an old glibc."""

import platform
import re
import shutil
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest
from support.installs import BUILD, OWN_VERSION, VERSIONS, Shell, installed, wheel_for
from support.programs import ROOT, need, run

pytestmark = pytest.mark.full

BINARIES = {"_native", "_traces", "_engine", "aco-probes"}
BINARIES |= {f"libaco_{name}" for name in ("gpu", "cuda", "rocm", "nvtx")}
# It is in `spin` for all of its step. Then aco's threads have only to wait.
SAMPLED = """
import time, aco

def spin():
    with aco.trace("request"):
        end = time.thread_time() + 1
        while time.thread_time() < end:
            sum(range(1000))

with aco.record(probes=False):
    spin()
    idle = time.process_time()
    time.sleep(1)
    print("waits" if time.process_time() - idle < 0.5 else "spins")
"""
HOTTEST = "import aco; print(aco.open('latest').summary().code.top[0].function)"
# Only asyncio's list of tasks leads to a step that is suspended.
AWAITS = """
import asyncio, aco

async def handle():
    with aco.trace("request"):
        await asyncio.sleep(3)

with aco.record(probes=False) as recording:
    asyncio.run(handle())
print(["sleep", "handle"] in recording.session.table("stacks")["functions"].to_pylist())
"""
# Prints whether any timed wait of aco's threads is by the wall clock.
WAITS = """
import pathlib, platform, time, aco

FUTEX, BY_THE_WALL_CLOCK = {"x86_64": "202", "aarch64": "98"}[platform.machine()], 256
aco.start(probes=False)
with aco.trace("request"):
    aco.flush()
operations = []
for _ in range(200):
    for thread in pathlib.Path("/proc/self/task").iterdir():
        try:
            call = (thread / "syscall").read_text().split()
        except OSError:
            continue
        if call[0] == FUTEX and int(call[4], 16):
            operations.append(int(call[2], 16))
    time.sleep(0.01)
print(any(operation & BY_THE_WALL_CLOCK for operation in operations))
"""
# Each uses a binary of the wheel to the full, and knows the right answer.
TESTS_OF_THE_BINARIES = [
    "collect/gpu/test_live.py::test_a_short_script_sees_every_kernel_in_its_span",
    "collect/gpu/test_live.py::test_a_c_program_gives_kernels_under_aco_record",
    "collect/gpu/test_nvtx.py::test_every_form_of_range_and_mark_in_c_is_recorded",
    "collect/probes/test_sessions.py::test_aco_record_sees_a_program_from_its_birth_and_not_itself",
    "formats/test_version_1.py",
]


@pytest.mark.parametrize("version", VERSIONS)
def test_it_needs_only_glibc_2_28_and_has_the_checkout_s_python(version):
    wheel = wheel_for(version)
    shown = " ".join(run([BUILD / "venv/bin/auditwheel", "show", wheel]).stdout.split())
    assert int(re.search(r'platform tag: "manylinux_2_(\d+)_', shown)[1]) <= 28
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist() if name[-1] != "/"}
    binaries = {Path(name).name.split(".")[0] for name in files if files[name][:4] == b"\x7fELF"}
    assert binaries == BINARIES
    assert {"aco/py.typed", "aco/_native.pyi", "aco/THIRD_PARTY_NOTICES.txt"} <= files.keys()
    assert not [name for name in files if name.endswith((".cpp", ".a", ".pyc"))]
    sources = {str(path.relative_to(ROOT / "src")): path for path in ROOT.glob("src/aco/**/*.py")}
    stale = [name for name, path in sources.items() if files.get(name) != path.read_bytes()]
    assert not stale, "run `make wheel` again"


@pytest.mark.parametrize("version", VERSIONS)
def test_no_binary_shares_a_cpp_runtime_or_looks_outside_its_folder(version):
    with zipfile.ZipFile(wheel_for(version)) as archive:
        archive.extractall()
    paths = [*Path("aco").glob("*.so"), Path("aco/aco-probes")]
    assert len(paths) == len(BINARIES)
    for path in paths:
        dynamic = run(["readelf", "--dynamic", path]).stdout
        assert "libstdc++" not in dynamic
        assert set(re.findall(r"r(?:un)?path: \[(.*)\]", dynamic)) <= {"$ORIGIN"}, path
        symbols = run(["nm", "--dynamic", "--demangle", path]).stdout.splitlines()
        of_cpp = re.compile(r"::|operator|__cxa_(throw|begin_catch)|__gxx")
        assert not [name for name in symbols if of_cpp.search(name) and name[19:24] != "aco::"]
        if b"__pybind11_internals" in (content := path.read_bytes()):
            assert re.search(rb"__pybind11_internals_v\d+_?aco_", content)


@pytest.mark.parametrize("version", VERSIONS)
def test_it_installs_with_no_compiler_and_runs_the_demo_and_reads_stacks(version):
    with installed(version, "[onnx]") as environment:
        shell = Shell(environment)
        assert "report.html" in shell("aco demo --runs=1 --iterations=20")
        assert (shell.python(SAMPLED), shell.python(HOTTEST)) == ("waits\n", "spin\n")


def test_it_finds_tasks_in_python_3_14_0_whose_threads_state_is_shorter():
    need(shutil.which("micromamba"), "micromamba")
    first = Path("python").absolute()
    run(["micromamba", "create", "-qy", "-p", first, "-c", "conda-forge", "python=3.14.0=*_cp314"])
    with installed("3.14", python=first / "bin/python") as environment:
        assert Shell(environment).python(AWAITS) == "True\n"


@pytest.fixture(scope="module")
def environment():
    """Of the tests' own Python, which is seldom the patch release that the wheel was built for."""
    with installed(OWN_VERSION, python=sys.executable) as environment:
        yield environment


def under_glibc_2_28(environment):
    """A command that starts Python with the sysroot's own libraries."""
    libraries = BUILD / f"gcc/{platform.machine()}-conda-linux-gnu/sysroot/lib64"
    [loader] = libraries.glob("ld-linux*")
    python = BUILD / f"python{OWN_VERSION}"
    [packages] = environment.folder.glob("venv/lib/*/site-packages")
    start = f"{loader} --library-path {libraries}:{python}/lib {python}/bin/python"
    return f"PYTHONPATH={packages} {start}"


def test_it_records_under_glibc_2_28_itself(environment):
    shell = Shell(environment)
    source = f"import os; print(os.confstr('CS_GNU_LIBC_VERSION')){SAMPLED}"
    assert shell.python(source, under_glibc_2_28(environment)) == "glibc 2.28\nwaits\n"
    assert shell.python(HOTTEST) == "spin\n"


def test_aco_waits_by_the_wall_clock_only_where_glibc_has_no_other_way(environment):
    need(int(platform.libc_ver()[1].split(".")[1]) >= 30, "glibc 2.30")
    shell = Shell(environment)
    assert shell.python(WAITS) == "False\n"
    assert shell.python(WAITS, under_glibc_2_28(environment)) == "True\n"


@pytest.mark.parametrize("order", ["aco._native, torch", "torch, aco._native"])
def test_exceptions_of_both_stay_right_beside_pytorch_s_cpp_runtime(environment, order):
    source = f"""
        import ctypes
        # As a vendor's runtime may be: its symbols then come before any library's own.
        ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)
        import {order}
        from aco import _engine

        with aco.record(probes=False) as recording:
            for _ in range(3):
                with aco.trace("request"):
                    for fail in (
                        lambda: torch._C._get_operation_overload("aten::none", ""),
                        lambda: torch.ones(2) @ torch.ones(3),
                        lambda: _engine.Engine(-1, "/").stop(),  # It was never started.
                    ):
                        try:
                            fail()
                        except (RuntimeError, OSError) as error:
                            print(error)
        print(recording.session.summary().steps.count, aco.__file__)
    """
    with environment.with_the_tests_packages():
        printed = Shell(environment).python(textwrap.dedent(source))
    assert printed.count("inconsistent tensor size") == printed.count("optional") == 3, printed
    assert f"\n3 {environment.folder}/" in printed


def test_the_gpu_libraries_the_probes_and_the_readers_of_stored_files_pass_their_tests(environment):
    tests = [ROOT / "tests" / name for name in TESTS_OF_THE_BINARIES]
    pytest_there = [environment.python, "-m", "pytest", "-q", "-m", "", "-p", "no:cacheprovider"]
    with environment.with_the_tests_packages():
        where = run([environment.python, "-c", "import aco; print(aco.__file__)"]).stdout
        run([*pytest_there, f"--basetemp={Path('inner').absolute()}", *tests], timeout=3000)
    assert where.startswith(str(environment.folder))
