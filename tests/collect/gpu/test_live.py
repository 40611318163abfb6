"""What holds for both vendors, through their stand-in libraries."""

import json
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
from support import corpus
from support.programs import ACO, ROOT, aco_json, only_session, rows, run, run_program, sessions
from support.standins import cuda, rocm

import aco

STANDINS = ROOT / "tests/support/standins"


@pytest.fixture(params=[rocm, cuda], ids=["rocm", "cuda"])
def variables(request):
    return request.param.environment() | {"PYTHONPATH": STANDINS, "ACO_GPU_HZ": 0}


@pytest.fixture
def program(variables):
    def run_it(source, status=0, **more):
        return run_program("\n        import gpu" + source, status, **variables | more)

    return run_it


@pytest.fixture
def with_windows(program):
    return partial(program, ACO_KERNELS=1)


def owners(session):
    """How many kernels of each name were launched in each "step/span"."""
    steps = {row["step_id"]: row["name"] for row in rows(session, "steps")}
    spans = {row["span_id"]: row["name"] for row in rows(session, "spans")}
    return Counter(
        (row["name"], f"{steps.get(row['step_id'], '-')}/{spans.get(row['span_id'], '-')}")
        for row in rows(session, "kernels")
    )


def test_a_short_script_sees_every_kernel_in_its_span(with_windows):
    result = with_windows("""
        for _ in range(20):
            with aco.trace("request"):
                gpu.launch("_Z5scalePfi", 3000)
                with aco.span("model"):
                    gpu.launch_graph([gpu.kernel("node", 500)] * 50)
                    gpu.copy(4096, 700)
        gpu.launch("stray", device=1)
    """)
    assert len(result.stderr.splitlines()) == 1
    session = only_session()
    assert owners(session) == {
        ("scale(float*, int)", "request/-"): 20,
        ("node", "request/model"): 1000,
        ("stray", "-/-"): 1,
    }
    summary = session.summary()
    assert (summary.kernels.total_ns, summary.kernels.sampled) == (561_000, False)
    assert summary.completeness.collectors["kernels"].state == "on"
    assert (summary.completeness.dropped, summary.completeness.warnings) == (0, [])
    kernels = rows(session, "kernels")
    for step in rows(session, "steps"):
        own = [row for row in kernels if row["step_id"] == step["step_id"]]
        assert step["device_end_ns"] == max(row["end_ns"] for row in own)
        assert all(step["start_ns"] <= row["launch_ns"] <= step["end_ns"] for row in own)
        assert {(row["pid"], row["tid"]) for row in own} == {(step["pid"], step["tid"])}
    calls = {(row["correlation_id"], row["start_ns"]) for row in rows(session, "runtime_calls")}
    assert {(row["correlation_id"], row["launch_ns"]) for row in kernels} <= calls
    assert {0, 1} <= set(session.table("devices")["device"].to_pylist())


def test_kernels_follow_tasks_threads_and_generators(with_windows):
    with_windows("""
        import asyncio, threading

        async def serve(name):
            with aco.trace(name):
                for _ in range(5):
                    with aco.span("after await"):
                        await asyncio.sleep(0.001)
                        gpu.launch(name)
                await asyncio.to_thread(gpu.launch, name)

        async def both():
            await asyncio.gather(serve("a"), serve("b"))

        def tokens(name):
            with aco.span(name):
                while True:
                    gpu.launch(name)
                    yield

        asyncio.run(both())
        with aco.trace("stream"):
            first, second = tokens("first"), tokens("second")
            for _ in range(3):
                next(first), next(second)
                gpu.launch("consumer")
            for work in (lambda: next(first), lambda: gpu.launch("own thread")):
                thread = threading.Thread(target=work)
                thread.start(), thread.join()
            first.close(), second.close()
    """)
    assert owners(only_session()) == {
        ("a", "a/after await"): 5,
        ("b", "b/after await"): 5,
        ("a", "a/-"): 1,
        ("b", "b/-"): 1,
        ("first", "stream/first"): 4,
        ("second", "stream/second"): 3,
        ("consumer", "stream/-"): 3,
        ("own thread", "-/-"): 1,
    }


def test_threads_that_launch_at_once_keep_their_own_steps(program):
    program("""
        import threading

        def work(name):
            for _ in range(1000):
                with aco.trace(name), aco.span("launch"):
                    gpu.launch(name, 10)

        with aco.record():
            threads = [threading.Thread(target=work, args=(name,)) for name in "abcd"]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
    """)
    assert owners(only_session()) == {(name, f"{name}/launch"): 1000 for name in "abcd"}


@pytest.mark.parametrize(
    "name", ["kineto/h100_qwen.json.gz", "rocprofv3/json-mi350x/908_results.json.gz"]
)
def test_a_replayed_trace_gives_the_totals_of_its_import(program, name):
    kernels = corpus.table(corpus.read(corpus.path(name)), "kernels").sort_by("start_ns")
    columns = kernels.select(["name", "start_ns", "end_ns"]).to_pydict()
    Path("replay.json").write_text(json.dumps(list(zip(*columns.values(), strict=True))))
    program("""
        import json
        kernels = json.load(open("replay.json"))
        # Far enough ahead that none starts before its launch.
        shift = time.clock_gettime_ns(time.CLOCK_BOOTTIME) + 600 * 10**9 - kernels[0][1]
        with aco.record():
            for name, start, end in kernels:
                gpu.launch(name, end - start, start + shift)
    """)
    expected, live = corpus.expected(name), only_session().summary().kernels
    assert (live.count, live.total_ns, live.busy_ns, live.span_ns) == tuple(
        expected[key] for key in ("kernel_count", "kernel_sum_ns", "busy_ns", "span_ns")
    )
    assert vars(live.top[0]).items() >= expected["top_kernel"].items()


def test_each_recording_gets_the_kernels_that_outlast_it_and_no_others(program):
    printed = program("""
        for number in range(6):
            with aco.record(f"out{number}") as recording, aco.trace():
                gpu.launch(f"slow {number}", 100_000_000)
            gpu.launch("between")
        print(recording.session.summary().kernels.count)
    """).stdout
    assert printed == "1\n"
    for number in range(6):
        session = only_session(f"out{number}")
        assert owners(session) == {(f"slow {number}", "step/-"): 1}
        assert session.summary().completeness.dropped == 0


def test_a_recording_takes_over_from_the_process_and_hands_back(with_windows):
    printed = with_windows("""
        with aco.trace("before") as step:
            gpu.launch("before", 50_000_000)
        print(step.summary().kernels.count)
        with aco.record("out") as recording, aco.trace("during"):
            gpu.launch("during")
        recording.session
        time.sleep(0.5)
        with aco.trace("after"):
            gpu.launch("after")
    """).stdout
    assert printed == "1\n"
    assert owners(only_session("out")) == {("during", "during/-"): 1}
    assert owners(only_session()) == {("before", "before/-"): 1, ("after", "after/-"): 1}


@pytest.mark.full
def test_a_busy_process_is_traced_in_windows_that_keep_to_the_budget(with_windows):
    with_windows(
        """
        graph = [gpu.kernel("node", 1)] * 200
        end = time.monotonic() + 7
        while time.monotonic() < end:
            with aco.trace():
                gpu.launch_graph(graph)
                time.sleep(0.002)
        """,
        ACO_KERNEL_BUDGET="5%",
    )
    session = only_session()
    summary = session.summary()
    assert summary.kernels.sampled
    assert "sampled" in summary.completeness.collectors["kernels"].reason
    assert summary.completeness.dropped == 0
    windows, steps = rows(session, "kernel_windows"), rows(session, "steps")
    opened = {row["start_ns"] for row in windows} - {row["end_ns"] for row in windows}
    assert len(opened) >= 2
    # Every launch in a window is whole.
    counts = Counter(session.table("kernels")["step_id"].to_pylist())
    inside = [
        step
        for step in steps
        if any(
            row["start_ns"] < step["start_ns"] < step["end_ns"] < row["end_ns"] for row in windows
        )
    ]
    assert {counts[step["step_id"]] for step in inside} == {200}
    assert len(counts) < len(steps)


def test_a_kernel_is_never_put_before_its_launch(program):
    program("""
        with aco.record(), aco.trace():
            # A device clock that has drifted by 50 ppm for a minute.
            gpu.launch("early", 7000, time.clock_gettime_ns(time.CLOCK_BOOTTIME) - 3_000_000)
    """)
    session = only_session()
    [kernel] = rows(session, "kernels")
    assert (kernel["start_ns"], kernel["end_ns"]) == (
        kernel["launch_ns"],
        kernel["launch_ns"] + 7000,
    )
    assert "moved" in session.summary().completeness.warnings[0]


def test_collected_kernels_survive_sigkill(with_windows):
    with_windows(
        """
        with aco.trace():
            [gpu.launch("k") for _ in range(100)]
        aco.flush()
        os.kill(os.getpid(), signal.SIGKILL)
        """,
        status=-9,
    )
    assert owners(only_session()) == {("k", "step/-"): 100}


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_of_a_parent_that_has_not_used_the_gpu_give_kernels(program, method):
    program(f"""
        import multiprocessing

        def work():
            with aco.trace("worker"):
                [gpu.launch("k") for _ in range(10)]

        if __name__ == "__main__":
            with aco.record():
                context = multiprocessing.get_context("{method}")
                workers = [context.Process(target=work) for _ in range(2)]
                [worker.start() for worker in workers], [worker.join() for worker in workers]
                assert [worker.exitcode for worker in workers] == [0, 0]
    """)
    assert owners(only_session()) == {("k", "worker/-"): 20}


def test_a_child_forked_after_the_runtime_started_keeps_its_steps_and_says_why(with_windows):
    with_windows("""
        with aco.trace("parent"):
            gpu.launch("k")
        if os.fork() == 0:
            with aco.trace("child"):
                pass
            sys.exit()
        assert os.wait()[1] == 0
        with aco.trace("parent"):
            gpu.launch("k")
    """)
    session = only_session()
    assert owners(session) == {("k", "parent/-"): 2}
    assert set(session.summary().steps.by_name) == {"parent", "child"}
    collector = session.summary().completeness.collectors["kernels"]
    assert collector.state == "degraded"
    assert "forked" in collector.reason


def test_kernels_can_be_switched_off(program):
    program(
        """
        with aco.trace():
            gpu.launch("k")
        assert "libaco_gpu" not in open("/proc/self/maps").read()
        """,
        ACO_KERNELS=0,
    )
    summary = only_session().summary()
    assert summary.kernels.count is None
    assert "setting is off" in summary.completeness.missing["kernels.count"]


def test_arming_at_import_starts_no_session_and_lets_a_later_step_trace(program):
    program(
        """
        gpu.launch("before any step")
        assert not os.path.exists("sessions")
        with aco.trace():
            gpu.launch("k")
        """,
        ACO_KERNELS=1,
    )
    assert owners(only_session()) == {("k", "step/-"): 1}


def test_a_c_program_gives_kernels_under_aco_record(variables):
    source = Path(__file__).with_name("unmodified.c")
    run(
        ["cc", source, f"-I{STANDINS}", variables["STANDIN_RUNTIME"], "-o", "unmodified"],
        **variables,
    )
    summary = aco_json("record", "--", "./unmodified", status=3, **variables)
    [top] = summary["kernels"]["top"]
    assert (top["name"], top["calls"], top["total_ns"]) == ("scale(float*, int)", 50, 100_000)
    assert summary["completeness"]["collectors"]["kernels"]["state"] == "on"
    assert summary["completeness"]["status"] == "complete"


@pytest.mark.parametrize(
    ("source", "owner"),
    [
        ("import gpu; gpu.launch('k')", "-/-"),
        ("import aco, gpu\nwith aco.trace(), aco.span('s'): gpu.launch('k')", "step/s"),
        ("import aco, gpu; gpu.runtime()\nwith aco.trace(): gpu.launch('k')", "step/-"),
    ],
)
def test_a_python_program_gives_kernels_under_aco_record(variables, source, owner):
    run([*ACO, "record", "--", sys.executable, "-c", source], **variables)
    assert owners(only_session()) == {("k", owner): 1}


@pytest.mark.full
def test_a_forked_child_that_makes_its_own_recording_also_joins_that_of_aco_record(variables):
    source = """import aco, gpu, os, sys
with aco.record("parent"):
    pass
if os.fork() == 0:
    with aco.record("child") as recording:
        gpu.launch("inside")
    recording.session
    gpu.launch("after")
    sys.exit()
assert os.wait()[1] == 0
"""
    run([*ACO, "record", "--", sys.executable, "-c", source], **variables)
    assert owners(only_session("child")) == {("inside", "-/-"): 1}
    assert owners(only_session()) == {("after", "-/-"): 1}


def test_aco_record_traces_only_its_window(variables):
    source = "import gpu, time\nfor _ in range(300): gpu.launch('k'); time.sleep(0.01)"
    window = ["--delay", 1, "--duration", 1]
    run([*ACO, "record", *window, "--", sys.executable, "-c", source], **variables)
    [path] = sessions()
    metadata = json.loads((path / "session.json").read_text())
    launches = aco.open(path).table("kernels")["launch_ns"].to_pylist()
    assert metadata["start_ns"] <= min(launches) <= max(launches) < metadata["end_ns"]


def test_without_a_gpu_nothing_is_loaded_and_the_session_says_why():
    source = """
        with aco.trace():
            pass
        assert "libaco_" not in open("/proc/self/maps").read()
    """
    assert run_program(source, ACO_HOST_ROOT=Path.cwd()).stderr == ""
    assert "no AMD or NVIDIA GPU" in only_session().summary().completeness.missing["kernels.count"]
