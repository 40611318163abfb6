"""What is CUDA's own in the back end, against the stand-ins for NVIDIA's driver and CUPTI."""

import os
import sys
import textwrap
from pathlib import Path

import pytest
from support.programs import ACO, ROOT, lost, only_session, rows, run, run_program
from support.standins import cuda

from aco.collect.gpu.cuda import child_environment

PRELUDE = """
import ctypes
from support.standins import gpu

MS = 1_000_000
HELD = 39  # CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED

def cupti():
    return ctypes.CDLL("libcupti.so.13")

def loaded(name):
    return {line.split()[-1] for line in open("/proc/self/maps") if name in line}

ignore = ctypes.CFUNCTYPE(None)(lambda: None)
subscriber = ctypes.c_void_p()

def subscribe():
    return cupti().cuptiSubscribe(ctypes.byref(subscriber), ignore, None)

def one_step(name="kernel"):
    with aco.trace():
        gpu.launch(name)
        gpu.synchronize()
"""
# What a recent torch.profiler does: it takes CUPTI's clock and buffers without subscribing.
QUIET_PROFILER = """
words = ctypes.POINTER(ctypes.c_size_t)
memory, received = ctypes.create_string_buffer(1 << 20), []

@ctypes.CFUNCTYPE(None, words, words, words)
def lend(buffer, size, most):
    buffer[0], size[0], most[0] = ctypes.addressof(memory), len(memory), 0

@ctypes.CFUNCTYPE(None, *[ctypes.c_size_t] * 5)
def receive(context, stream, buffer, size, used):
    if buffer == ctypes.addressof(memory):
        received.append(used // 216)  # sizeof(CUpti_ActivityKernel10)

def start_quiet_profiler(own_clock=True):
    if own_clock:
        cupti().cuptiActivityRegisterTimestampCallback(ctypes.CDLL(None).clock)
    cupti().cuptiActivityRegisterCallbacks(lend, receive)
    cupti().cuptiActivityEnable(10)  # CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL

def kernels_of_quiet_profiler():
    cupti().cuptiActivityFlushAll(1)
    return sum(received)
"""


def variables(version=13, **more):
    return cuda.environment(version) | {"PYTHONPATH": ROOT / "tests", "ACO_GPU_HZ": 0} | more


def trace(source, prelude="", **more):
    """The lines that the program wrote to standard error."""
    program = PRELUDE + prelude + textwrap.dedent(source)
    return run_program(program, **variables(**more)).stderr.splitlines()


def record(source, **more):
    """The same, of a program that is all one recording, and its session."""
    body = textwrap.indent(textwrap.dedent(source), "    ")
    return trace(f"with aco.record():\n{body}", **more), only_session()


def names(session, table="kernels"):
    return [row["name"] for row in rows(session, table)]


def assert_stood_down(session, messages, cause):
    [message] = messages
    collector = session.summary().completeness.collectors["kernels"]
    assert cause in message
    assert cause in collector.reason
    assert collector.state != "on"
    assert rows(session, "steps")


def only_the_driver():
    return str(cuda.driver().parent)


@pytest.mark.parametrize(
    "variation",
    [{}, {"version": 12}, {"STANDIN_CUPTI_OWN_DRIVER_IDS": 1}, {"STANDIN_CUPTI_SPARE_BUFFER": 1}],
    ids=str,
)
def test_each_kind_of_work_has_one_row_and_one_call(variation):
    source = """
        with aco.trace():
            gpu.launch("_Z4axpyPfi", 5000, device=3, stream=7)
            gpu.synchronize()
            gpu.runtime().standin_launch_by_driver(ctypes.byref(gpu.kernel("triton_add")))
            gpu.launch_graph([gpu.kernel("first"), gpu.kernel("second")])
            gpu.copy(4096, 100)
            gpu.runtime().standin_fill(64)
            gpu.runtime().standin_copy_to_peer(128)
    """
    messages, session = record(source, **variation)
    assert (messages, lost(session)) == ([], {})
    calls, kernels, copies = (
        rows(session, each) for each in ("runtime_calls", "kernels", "copies")
    )
    assert [(call["name"], call["api"]) for call in calls] == [
        ("cudaLaunchKernel", "cuda_runtime"),
        ("cudaDeviceSynchronize", "cuda_runtime"),
        ("cuLaunchKernel", "cuda_driver"),
        ("cudaGraphLaunch", "cuda_runtime"),
        ("cudaMemcpyAsync", "cuda_runtime"),
        ("cuMemsetD8_v2", "cuda_driver"),
        ("cuMemcpyPeer", "cuda_driver"),
    ]
    assert [(kernel["name"], kernel["graph_id"]) for kernel in kernels] == [
        ("axpy(float*, int)", None),
        ("triton_add", None),
        ("first", 1),
        ("second", 1),
    ]
    assert [(copy["name"], copy["kind"], copy["size_bytes"]) for copy in copies] == [
        ("Memcpy HtoD (Pageable -> Device)", "host_to_device", 4096),
        ("Memset (Device)", "fill", 64),
        ("Memcpy PtoP (Device -> Device)", "peer_to_peer", 128),
    ]
    [step] = rows(session, "steps")
    for work, index in zip(kernels + copies, [0, 2, 3, 3, 4, 5, 6], strict=True):
        call = calls[index]
        assert work["correlation_id"] == call["correlation_id"]
        assert (work["launch_ns"], work["step_id"]) == (call["start_ns"], step["step_id"])
    axpy = kernels[0]
    assert calls[0]["start_ns"] < axpy["start_ns"] == axpy["end_ns"] - 5000 < calls[0]["end_ns"]
    expected = {"source": "cupti", "device": 3, "stream": 7, "grid_x": 4, "grid_y": 3, "grid_z": 2}
    expected |= {"block_x": 128, "block_y": 2, "block_z": 1, "registers": 40}
    expected |= {"shared_bytes": 1536, "scratch_bytes": 16}
    assert axpy.items() >= expected.items()
    devices = {device["device"]: device for device in session.table("devices").to_pylist()}
    expected = {"vendor": "nvidia", "architecture": "sm_90", "pci_address": "0000:c4:00.0"}
    expected |= {"compute_units": 100, "memory_bytes": 16 << 30, "max_sclk_mhz": 1500}
    assert len(devices) == 8
    assert devices[3].items() >= expected.items()


def test_captured_and_failed_launches_are_not_counted_as_lost():
    source = """
        gpu.launch("ran")
        gpu.runtime().standin_capture(1)
        gpu.launch("captured")
        gpu.runtime().standin_capture(0)
        gpu.runtime().standin_launch_wrongly()
    """
    messages, session = record(source)
    assert (messages, names(session), lost(session)) == ([], ["ran"], {})


def test_a_copy_and_the_rest_of_a_graph_are_collected_after_the_recording_ends():
    source = """
        gpu.launch_graph([gpu.kernel("quick"), gpu.kernel("slow", 200 * MS)])
        gpu.copy(8, 400 * MS)
    """
    messages, session = record(source, STANDIN_CUPTI_RECORDS_PER_BUFFER=1)
    assert (messages, names(session), lost(session)) == ([], ["quick", "slow"], {})
    assert len(rows(session, "copies")) == 1


def test_records_that_cupti_drops_are_counted_once():
    source = "for _ in range(100): gpu.launch('kernel')"
    _, session = record(source, STANDIN_CUPTI_DROP_EVERY=10)
    assert (len(names(session)), lost(session)) == (90, {"kernels": {"vendor_dropped": 10}})


@pytest.mark.parametrize("fate", ["pass", "gpu.runtime().standin_lose_device()"])
def test_kernels_that_never_end_or_go_with_a_reset_are_counted(fate):
    _, session = record(f"""
        one_step("ended")
        for _ in range(3):
            gpu.launch("endless", 1 << 50)
        {fate}
    """)
    assert (names(session), lost(session)) == (["ended"], {"kernels": {"never_delivered": 3}})


def test_withheld_buffers_are_taken_back_before_an_old_cupti_has_to_be_refused():
    source = """
        for index in range(680):
            gpu.launch("endless", 1 << 40)
            if index % 170 == 169:
                aco.flush()
    """
    _, session = record(source, version=12, STANDIN_CUPTI_RECORDS_PER_BUFFER=1)
    assert lost(session) == {"kernels": {"never_delivered": 680}}


def test_the_buffers_that_a_burst_filled_give_their_memory_back():
    record("""
        def buffers_kib():
            mappings = open("/proc/self/smaps").read().split("\\nSize:")
            large = [each for each in mappings[1:] if int(each.split()[0]) >= 256 << 10]
            return sum(int(each.split("Rss:")[1].split()[0]) for each in large)

        one_step()
        before = buffers_kib()
        gpu.launch_graph([gpu.kernel("endless", 1 << 40)] * 30_000)
        assert buffers_kib() > before + 4096
        gpu.runtime().standin_lose_device()
        while buffers_kib() > before + 1024:
            time.sleep(0.05)
    """)


@pytest.mark.parametrize(
    "call",
    [
        "cuptiSubscribe",
        "cuptiActivityRegisterTimestampCallback",
        "cuptiActivityRegisterCallbacks",
        "cuptiEnableCallback",
        "cuptiActivityEnable",
    ],
)
def test_a_failing_call_costs_one_message_and_leaves_cupti_free(call):
    source = """
        one_step()
        del os.environ["STANDIN_CUPTI_FAIL"]
        assert subscribe() == 0
    """
    messages, session = record(source, STANDIN_CUPTI_FAIL=call)
    assert_stood_down(session, messages, f"{call} of {cuda.cupti()} failed with error 999")


def test_cupti_s_fatal_error_costs_one_message_and_keeps_what_came_before():
    messages, session = record("""
        one_step("before")
        aco.flush()
        cupti().standin_cupti_fail()
        one_step("after")
    """)
    assert_stood_down(session, messages, "out of memory")
    assert names(session) == ["before"]


def test_an_outside_tool_that_holds_cupti_is_named():
    messages, session = record("one_step()", STANDIN_CUPTI_HOLDER="Nsight Systems")
    assert_stood_down(session, messages, "another profiler (Nsight Systems) holds CUPTI")


def test_aco_waits_for_a_subscriber_to_leave_and_then_keeps_cupti():
    messages = trace("""
        gpu.runtime()
        assert subscribe() == 0
        with aco.record("refused"), aco.trace():
            pass
        cupti().cuptiUnsubscribe(subscriber)
        for turn in "ab":
            with aco.record(turn) as recording:
                one_step(turn)
            aco.open(recording.path)
            assert subscribe() == HELD
        # aco's clock reads as the default one.
        now = ctypes.c_uint64()
        cupti().cuptiGetTimestamp(ctypes.byref(now))
        assert abs(now.value - time.time_ns()) < 30_000 * MS
    """)
    assert_stood_down(only_session("refused"), messages, "another profiler")
    for turn in "ab":
        session = only_session(turn)
        [kernel], [step] = rows(session, "kernels"), rows(session, "steps")
        assert (kernel["name"], kernel["step_id"]) == (turn, step["step_id"])


@pytest.mark.parametrize("aco_is_first", [False, True])
def test_a_profiler_that_does_not_subscribe_keeps_its_kernels_and_is_named(aco_is_first):
    source = f"""
        gpu.runtime()
        if not {aco_is_first}:
            start_quiet_profiler()
        with aco.record():
            if {aco_is_first}:
                one_step("ours")
                aco.flush()
                start_quiet_profiler()
            one_step()
        aco.flush()
        gpu.launch("after the recording")
        gpu.synchronize()
        assert kernels_of_quiet_profiler() == 2
    """
    messages = trace(source, QUIET_PROFILER)
    session = only_session()
    assert_stood_down(session, messages, "torch.profiler")
    assert names(session) == ["ours"] * aco_is_first


def test_kernels_that_go_to_a_profiler_that_gives_no_sign_are_counted():
    source = """
        with aco.record():
            one_step("ours")
            aco.flush()
            start_quiet_profiler(own_clock=False)
            one_step("theirs")
            assert kernels_of_quiet_profiler() == 1
    """
    [message] = trace(source, QUIET_PROFILER)
    session = only_session()
    assert "torch.profiler" in message
    assert (names(session), lost(session)) == (["ours"], {"kernels": {"never_delivered": 1}})


def test_a_step_of_the_wall_clock_does_not_move_kernels():
    Path("step.c").write_text("""
        #include <sys/syscall.h>
        #include <time.h>
        #include <unistd.h>
        int stepped;
        int clock_gettime(clockid_t clock, struct timespec* now) {
          const int result = syscall(SYS_clock_gettime, clock, now);
          if (clock == CLOCK_REALTIME && stepped) now->tv_sec += 3600;
          return result;
        }""")
    run(["cc", "-shared", "-fPIC", "step.c", "-o", "step.so"])
    source = """
        one_step()
        ctypes.c_int.in_dll(ctypes.CDLL(None), "stepped").value = 1
        one_step()
    """
    messages, session = record(source, LD_PRELOAD=Path("step.so").absolute())
    assert messages == []
    for step, kernel in zip(rows(session, "steps"), rows(session, "kernels"), strict=True):
        assert step["start_ns"] < kernel["start_ns"] < kernel["end_ns"] < step["end_ns"]


def test_arming_neither_starts_cuda_nor_loads_cupti_so_a_forked_worker_is_traced():
    messages, session = record("""
        import multiprocessing

        with aco.trace():
            worker = multiprocessing.get_context("fork").Process(
                target=lambda: (one_step("worker"), aco.flush())
            )
            worker.start()
            worker.join()
        assert not ctypes.CDLL(os.environ["STANDIN_RUNTIME"]).standin_is_started()
        assert not loaded("libcupti")
    """)
    assert (messages, names(session)) == ([], ["worker"])


@pytest.mark.parametrize("is_loaded", [False, True])
def test_the_framework_s_own_cupti_is_used_and_no_second_one_is_loaded(is_loaded):
    bundled = Path("torch/lib/libcupti-1a2b3c4d.so.12").absolute()
    bundled.parent.mkdir(parents=True)
    Path("torch/__init__.py").write_text("raise SystemExit('imported')")
    soname = b"libcupti.so.12"
    bundled.write_bytes(cuda.cupti(12).read_bytes().replace(soname, soname.upper()))
    source = f"""
        from aco.collect.gpu.cuda import find_cupti

        if {is_loaded}:
            ctypes.CDLL("{bundled}")
        assert str(find_cupti()) == "{bundled}"
        assert bool(loaded("libcupti")) == {is_loaded}
        one_step()
        assert loaded("libcupti") == {{"{bundled}"}}
    """
    # Once it is loaded, it wins even over the library path.
    more = {} if is_loaded else {"LD_LIBRARY_PATH": only_the_driver()}
    messages, session = record(source, **more)
    assert (messages, names(session)) == ([], ["kernel"])


def test_aco_record_offers_the_cupti_of_the_program_s_own_environment(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.delenv("CUDA_INJECTION64_PATH", raising=False)
    library = Path("venv/lib/python3.12/site-packages/nvidia/cuda_cupti/lib/libcupti.so.12")
    for file in (library, Path("venv/bin/serve")):
        file.parent.mkdir(parents=True)
        file.touch(0o755)
    offered = child_environment(Path("/aco"), ["venv/bin/serve"])
    assert offered["CUDA_INJECTION64_PATH"] == "/aco/libaco_cuda.so"
    first, second, *_ = offered["ACO_GPU_CUPTI"].split(":")
    assert (first, second) == (str(library.absolute()), str(cuda.WHEELS / "lib/libcupti.so.13"))


@pytest.mark.full
def test_aco_record_injects_the_back_end_unless_the_user_injects_a_tool():
    Path("program.py").write_text(
        "import os\nfrom support.standins import gpu\n"
        "gpu.launch('kernel')\nprint(os.environ['CUDA_INJECTION64_PATH'])"
    )
    command = ["--", sys.executable, "program.py"]
    run([*ACO, "record", *command], **variables())
    assert names(only_session()) == ["kernel"]
    result = run([*ACO, "record", *command], **variables(CUDA_INJECTION64_PATH="/their/tool.so"))
    assert result.stdout.startswith("/their/tool.so\n")
    assert "CUDA_INJECTION64_PATH already names /their/tool.so" in result.stderr


def test_aco_says_so_if_another_injected_tool_makes_it_start_late():
    source = """
        one_step("missed")
        aco.flush()
        one_step("seen")
    """
    [message], session = record(source, CUDA_INJECTION64_PATH="/their/tool.so")
    assert "first kernels are missing" in message
    assert names(session)[-1] == "seen"


def test_the_real_cupti_costs_one_message_where_there_is_no_real_driver():
    messages, session = record("one_step()", LD_LIBRARY_PATH=only_the_driver())
    assert_stood_down(session, messages, f"cuptiSubscribe of {cuda.WHEELS}/lib/libcupti.so.13")


def test_a_driver_library_that_does_not_load_costs_one_message():
    Path("libcuda.so.1").touch()
    source = f"""
        ctypes.CDLL("{cuda.WHEELS}/lib/libcupti.so.13")
        with aco.trace():
            pass
    """
    messages, session = record(source, LD_LIBRARY_PATH=os.getcwd())
    assert_stood_down(session, messages, "Install the driver")
