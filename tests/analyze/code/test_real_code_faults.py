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
