"""A step that its host held up names no code, wherever a sample happened to find it."""

import pytest
from support.sampled_stacks import PREDICT, REDACT, Sampled
from support.scheduling import MS, ORIGIN, PID, sample, summary_of, timed, totals

from aco.present.words.time_lost import slow_step


def slowest(session):
    return summary_of(**session.tables).forensics.slowest_steps[0]


def seen_once(state, cpu_ms):
    """A step of 100 ms, with one sample at its end."""
    session = Sampled().usual_steps()
    session.samples(
        1098,
        1100,
        REDACT,
        session.step(1000, 1100),
        state,
        start_ns=ORIGIN + 1000 * MS,
        unhindered_ns=None,
        cpu_ns=cpu_ms * MS,
    )
    return session


@pytest.mark.parametrize("state", ["running", "waiting"])
def test_a_stop_of_the_whole_process_is_named_in_place_of_code(state):
    session = seen_once(state, cpu_ms=8)
    session.tables["thread_events"] = [totals(0, 1000, cpu_ms=320), totals(1000, 1100, cpu_ms=8)]
    stop = timed(1010, 1098)
    session.tables["stops"] = [{"pid": PID} | {key: stop[key] for key in ("start_ns", "end_ns")}]
    step = slowest(session)
    assert (step.cause, step.code, step.stopped_ns) == ("blocked", [], 88 * MS)
    assert slow_step(step).endswith(
        "Extra time: at least 88.0 ms with the whole process stopped "
        "(as by a signal, a debugger or the hypervisor)."
    )


@pytest.mark.parametrize(
    ("cpu_ms", "host", "cause"),
    [
        (8, {"throttled_ms": 92, "throttled_periods": 1}, "cpu_throttling"),
        (8, {"host_cpu_pressure_ms": 92}, "cpu_contention"),
        (8, {"host_cpu_pressure_ms": 0}, "unexplained"),
        (100, {"host_cpu_pressure_ms": 92}, "host_compute"),
    ],
)
def test_a_thread_that_ended_before_its_totals_were_read_goes_by_its_cpu_clock(cpu_ms, host, cause):
    session = seen_once("running", cpu_ms)
    session.tables["thread_events"] = [totals(0, 1000, cpu_ms=320)]
    session.tables["system_events"] = [sample(1000, 1100, **host)]
    step = slowest(session)
    assert (step.cause, step.code) == (cause, [])
    assert step.extra_ns[cause] == 92 * MS
    assert [loss.estimated for loss in step.time_lost] == [True] * cause.startswith("cpu_")


@pytest.mark.parametrize(
    ("stack", "state", "usual_ms", "named"),
    [
        (PREDICT, "waiting", 0, []),
        (PREDICT, "waiting", 90, ["predict"]),
        (REDACT, "running", 0, ["redact"]),
    ],
)
def test_a_late_wake_during_a_burst_of_steal_is_not_the_code_s(stack, state, usual_ms, named):
    session = Sampled().usual_steps()
    session.samples(1000, 1100, stack, session.step(1000, 1100), state)
    session.tables["system_events"] = [
        sample(start, start + 100, host_steal_ms=90 if start == 1000 else usual_ms)
        for start in range(0, 1200, 100)
    ]
    assert [place.function for place in slowest(session).code] == named
