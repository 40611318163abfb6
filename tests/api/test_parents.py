"""Who is whose parent, across threads, tasks and generators."""

import asyncio
import contextlib
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.programs import paths, rows

import aco


def leaf(name):
    with aco.span(name):
        pass


def test_threads_keep_their_own_steps(recording):
    barrier = threading.Barrier(4)

    def work(name):
        with aco.trace(name), aco.span("outer"):
            barrier.wait()
            leaf(name)
            barrier.wait()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, "abcd"))
    expected = [path for name in "abcd" for path in (f"{name}/outer", f"{name}/outer/{name}")]
    assert paths(recording.session) == expected


def test_a_pool_thread_inherits_the_span_in_which_its_context_was_copied(recording):
    with ThreadPoolExecutor(1) as pool, aco.trace("t"):
        with aco.span("submit"):
            context = contextvars.copy_context()
        with aco.span("wait"):
            pool.submit(context.run, leaf, "inherits").result()
            pool.submit(leaf, "does not").result()
    assert paths(recording.session) == ["-/does not", "t/submit", "t/submit/inherits", "t/wait"]


def test_interleaved_tasks_keep_their_own_steps(recording):
    async def part(name):
        with aco.span(name):
            await asyncio.sleep(0)
            await asyncio.to_thread(leaf, "thread")

    async def request(name):
        with aco.trace(name):
            await asyncio.sleep(0)
            with aco.span("fan"):
                await asyncio.gather(part("x"), part("y"))
            leaf("after")

    async def main():
        await asyncio.gather(*map(request, "abc"))

    asyncio.run(main())
    tails = ("after", "fan", "fan/x", "fan/x/thread", "fan/y", "fan/y/thread")
    assert paths(recording.session) == [f"{name}/{tail}" for name in "abc" for tail in tails]


def test_a_task_that_outlives_its_step_starts_steps_of_its_own(recording):
    async def worker(go):
        await go.wait()
        leaf("late")
        with aco.trace("batch"):
            leaf("forward")

    async def main():
        go = asyncio.Event()
        with aco.trace("first request"):
            task = asyncio.create_task(worker(go))
        go.set()
        await task

    asyncio.run(main())
    assert paths(recording.session) == ["batch/forward", "first request/late"]


def test_a_cancelled_task_fails_its_step(recording):
    async def request():
        with aco.trace():
            await asyncio.sleep(60)

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(request(), 0.01))
    assert [step["error"] for step in rows(recording.session, "steps")] == ["CancelledError"]


def stream(name):
    with aco.trace(name):
        for _ in range(2):
            with aco.span("decode"):
                leaf("before")
                yield
                leaf("after")


def expected_of_stream(name):
    return [f"{name}/decode{tail}" for tail in ("", "/after", "/before") for _ in range(2)]


def test_interleaved_generators_adopt_neither_each_other_nor_their_consumer(recording):
    first, second = stream("a"), stream("b")
    for _ in range(3):
        next(first, None)
        with aco.span("consumer"):
            next(first, None)
        next(second, None)
        leaf("consumer")
    expected = ["-/consumer"] * 6 + expected_of_stream("a") + expected_of_stream("b")
    assert paths(recording.session) == expected


def test_a_generator_keeps_its_step_when_other_threads_resume_it(recording):
    generator = stream("a")
    for _ in range(3):
        thread = threading.Thread(target=next, args=(generator, None))
        thread.start()
        thread.join()
    assert paths(recording.session) == expected_of_stream("a")


def test_an_async_generator_parents_what_it_awaits_but_not_its_consumer(recording):
    async def fetch():
        with aco.span("fetch"):
            await asyncio.sleep(0)
            leaf("parse")

    async def tokens():
        with aco.span("stream"):
            await fetch()
            yield
            await asyncio.create_task(fetch())

    async def main():
        with aco.trace("t"):
            async for _ in tokens():
                leaf("send")

    asyncio.run(main())
    inside = ["t/stream/fetch"] * 2 + ["t/stream/fetch/parse"] * 2
    assert paths(recording.session) == ["t/send", "t/stream", *inside]


@contextlib.contextmanager
def as_generator(name):
    with aco.span(name):
        yield


class AsClass:
    def __init__(self, name):
        self.scope = aco.span(name)

    def __enter__(self):
        self.scope.__enter__()

    def __exit__(self, *details):
        self.scope.__exit__(*details)


@pytest.mark.parametrize("wrapped", [as_generator, AsClass])
def test_a_context_manager_passes_its_span_to_the_block_that_uses_it(recording, wrapped):
    def generator():
        with wrapped("held"):
            yield
            leaf("resumed")

    with wrapped("plain"):
        leaf("child")
    for _ in generator():
        leaf("consumer")
    expected = ["-/consumer", "-/held", "-/held/resumed", "-/plain", "-/plain/child"]
    assert paths(recording.session) == expected


def test_an_async_context_manager_passes_its_step_to_the_block_that_uses_it(recording):
    @contextlib.asynccontextmanager
    async def request():
        with aco.trace("t"):
            yield

    async def main():
        async with request():
            leaf("child")
        leaf("after")

    asyncio.run(main())
    assert paths(recording.session) == ["-/after", "t/child"]


def test_the_short_cut_gives_way_whenever_a_scope_is_used_in_an_unusual_way(recording):
    shared = aco.span("shared")
    # The first round makes every name known, which is one condition of the short cut.
    for _ in range(3):
        with aco.trace("t"):
            with shared, shared:
                leaf("twice")
            with contextlib.suppress(KeyError), aco.span("fails"):
                raise KeyError
            with aco.span("copied"):
                context = contextvars.copy_context()
            context.run(leaf, "later")
            with aco.trace("nested"):
                leaf("inside")
            shared.__enter__()
            contextvars.Context().run(shared.__exit__, None, None, None)
            leaf("after")
    twice = ["shared", "shared/shared", "shared/shared/twice"]
    others = ["fails", "copied", "copied/later", "nested", "nested/inside", "shared", "after"]
    assert paths(recording.session) == sorted(f"t/{path}" for path in 3 * (twice + others))
    failed = [(row["name"], row["error"]) for row in rows(recording.session, "spans")]
    assert [own for own in failed if own[1]] == 3 * [("fails", "KeyError")]


def test_a_scope_that_is_never_left_stops_adopting_once_it_is_dropped(recording):
    aco.span("leaked").__enter__()
    leaf("after")
    assert paths(recording.session) == ["-/after"]


# Enough variables to give a context's trie several levels and both kinds of node.
OTHER_VARIABLES = [contextvars.ContextVar(str(number)) for number in range(200)]
ACTIONS = st.tuples(st.sampled_from(["enter", "enter", "exit", "copy", "set"]), st.integers(0, 199))


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([0, 3, 40, 200]), st.lists(ACTIONS, min_size=20, max_size=120))
def test_parents_are_those_that_a_plain_context_variable_gives(crowd, actions):
    current = contextvars.ContextVar("current", default=None)
    expected, contexts = {}, [(contextvars.Context(), [])]
    for variable in OTHER_VARIABLES[:crowd]:
        contexts[0][0].run(variable.set, 0)
    # The model has contexts of its own: setting a variable in the real ones would unshare them.
    models = [contextvars.Context()]

    def leave(index):
        context, stack = contexts[index]
        scope, token = stack.pop()
        context.run(scope.__exit__, None, None, None)
        models[index].run(current.reset, token)

    with aco.record(sample_hz=0) as recording:
        for number, (action, choice) in enumerate(actions):
            index = choice % len(contexts)
            context, stack = contexts[index]
            if action == "enter":
                name = str(number)
                expected[name] = models[index].run(current.get)
                scope = aco.span(name)
                context.run(scope.__enter__)
                stack.append((scope, models[index].run(current.set, name)))
            elif action == "exit" and stack:
                leave(index)
            elif action == "copy":
                contexts.append((context.copy(), []))
                models.append(models[index].copy())
            elif action == "set":
                context.run(OTHER_VARIABLES[choice].set, number)
        for index, (_, stack) in enumerate(contexts):
            while stack:
                leave(index)
    spans = rows(recording.session, "spans")
    names = {span["span_id"]: span["name"] for span in spans}
    assert {span["name"]: names.get(span["parent_id"]) for span in spans} == expected
