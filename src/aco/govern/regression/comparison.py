"""Comparing two sides, step name by step name, to reach one verdict."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import isfinite
from statistics import median

import numpy as np

from aco.errors import AcoError, closest, listed
from aco.govern.regression.change import WORST_FIRST, Outcome, run_weights
from aco.govern.regression.conditions import (
    COMMIT,
    MODEL_HASH,
    OPTIMISATION,
    PYTHON_STACKS,
    Difference,
    differences,
    mixed,
)
from aco.govern.regression.like_for_like import judge_like_for_like
from aco.govern.regression.pace import judge_both_times
from aco.govern.regression.root_cause.explain import Context
from aco.govern.regression.runs import WHOLE_TRACE
from aco.govern.regression.screening import MOST_LISTED, screen
from aco.govern.regression.side import Side, StepRuns
from aco.govern.regression.step_verdict import Judge
from aco.govern.regression.tolerance import TOLERANCE_PCT
from aco.govern.regression.verdict import SCHEMA_VERSION, StepVerdict, Verdict

_ODD_WEIGHT = 0.5
_UNLIKE_SHARE = 0.5


def compare_sides(
    base: Side,
    new: Side,
    tolerance_pct: float = TOLERANCE_PCT,
    judge: Judge | None = None,
    only: Sequence[str] = (),
) -> Verdict:
    """Judge each step name, and report the worst. `only` limits that to these new-side names."""
    if not (isfinite(tolerance_pct) and tolerance_pct > 0):
        raise AcoError(f"the tolerance is {tolerance_pct}", "Give a percentage above 0, such as 5.")
    pairs = _paired_names(base, new)
    warnings = [*_side_warnings(base, new, pairs, bool(only))]
    if unknown := [name for name in only if name not in pairs]:
        raise AcoError(
            f"no step named {unknown[0]!r} is on both sides", closest(unknown[0], [*pairs][:100])
        )
    pairs = {now: before for now, before in pairs.items() if now in only or not only}
    shared = differences(base.environment, new.environment)
    by_name, changed = {}, list(shared)
    names, unlisted = [*pairs.items()], dict[Outcome, int]()
    if len(pairs) > MOST_LISTED and judge is None:
        both = [(base.steps[before], new.steps[now]) for now, before in names]
        chosen, unlisted = screen(both, tolerance_pct)
        names = [names[place] for place in chosen]
    for now, before in names:
        steps = base.steps[before], new.steps[now]
        own = differences(steps[0].conditions, steps[1].conditions)
        changed += [difference for difference in own if difference not in changed]
        context = _context(steps, shared + own)
        by_name[now], notes = judge_like_for_like(
            steps,
            partial(
                judge_both_times,
                (before, now),
                context=context,
                tolerance_pct=tolerance_pct,
                tests=len(pairs),
                judge=judge,
            ),
        )
        warnings += [f"{now}: {note}" for note in notes]
        warnings += _step_warnings(by_name[now], steps, judge is None)
    if any(difference.kind == "hardware" for difference in shared):
        warnings.insert(
            0, "the sides ran on different hardware, so the change need not be the code's"
        )
    if any(side.environment.get(PYTHON_STACKS) == "on" for side in (base, new)):
        warnings.append(
            "tracing with Python stacks slows the host and inflates the idle gaps; "
            "trace both sides without (with_stack=False) to compare those"
        )
    worst = min(
        by_name.values(),
        key=lambda step: (WORST_FIRST.index(step.verdict), -step.delta_pct * step.regression),
    )
    judged = set(pairs.values())
    return Verdict(
        **vars(worst),
        schema_version=SCHEMA_VERSION,
        by_name=by_name,
        unjudged=[] if only else [name for name in base.steps if name not in judged],
        unlisted=unlisted,
        differences=sorted(changed, key=lambda item: item.kind),
        warnings=list(dict.fromkeys(warnings)),
        base_sessions=base.sessions,
        new_sessions=new.sessions,
    )


def _paired_names(base: Side, new: Side) -> dict[str, str]:
    """For each step name of the new side, the base's name to compare it with."""
    if pairs := {name: name for name in new.steps if name in base.steps}:
        return pairs
    if len(base.steps) == len(new.steps) == 1:
        return dict(zip(new.steps, base.steps, strict=True))
    # A case of `aco run` starts with its model's file name, which may differ between the sides.
    before, now = ({name.partition(" ")[2]: name for name in side.steps} for side in (base, new))
    if before.keys() == now.keys() and len(base.steps) == len(new.steps) == len(now):
        return {name: before[case] for case, name in now.items()}
    raise AcoError(
        f"the sides have no step name in common: the base has {listed(base.steps)}, "
        f"and the new side {listed(new.steps)}",
        "Compare sessions of the same program, or give the steps or models the same names.",
    )


def _context(steps: tuple[StepRuns, StepRuns], changed: list[Difference]) -> Context:
    changes = {item.key: f"{item.base or 'none'} -> {item.new or 'none'}" for item in changed}
    hashes = [step.conditions.get(MODEL_HASH) for step in steps]
    return Context(
        inputs={
            key.removeprefix("inputs."): change
            for key, change in changes.items()
            if key.startswith("inputs.") and all(key in step.conditions for step in steps)
        },
        same_model=hashes[0] is not None and hashes[0] == hashes[1],
        same_hardware=not any(item.kind == "hardware" for item in changed),
        same_software=all(
            item.kind in ("inputs", "model") or item.key in (COMMIT, OPTIMISATION)
            for item in changed
        ),
        optimisation=changes.get(OPTIMISATION),
    )


def _side_warnings(base: Side, new: Side, pairs: dict[str, str], is_chosen: bool) -> Iterator[str]:
    for label, side, used in (("base", base, {*pairs.values()}), ("new side", new, {*pairs})):
        unlike = mixed(side.environment, *(step.conditions for step in side.steps.values()))
        yield from (f"{label}: {warning}" for warning in side.warnings + unlike)
        if not is_chosen and (alone := listed(name for name in side.steps if name not in used)):
            yield f"only the {label} has {alone}, which was not judged"
    for now, before in pairs.items():
        if now != before:
            yield f"{now} is compared with {before}"
        if WHOLE_TRACE in (now, before):
            yield "a trace that marks no steps counts as one step, so both must cover the same work"


def _source_of(step: StepRuns) -> str | None:
    """Where a side's GPU time comes from: kernels or timing events."""
    if step.device:
        return step.device.source
    return "kernels" if step.breakdown and step.breakdown.basis == "kernels" else None


def _step_warnings(
    verdict: StepVerdict, steps: tuple[StepRuns, StepRuns], is_weighed: bool
) -> Iterator[str]:
    name, values = verdict.name, (verdict.base.runs_ns, verdict.new.runs_ns)
    for label, step, own, weights in zip(
        ("base", "new side"), steps, values, run_weights(values), strict=True
    ):
        if failed := sum(run.failed for run in step.runs):
            yield f"{name}: {failed:,} steps of the {label} failed"
        if len(own) < len(step.runs) and verdict.clock == "host":
            yield f"{name}: the {label}'s recordings of one process count as one run"
        for number in np.flatnonzero((weights < _ODD_WEIGHT) & is_weighed):
            away = own[number] / median(own) - 1
            odd = f"run {number + 1} of the {label}"
            yield f"{name}: {odd} is {away:+.0%} from the rest, and counts less"
    if verdict.clock == "device" and len({_source_of(step) for step in steps} - {None}) > 1:
        yield (
            f"{name}: one side's GPU time is from kernels and the other's from events, which also "
            "count the gaps between kernels"
        )
    if not _context(steps, []).same_model and all(
        step.breakdown and step.breakdown.basis == "nodes" for step in steps
    ):
        before, now = (
            {
                name
                for part in step.breakdown.parts
                if part.kind == "node"
                for name in part.nodes or [part.name]
            }
            for step in steps
            if step.breakdown
        )
        if len(before & now) < _UNLIKE_SHARE * min(len(before), len(now)):
            shared = len(before & now)
            yield f"{name}: the models seem unrelated, with only {shared} node names in common"
