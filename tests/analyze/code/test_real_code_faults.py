"""Faults in the code of a real service that has no spans, judged by its own clock."""

import pytest
from support.faults.code_trials import CULPRITS, STYLES, faulty_service

QUICK = ("asyncio", "blocking call")
CASES = [(style, fault) for style in STYLES for fault in CULPRITS]


@pytest.fixture(scope="module")
def trial():
    with faulty_service() as run:
        yield run


@pytest.mark.parametrize(
    ("style", "fault"),
    [pytest.param(*case, marks=[] if case == QUICK else [pytest.mark.full]) for case in CASES],
)
def test_the_function_is_named_with_its_time(trial, style, fault):
    # On a busy host a stall elsewhere can outlast the fault, and then be the slowest step.
    outcomes = (trial(style, fault, seconds) for seconds in (0.2, 0.4, 0.8))
    assert any(own.is_right and abs(own.error) <= 0.2 for own in outcomes)


@pytest.mark.parametrize("style", STYLES)
def test_a_service_that_is_stopped_from_outside_is_not_blamed(trial, style):
    outcome = trial(style, None, 0, stop_seconds=0.3)
    assert outcome.is_right, outcome.said
    # A look comes every 33 ms, so that much of a stop may go unseen.
    assert any(0.25e9 < step.stopped_ns < 0.35e9 for step in outcome.slow_steps)
