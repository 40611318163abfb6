"""Top functions, and the steps that never ended."""

import pytest
from support.sampled_stacks import AWAITS, BLOCKS, PREDICT, REDACT, Sampled
from support.scheduling import MS, OTHER, THIRD, sample, summary_of, timed

from aco.present.words.code import open_step


def in_ms(functions):
    return {
        own.function: (own.self_ns // MS, own.own_ns // MS, own.total_ns // MS) for own in functions
    }


def test_top_functions_divide_the_threads_time_in_steps():
    session = Sampled().usual_steps(count=5)
    step_id = session.step(100, 400)
    session.samples(100, 200, REDACT, step_id)
    session.samples(200, 220, [PREDICT[0], *PREDICT], step_id)
    session.samples(220, 400, AWAITS, step_id, "awaiting")
    session.samples(0, 400, BLOCKS, tid=OTHER, role="other")
    code = summary_of(**session.tables).code
    expected = {"sub": (100, 0, 100), "predict": (60, 60, 60), "redact": (0, 100, 100)}
    assert list(in_ms(code.top).items()) == list(expected.items())
    assert (code.sampled_ns, in_ms(code.awaited)["fetch"]) == (160 * MS, (0, 180, 180))


def test_without_steps_idle_threads_do_not_count():
    session = Sampled()
    session.samples(0, 100, PREDICT, role="other")
    session.samples(0, 900, BLOCKS, state="waiting", tid=OTHER, role="other")
    code = summary_of(**session.tables).code
    assert (in_ms(code.top), code.in_steps) == ({"predict": (100, 100, 100)}, False)


def test_a_sample_whose_stack_was_lost_is_left_out():
    session = Sampled().usual_steps(count=5)
    session.tables["stacks"] = []
    summary = summary_of(**session.tables)
    assert (summary.code, "code" in summary.completeness.missing) == (None, True)


@pytest.fixture
def hung():
    session = Sampled().usual_steps()
    stream = session.step(500, None, THIRD, request_id="stream")
    stuck = session.step(1000, None, request_id="7f3", tier="free")
    session.samples(1000, 1010, PREDICT, stuck)
    session.samples(8990, 9000, BLOCKS, stuck, "waiting")
    session.samples(8990, 9000, REDACT, tid=OTHER, role="other")
    session.tables["tokens"] = [timed(8900, 8900, THIRD, step_id=stream, count=1)]
    return summary_of(**session.tables, system_events=[sample(0, 9000)])


def test_a_stuck_step_has_its_age_attributes_and_latest_stack(hung):
    step = hung.steps.open[0]
    assert open_step(step) == (
        "request 7f3 has been open for 8.00 s (usual: 8.00 ms), waiting in `load`, store.py:44."
    )
    assert (step.stuck, step.attributes["tier"], len(step.stack)) == (True, "free", len(BLOCKS))
    assert [(own.tid, own.place.function) for own in hung.code.threads] == [(OTHER, "redact")]


def test_a_stream_that_still_yields_is_open_but_not_stuck(hung):
    step = hung.steps.open[1]
    assert (step.attributes, step.age_ns, step.stuck) == (
        {"request_id": "stream"},
        8500 * MS,
        False,
    )
