"""What the sampler says of threads and tasks. Python's own frames give the expected values."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import itertools
import re
import sys
import threading
import time
import traceback
from pathlib import Path

import pytest
from support.programs import only_session, run, run_program, wait_for
from support.stacks import samples

import aco
from aco._native import begin_request


@pytest.fixture
def session():
    with aco.record(stack_hz=200, sample_hz=0) as recording:
        yield lambda: recording.session


def first(session, function, **wanted):
    """Waits for a sample that has this function, and returns it."""
    return wait_for(
        lambda: [row for row in samples(session(), **wanted) if function in row["functions"]],
        pause=0.05,
    )[0]


@pytest.fixture
def background():
    """Runs functions on threads. Each is given an event that is set when the test ends."""
    done, threads = threading.Event(), []

    def start(function):
        threads.append(threading.Thread(target=function, args=(done,)))
        threads[-1].start()
        return threads[-1]

    yield start
    done.set()
    for thread in threads:
        thread.join()


class Größe:
    def wait_here(self, done):
        with aco.trace("request"), aco.span("inner"):
            done.wait()


def test_a_waiting_thread_has_the_stack_that_python_gives(session, background):
    thread = background(Größe().wait_here)
    row = first(session, "Condition.wait", step="request", state="waiting", wants_gil=False)
    expected = [
        (frame.f_code.co_qualname, frame.f_code.co_filename, line)
        for frame, line in traceback.walk_stack(sys._current_frames()[thread.ident])
    ]
    assert row["frames"] == expected
    assert "Größe.wait_here" in row["functions"]
    assert (row["role"], row["tid"], row["holds_gil"]) == ("step", thread.native_id, False)
    assert row["span_id"] == row["step_id"] + 1


def test_the_holder_of_the_gil_is_sampled_though_it_is_in_no_step(session, background):
    def hog(done):
        while not done.is_set():
            re.fullmatch("(a+)+b", "a" * 18)

    def serve(done):
        while not done.is_set():
            with aco.trace("request"):
                time.sleep(0.001)

    holder = background(hog)
    background(serve)
    row = first(session, "fullmatch", role="gil", state="running")
    assert (row["tid"], row["step_id"], row["holds_gil"]) == (holder.native_id, None, True)
    first(session, serve.__qualname__, step="request", wants_gil=True)


def test_a_thread_with_a_copy_of_the_context_works_for_the_step(session, background):
    def endpoint(done):
        done.wait()

    async def handle(done):
        with aco.trace("request"):
            await asyncio.to_thread(endpoint, done)

    loop = background(lambda done: asyncio.run(handle(done)))
    row = first(session, endpoint.__qualname__, step="request")
    assert row["role"] == "step"
    assert row["tid"] != loop.native_id


def sleepy_job(done):
    done.wait()


def by_result(pool, done):
    pool.submit(sleepy_job, done).result()


def by_wait(pool, done):
    concurrent.futures.wait([pool.submit(sleepy_job, done), pool.submit(int)])


def by_as_completed(pool, done):
    list(concurrent.futures.as_completed([pool.submit(sleepy_job, done)]))


def by_join(_, done):
    (thread := threading.Thread(target=sleepy_job, args=[done])).start()
    thread.join()


def by_run_in_executor(pool, done):
    async def handle():
        with aco.trace("request"):
            job = asyncio.get_running_loop().run_in_executor(pool, sleepy_job, done)
            await asyncio.wait_for(asyncio.gather(job), 1000)

    contextvars.Context().run(asyncio.run, handle())


@pytest.mark.parametrize("hand", [by_result, by_wait, by_as_completed, by_join, by_run_in_executor])
def test_a_sleeping_worker_without_the_context_works_for_the_step_that_waits_for_it(
    session, background, hand
):
    def unrelated_job(done):
        done.wait()

    def serve(done):
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            pool.submit(unrelated_job, done)
            with aco.trace("outer" if hand is by_run_in_executor else "request"):
                hand(pool, done)

    caller = background(serve)
    row = first(session, "sleepy_job", step="request", state="waiting")
    assert (row["role"], row["tid"] == caller.native_id) == ("step", False)
    own = samples(session(), role="step")
    assert not [row for row in own if unrelated_job.__qualname__ in row["functions"]]
    opened = {step.name: step for step in session().summary().steps.open}
    assert opened["request"].place.function == "sleepy_job"


def test_the_loop_of_requests_that_are_on_no_thread_is_sampled(session, background):
    def detokenize(done):
        done.wait()

    async def front_end(done):
        request = begin_request("request", 0)
        detokenize(done)
        request.end()

    background(lambda done: asyncio.run(front_end(done)))
    row = first(session, detokenize.__qualname__)
    assert (row["role"], row["step_id"]) == ("loop", None)
    assert detokenize.__qualname__ in [own.function for own in session().summary().code.top]


def test_a_loop_that_is_held_between_steps_is_sampled_faster():
    def background_task():
        time.sleep(0.4)

    async def main():
        with aco.trace("request"):
            await asyncio.sleep(0.2)
        background_task()

    with aco.record(stack_hz=5, sample_hz=0) as recording:
        asyncio.run(main())
    rows = samples(recording.session, role="loop")
    # The routine rate alone would give two.
    assert sum(background_task.__qualname__ in row["functions"] for row in rows) > 6


def run_on_uvloop(coroutine):
    import uvloop

    uvloop.run(coroutine)


async def query(done):
    while not done.is_set():
        await asyncio.sleep(0.02)


async def rows_of(done):
    yield await query(done)


@pytest.mark.parametrize("runner", [asyncio.run, run_on_uvloop])
def test_a_suspended_step_tells_what_it_awaits_and_what_held_its_loop(session, background, runner):
    blocks = threading.Event()

    async def handle(done):
        with aco.trace("request"), aco.span("database"):
            async for _ in rows_of(done):
                pass

    async def blocker(done):
        while not blocks.is_set() and not done.is_set():
            await asyncio.sleep(0.1)
        done.wait()

    async def main(done):
        await asyncio.gather(handle(done), blocker(done))

    loop = background(lambda done: runner(main(done)))
    row = first(session, "sleep", state="awaiting")
    assert row["functions"] == ["sleep", "query", "rows_of", handle.__qualname__]
    assert (row["step"], row["tid"]) == ("request", loop.native_id)
    assert row["span_id"] == row["step_id"] + 1
    assert not [row for row in samples(session(), role="loop") if "select" in row["functions"][0]]
    blocks.set()
    assert first(session, "Event.wait", role="loop")["functions"][2] == blocker.__qualname__


@pytest.mark.parametrize("is_async", [False, True])
def test_a_step_that_a_context_manager_opens_tells_what_its_block_awaits(
    session, background, is_async
):
    @contextlib.contextmanager
    def request():
        with aco.trace("request"):
            yield

    @contextlib.asynccontextmanager
    async def async_request():
        with aco.trace("request"):
            yield

    async def handle(done):
        async with contextlib.AsyncExitStack() as stack:
            if is_async:
                await stack.enter_async_context(async_request())
            else:
                stack.enter_context(request())
            await query(done)

    background(lambda done: asyncio.run(handle(done)))
    row = first(session, "sleep", state="awaiting", step="request")
    assert row["functions"] == ["sleep", "query", handle.__qualname__]


def test_a_step_that_waits_for_its_own_task_tells_what_that_awaits(session, background):
    async def handle(done):
        with aco.trace("request"):
            async with asyncio.TaskGroup() as group:
                group.create_task(query(done))

    background(lambda done: asyncio.run(handle(done)))
    row = first(session, "query", state="awaiting", step="request")
    assert row["functions"][:2] == ["sleep", "query"]
    assert row["functions"][-1] == handle.__qualname__


def test_a_generators_step_follows_it_to_any_thread_and_not_to_its_consumer(session, background):
    resumed = threading.Event()

    def stream():
        with aco.trace("stream"):
            done = yield
            done.wait()
            yield

    def consumer(done):
        next(generator)
        wait_for(lambda: resumed.is_set() or done.is_set())

    generator = stream()
    background(consumer)
    assert first(session, stream.__qualname__, state="awaiting")["frames"] == [
        (stream.__qualname__, __file__, generator.gi_frame.f_lineno)
    ]
    other = background(lambda done: contextvars.Context().run(generator.send, done))
    assert first(session, "Event.wait", step="stream")["tid"] == other.native_id
    assert not [row for row in samples(session(), role="step") if "wait_for" in row["functions"]]
    resumed.set()


def test_a_step_from_begin_has_the_stack_of_its_thread(session, background):
    def work(done):
        step = aco.begin("job")
        done.wait()
        step.end()

    background(work)
    first(session, work.__qualname__, step="job")


def test_the_rows_of_an_overdue_step_tile_it_at_the_default_rate():
    def fault():
        time.sleep(0.2)

    with aco.record(sample_hz=0) as recording:
        for index in range(40):
            with aco.trace("request"):
                time.sleep(0.002) if index != 30 else fault()
    step = recording.session.table("steps").sort_by("start_ns").to_pylist()[30]
    rows = samples(recording.session, step_id=step["step_id"])
    # The routine rate alone would give four.
    assert len(rows) > 8
    assert (rows[0]["start_ns"], rows[-1]["end_ns"]) == (step["start_ns"], step["end_ns"])
    assert all(one["end_ns"] == other["start_ns"] for one, other in itertools.pairwise(rows))
    in_fault = sum(row["ns"] for row in rows if row["functions"][0] == fault.__qualname__)
    assert in_fault == pytest.approx(step["end_ns"] - step["start_ns"], rel=0.2)


def test_what_a_step_ran_before_it_was_found_is_not_summed_under_its_later_code():
    with aco.record(stack_hz=0.01, sample_hz=0) as recording:
        for seconds in [0.002] * 5 + [0.3]:
            with aco.trace("request"):
                time.sleep(seconds)
    step = recording.session.table("steps").sort_by("start_ns").to_pylist()[-1]
    rows = samples(recording.session, step_id=step["step_id"])
    # A routine sample is unlikely at that rate, and no step is overdue before 33 ms.
    assert rows[0]["start_ns"] == step["start_ns"]
    assert 0 < sum(row["weight_ns"] for row in rows) <= sum(row["ns"] for row in rows) - 33e6


def test_code_at_the_address_of_freed_code_has_its_own_name(session):
    for index in range(100, 130):
        scope = {"time": time}
        exec(compile(f"def f{index}(): time.sleep(0.015)", f"file{index}", "exec"), scope)
        with aco.trace(str(index)):
            scope.pop(f"f{index}")()
    found = [row for row in samples(session(), role="step") if row["frames"][0][1] != __file__]
    assert len({row["step"] for row in found}) > 10
    assert all(row["frames"][0] == (f"f{row['step']}", f"file{row['step']}", 1) for row in found)


def test_a_rate_of_zero_takes_no_sample():
    with aco.record(stack_hz=0) as recording, aco.trace("request"):
        time.sleep(0.1)
    assert samples(recording.session) == []
    assert recording.session.summary().completeness.collectors["stacks"].state == "off"


@pytest.mark.full
def test_a_deep_stack_that_changes_while_it_is_read_never_seems_to_end_early():
    run_program("""
    def descend(depth):
        return descend(depth - 1) if depth else 0
    sys.setrecursionlimit(10_000)
    with aco.record(stack_hz=1000, sample_hz=0):
        with aco.trace():
            time.sleep(0.2)
        # On CPUs of their own, so that the sampler reads while the program runs.
        cpus = sorted(os.sched_getaffinity(0))
        for tid in map(int, os.listdir("/proc/self/task")):
            os.sched_setaffinity(tid, [cpus[0 if tid == os.getpid() else -1]])
        end = time.monotonic() + 15
        while time.monotonic() < end:
            with aco.trace():
                for depth in [50, 300, 5000] * 20:
                    descend(depth)
    """)
    stacks = only_session().table("stacks")["functions"].to_pylist()
    assert {stack[-1] for stack in stacks if "descend" in stack and len(stack) < 256} == {
        "<module>"
    }


@pytest.mark.full
def test_loops_that_are_faster_than_a_reading_give_no_call_that_they_do_not_make():
    program = Path(__file__).with_name("tight_loops.py")
    run([sys.executable, program, "6"])
    lines, rows = program.read_text().splitlines(), samples(only_session())
    calls = {
        (callee[0].rpartition(".")[2], lines[caller[2] - 1].partition("# ")[2])
        for row in rows
        for callee, caller in itertools.pairwise(row["frames"])
        if callee[1] == caller[1] == str(program)
    }
    assert {callee for callee, _ in calls} >= {"items", "first", "second"}
    assert [call for call in calls if call[0] != call[1]] == []


@pytest.mark.full
@pytest.mark.parametrize("count", [150_000, 40_000])
def test_short_sleeps_keep_their_share_on_a_cpu_that_the_sampler_shares(count):
    program = f"""
        import os
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        def work(): sum(range({count}))
        def rest(): time.sleep(0.001)
        spent = dict.fromkeys([work, rest], 0)
        with aco.record(stack_hz=60, sample_hz=0, probes=False):
            while sum(spent.values()) < 15:
                with aco.trace():
                    for part in spent:
                        began = time.monotonic()
                        part()
                        spent[part] += time.monotonic() - began
        print(spent[rest] / sum(spent.values()))
    """
    expected = float(run_program(program).stdout)
    top = {own.function: own.self_ns for own in only_session().summary().code.top}
    assert top["rest"] / sum(top.values()) == pytest.approx(expected, abs=0.1)
