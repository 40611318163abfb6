"""Faults of ROCm's own, which the stand-in has by version, and how aco keeps programs from them."""

from pathlib import Path

import pytest
from support.engines import WatchedEngine, client
from support.programs import ACO, ROOT, only_session, rows, run, sessions
from support.standins import rocm
from support.standins.rocm_programs import (
    COUNT_WITH_BOTH_TOOLS,
    ONE_KERNEL,
    assert_off,
    kernel_names,
    libraries_in,
    make_file,
    program,
    recorded,
    run_on_rocm,
    session_of,
)

import aco
from aco.daemon.engine.types import Joined
from aco.store.metadata import read_metadata

ROCM_7_14 = {"STANDIN_ROCM_VERSION": 10302}
NEWEST = {"STANDIN_ROCM_VERSION": 10400}
BUSY_THREAD = """
import threading
done = threading.Event()
def submit():
    while not done.wait(0.001):
        gpu.launch("other thread")
gpu.runtime()
thread = threading.Thread(target=submit)
thread.start()
"""
# The third of the session's terms is when it opens.
AWAIT_RECORDING = (
    "opens_s = int(os.environ['ACO_GPU_SESSION'].split()[2]) / 1e9; "
    "time.sleep(max(opens_s - time.clock_gettime(time.CLOCK_BOOTTIME), 0) + 0.5)"
)


def collector_of(session):
    return session.summary().completeness.collectors["kernels"]


def without_cost(said):
    return [line for line in said if "kernel windows are on" not in line]


def test_recordings_start_and_stop_while_another_thread_submits():
    source = f"""
with aco.record("first"):
    gpu.runtime()
{BUSY_THREAD}
for _ in range(3):
    time.sleep(0.2)
    with aco.record(), aco.trace():
        gpu.launch("gemm")
done.set()
"""
    assert run_on_rocm(program(source), **ROCM_7_14).stderr == ""
    assert [kernel_names(aco.open(path)).count("gemm") for path in sessions()] == [1, 1, 1]


def test_a_delayed_recording_starts_while_a_thread_submits():
    command = program(f"{BUSY_THREAD}\n{AWAIT_RECORDING}\ndone.set()")
    run_on_rocm([*ACO, "record", "--delay", 1.5, "--", *command], **ROCM_7_14)
    assert set(kernel_names(only_session())) == {"other thread"}


def test_a_program_that_insists_on_queue_interposition_is_not_traced():
    source = f"""
aco.start(kernels=True)
os.environ["ROCPROFILER_QUEUE_INTERPOSITION"] = "1"
{BUSY_THREAD}
time.sleep(0.3)
with aco.record("out"):
    gpu.launch("gemm")
done.set()
"""
    own, said = session_of(source, **ROCM_7_14)
    for session in (own, only_session("out")):
        assert_off(session, without_cost(said), "ROCPROFILER_QUEUE_INTERPOSITION", "hang")


def rocm_with_hsa(build):
    """The variables for a ROCm whose HSA runtime names that build."""
    folder = libraries_in("lib", rocm.SDK, rocm.REGISTER)
    usual = b'1.18.0-rocm-rel-7.0-38-737ba1dcdf"'
    contents = (rocm.libraries() / rocm.HSA).read_bytes()
    assert usual in contents
    (folder / rocm.HSA).write_bytes(
        contents.replace(usual, f'{build}"'.encode().ljust(len(usual), b"\0"))
    )
    return {"LD_LIBRARY_PATH": folder}


LARGE_GRAPH = "gpu.launch_graph([gpu.kernel('node', 1)] * 300)"


@pytest.mark.parametrize("way", ["block", "command", "windows"])
def test_rocm_7_2_whose_traced_queues_overflow_is_refused_by_name(way):
    variables = rocm_with_hsa("1.18.0-rocm-rel-7.2-43-fc0010cf6a")
    untouched = "\nassert 'librocprofiler-sdk' not in open('/proc/self/maps').read()"
    if way == "command":
        outcome = recorded(program(LARGE_GRAPH + untouched), **variables)
    else:
        scope = {"block": "aco.record()", "windows": "aco.trace()"}[way]
        variables["ACO_KERNELS"] = {"block": "auto", "windows": 1}[way]
        outcome = session_of(f"with {scope}: {LARGE_GRAPH}{untouched}", **variables)
    assert_off(*outcome, "ROCm 7.2", "ACO_ROCM_UNSAFE=1")


@pytest.mark.parametrize(
    ("build", "variables", "is_traced"),
    [
        ("1.18.0-rocm-rel-7.1-20-0123456789", {}, True),
        ("1.21.0-local-build-2b22ab01", {}, True),
        ("1.18.0-local-build-2b22ab01", {}, False),
        ("1.18.0-local-build-2b22ab01", {"ACO_ROCM_UNSAFE": 1}, True),
    ],
)
def test_other_builds_of_hsa_are_traced_unless_they_may_be_7_2(build, variables, is_traced):
    session, said = session_of(ONE_KERNEL, **rocm_with_hsa(build), **variables)
    assert (kernel_names(session), len(said)) == ((["gemm"], 0) if is_traced else ([], 1))


@pytest.mark.full
def test_a_process_that_starts_after_the_recording_has_ended_gets_plain_queues():
    late = program("""
        load_runtime().standin_start()
        sdk = ctypes.CDLL("librocprofiler-sdk.so.1")
        open("contexts", "w").write(str(sdk.standin_contexts()))
    """)
    command = ["sh", "-c", 'sleep 1; exec "$@"', "sh", *late]
    run_on_rocm([*ACO, "record", "--duration", 0.2, "--", *command])
    assert Path("contexts").read_text() == "0"


LEAKING = """
roctx = load_runtime()
def in_use():
    class Heap(ctypes.Structure):
        _fields_ = [(f"field{index}", ctypes.c_size_t) for index in range(10)]
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = Heap
    return libc.mallinfo2().field7
def growth_mb(calls):
    before = in_use()
    for _ in range(calls // 2000):
        for _ in range(1000):
            roctx.roctxRangePushA(b"layer"), roctx.roctxRangePop()
        time.sleep(0.002)
    return (in_use() - before) / 2**20
def settled_growth_mb(calls):
    growth_mb(calls)
    time.sleep(0.5)
    return growth_mb(100_000)
"""


def test_nothing_leaks_between_recordings():
    # 100,000 traced calls would keep 5 MB.
    source = LEAKING + ONE_KERNEL + "print(settled_growth_mb(0))"
    assert float(run_on_rocm(program(source)).stdout) < 1


def test_a_recording_stops_tracing_at_the_limit_of_the_leak_and_says_so():
    source = """
with aco.record():
    gpu.launch("before")
    assert settled_growth_mb(100_000) < 1
    gpu.launch("after")
"""
    session, [line] = session_of(LEAKING + source, ACO_ROCM_LEAK_MB=4)
    collector = collector_of(session)
    assert (kernel_names(session), collector.state) == (["before"], "degraded")
    assert all("4 MB" in text and "ACO_ROCM_LEAK_MB" in text for text in (line, collector.reason))
    assert session.summary().kernels.sampled
    assert session.summary().spans.sampled


def test_routine_windows_leave_part_of_the_limit_to_the_daemons_and_both_leave_more_to_recordings():
    setup = (
        "import ctypes\nfrom support.standins import gpu\naco.start()\nload_runtime = gpu.runtime\n"
    )
    setup += LEAKING + "def launch(name):\n    gpu.launch(name)\n    aco.flush()\n"
    # Routine windows get 4 MB of this, and the daemon's 8 MB. 80,000 calls keep 4.3 MB.
    variables = rocm.environment() | {"ACO_KERNELS": 1, "ACO_ROCM_LEAK_MB": 32, "ACO_GPU_HZ": 0}
    with WatchedEngine() as engine, client(setup, **variables, PYTHONPATH=ROOT / "tests") as own:
        own("launch('routine'); roctx.roctxRangePushA(b'ends between windows')")
        own("growth_mb(80_000); time.sleep(0.5); launch('unseen'); roctx.roctxRangePop()")
        process = engine.next(Joined).process
        assert engine.open_window([process.key], 600) == 1
        own("aco.flush(); time.sleep(0.5); launch('requested')")
        own("growth_mb(80_000); time.sleep(0.5); launch('unseen')")
        incident = engine.capture(process)
        own("with aco.record('out'): launch('recorded')")
        own.end()
    assert kernel_names(incident) == ["routine", "requested"]
    assert [kernel["span_id"] for kernel in rows(incident, "kernels")] == [None, None]
    assert "ACO_ROCM_LEAK_MB" in collector_of(incident).reason
    recording = only_session("out")
    assert (kernel_names(recording), collector_of(recording).state) == (["recorded"], "on")


@pytest.mark.full
def test_each_of_the_daemons_sessions_hears_why_kernels_are_off():
    variables = rocm.environment() | {"ROCPROFILER_REGISTER_ENABLED": 0, "ACO_GPU_HZ": 0}
    with WatchedEngine() as engine, client(**variables, ACO_KERNELS=1) as own:
        own("aco.begin().end(); aco.flush()")
        engine.next(Joined)
        engine.rotate()
        own("time.sleep(11); aco.begin().end(); aco.flush()")
        own.end()
    latest = aco.open(max(sessions("lake"), key=lambda path: read_metadata(path).start_ns))
    assert len(sessions("lake")) == 2
    assert "ROCPROFILER_REGISTER_ENABLED" in collector_of(latest).reason


def test_a_limit_that_is_no_number_is_named_and_the_default_is_used():
    session, [line] = session_of(ONE_KERNEL, ACO_ROCM_LEAK_MB="1GB")
    assert "ACO_ROCM_LEAK_MB=1GB" in line
    assert kernel_names(session) == ["gemm"]


def test_ranges_that_cross_the_edge_of_a_recording_are_left_out_and_the_rest_nest():
    run_on_rocm(
        program("""
        with aco.record("first"):
            gpu.runtime().roctxRangePushA(b"cut off")
        time.sleep(0.3)
        gpu.runtime().roctxRangePop()
        gpu.runtime().roctxRangePushA(b"unseen")
        with aco.record():
            gpu.runtime().roctxRangePushA(b"whole")
            gpu.launch("inside")
            gpu.runtime().roctxRangePop()
            gpu.runtime().roctxRangePop()
            gpu.launch("outside")
        """)
    )
    session = only_session()
    [span] = rows(session, "spans")
    owners = {row["name"]: row["span_id"] for row in rows(session, "kernels")}
    assert (span["name"], owners) == ("whole", {"inside": span["span_id"], "outside": None})
    assert rows(only_session("first"), "spans") == []
    assert "still open" in only_session("first").summary().completeness.warnings[0]


def test_a_child_that_inherits_an_open_window_and_has_no_session_stops_tracing():
    source = """
aco.start(kernels=True)
load_runtime().standin_load_hip()
if os.fork() == 0:
    gpu.runtime()
    print(settled_growth_mb(0))
    sys.exit()
assert os.wait()[1] == 0
"""
    assert float(run_on_rocm(program(LEAKING + source)).stdout) < 1


@pytest.mark.parametrize("launcher", ["block", "command"])
def test_a_wheel_with_its_own_rocm_and_no_sdk_keeps_its_gpus(launcher):
    bundle = libraries_in("site/torch/lib", rocm.HSA)
    # As PyTorch's wheels rename it.
    contents = (bundle / rocm.HSA).read_bytes().replace(b"64.so.1\0", b"64.so\0\0\0")
    (bundle / rocm.HSA).unlink()
    (bundle / "libhsa-runtime64.so").write_bytes(contents)
    make_file(bundle / "libamdhip64.so")
    make_file("site/torch/version.py", "hip: Optional[str] = '7.1.25424-4179531dcd'\n")
    use = f"ctypes.CDLL('{bundle}/libhsa-runtime64.so'); gpu.launch('gemm')"
    variables = {"PYTHONPATH": f"{ROOT / 'tests'}:site"}
    if launcher == "block":
        outcome = session_of(f"with aco.record(): {use}", **variables)
    else:
        outcome = recorded(program(use), **variables)
    assert_off(*outcome, "its own ROCm 7.1", "no rocprofiler-sdk")


FORK = """
load_runtime().standin_load_hip()
for uses_gpu in (False, True):
    if os.fork() == 0:
        with {scope}:
            uses_gpu and gpu.launch("child")
        sys.exit()
    assert os.wait()[1] == 0
"""


@pytest.mark.parametrize("way", ["command", "windows"])
def test_a_forked_child_whose_records_the_sdk_would_drop_says_so(way):
    if way == "command":
        source = FORK.format(scope="open(os.devnull)") + "gpu.launch('parent')"
        session, said = recorded(program(source), **NEWEST)
    else:
        source = "aco.start()" + FORK.format(scope="aco.trace()") + "gpu.launch('parent')"
        session, said = session_of(source, ACO_KERNELS=1, **NEWEST)
    [line] = without_cost(said)
    assert (kernel_names(session), collector_of(session).state) == (["parent"], "degraded")
    assert all(
        "forked" in text and "spawn" in text for text in (line, collector_of(session).reason)
    )
    assert session.summary().completeness.dropped == 0


def test_a_child_forked_before_a_delayed_recording_opens_gives_kernels():
    source = f"""
load_runtime().standin_load_hip()
if os.fork() == 0:
    gpu.runtime()
    {AWAIT_RECORDING}
    gpu.launch("child")
    sys.exit()
assert os.wait()[1] == 0
"""
    run_on_rocm([*ACO, "record", "--delay", 1.5, "--", *program(source)])
    assert kernel_names(only_session()) == ["child"]


@pytest.fixture
def amd_wheels():
    """AMD's `rocm` wheels, and an `import torch` that loads their HIP before its own profiler."""
    bundle = libraries_in("site/_rocm_sdk_core/lib", rocm.SDK, rocm.REGISTER)
    make_file(
        "hip.c",
        "void standin_register_code(void);\n"
        "__attribute__((constructor)) void load(void) { standin_register_code(); }",
    )
    hip = bundle / "libamdhip64.so.7"
    run(["cc", "-shared", "-fPIC", "hip.c", rocm.libraries() / rocm.RUNTIME, "-o", hip])
    import_torch = f"""
ctypes.CDLL("{bundle / rocm.SDK}", os.RTLD_GLOBAL)
ctypes.CDLL("{hip}", os.RTLD_GLOBAL)
other = load_other_tool()
"""
    return import_torch, {"PYTHONPATH": f"{ROOT / 'tests'}:site"}


def test_pytorchs_profiler_keeps_its_events_beside_amds_wheels(amd_wheels):
    import_torch, variables = amd_wheels
    source = import_torch + COUNT_WITH_BOTH_TOOLS
    session, said = session_of(source, ACO_KERNELS=1, **variables, **ROCM_7_14)
    assert (kernel_names(session), said) == (["gemm"], [])


def test_it_keeps_them_under_aco_record_and_the_program_s_sitecustomize_runs(amd_wheels):
    import_torch, variables = amd_wheels
    make_file("site/sitecustomize.py", "has_run = True")
    source = import_torch + COUNT_WITH_BOTH_TOOLS.replace("aco.record()", "open(os.devnull)")
    source += "\nassert sys.modules['sitecustomize'].has_run"
    session, said = recorded(program(source), **variables, **ROCM_7_14)
    assert (kernel_names(session), said) == (["gemm"], [])


def test_workers_forked_after_importing_amds_wheels_give_kernels(amd_wheels):
    import_torch, variables = amd_wheels
    source = f"""{import_torch}
if os.fork() == 0:
    with aco.trace():
        gpu.launch("child")
    sys.exit()
assert os.wait()[1] == 0
"""
    session, said = session_of(source, ACO_KERNELS=1, **variables, **NEWEST)
    assert (kernel_names(session), without_cost(said)) == (["child"], [])


@pytest.mark.parametrize("before", ["", "gpu.launch('early')"])
def test_a_profiler_that_the_sdk_will_not_find_is_named(before):
    source = (
        f"load_runtime().standin_register_code()\n{before}\nload_other_tool()\ngpu.launch('gemm')"
    )
    session, [line] = recorded(program(source), **ROCM_7_14)
    assert all(word in line for word in (rocm.OTHER_TOOL, "torch.profiler", "ACO_KERNELS=0"))
    assert kernel_names(session)[-1] == "gemm"


@pytest.mark.parametrize("way", ["block", "command"])
def test_a_profiler_that_is_loaded_already_is_found_with_aco(way):
    source = f"ctypes.CDLL('{rocm.SDK}')\nother = load_other_tool()" + COUNT_WITH_BOTH_TOOLS
    if way == "command":
        source = source.replace("aco.record()", "open(os.devnull)")
    session, said = recorded(program(source)) if way == "command" else session_of(source)
    assert (kernel_names(session), said) == (["gemm"], [])


@pytest.mark.parametrize("way", ["block", "command"])
def test_an_sdk_that_reads_every_library_slowly_is_not_made_to(way):
    check = f"\nassert ctypes.CDLL('{rocm.SDK}').standin_searched_libraries() == 0"
    if way == "command":
        session, said = recorded(program("gpu.launch('gemm')" + check))
    else:
        session, said = session_of(ONE_KERNEL + check + "\nassert os.system('env | grep ^ROCP')")
    assert (kernel_names(session), said) == (["gemm"], [])
