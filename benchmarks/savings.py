"""Sets the saving that aco estimates beside the one that a mend brings."""

import numpy as np

from benchmarks.harness import Estimate, median_of, note, target, verdict, with_interval


def judge(label, pattern, bottleneck, times, mend="fast"):
    """Print both savings, and return whether they are within 2x: "met", "MISSED" or "unresolved".

    `times` has each round's time for "slow", for the same "again", and for the mend.
    """
    saved, control = (
        median_of(100 * (1 - np.divide(times[side], times["slow"]))) for side in (mend, "again")
    )
    item = next((item for item in bottleneck.advice if item.pattern == pattern), None)
    said, outcome = "nothing", "MISSED"
    if item and item.saves_ns:
        percent = 100 * item.saves_ns / bottleneck.basis_ns
        said = f"{percent:.1f}%"
        ends = {verdict(saved, at_least=percent / 2), verdict(saved, at_most=2 * percent)}
        outcome = next(own for own in ("MISSED", "unresolved", "met") if own in ends)
        if saved.high < percent / 2:
            outcome = "MISSED"
        elif abs(saved.value) <= control.reach():
            outcome = "unresolved"
    measured = f"saved {with_interval(saved, '%', 1)}, A/A {with_interval(control, '%', 1)}"
    note(f"{label}: aco said {said}", f"{measured}: {outcome}")
    return outcome


def count_within(outcomes):
    met, possible = outcomes.count("met"), len(outcomes) - outcomes.count("MISSED")
    within = Estimate(met, met, possible)
    target("savings within 2x of what aco said", within, at_least=len(outcomes), digits=0)
