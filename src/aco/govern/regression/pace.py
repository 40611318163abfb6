"""Judging a step by its host time, and also by its GPU time where that is the longer."""

from dataclasses import replace

import numpy as np

from aco.analyze.pace import gpu_sets_pace
from aco.govern.regression.breakdown.parts import OVERLAP, SMALL_PARTS, Breakdown, device_times
from aco.govern.regression.root_cause.explain import Context
from aco.govern.regression.runs import Run
from aco.govern.regression.side import OnDevice, StepRuns
from aco.govern.regression.step_verdict import Judge, judge_step
from aco.govern.regression.verdict import Sample, StepVerdict

_SEVERITIES = (None, "low", "medium", "high")
# A base with a single GPU figure borrows the new side's spread. That overstates the evidence: at
# three runs, by at most this factor in the t-test's level.
_FOR_A_BORROWED_SPREAD = 20


def judge_both_times(
    names: tuple[str, str],
    steps: tuple[StepRuns, StepRuns],
    context: Context,
    tolerance_pct: float,
    tests: int,
    judge: Judge | None,
) -> StepVerdict:
    """The verdict on the time that sets the pace, or on the host time if that regressed more."""
    compared = _with_kernel_sums(*steps)
    # `aco ab` passes its own judge, and its steps wait for the GPU, so host time is enough.
    if judge or not any(map(is_paced_by_gpu, compared or steps)):
        verdict = judge_step(names, steps, context, tolerance_pct, tests, judge)
    else:
        of_host = judge_step(names, steps, context, tolerance_pct, 2 * tests, None)
        base, new = map(_at_its_pace, compared or steps)
        looks = 2 * tests * (_FOR_A_BORROWED_SPREAD if compared else 1)
        verdict = judge_step(names, (base, new), context, tolerance_pct, looks, None)
        verdict = replace(
            verdict,
            clock="device",
            base=replace(of_host.base, runs_ns=verdict.base.runs_ns, idle_ns=None),
            new=replace(of_host.new, runs_ns=verdict.new.runs_ns, idle_ns=None),
        )
        # A base without GPU times took at least its host time, so only a slowdown is in doubt.
        if verdict.regression and base.device is None:
            verdict = inconclusive(verdict, "The base has no GPU time. Record it again.")
        # A new side that seems to use no GPU may only have stopped timing it.
        if not verdict.regression and new.device is None:
            verdict = inconclusive(
                verdict, "The new side has no GPU time, which sets the base's pace."
            )
        if _SEVERITIES.index(of_host.severity) > _SEVERITIES.index(verdict.severity):
            verdict = of_host
    for label, step in zip(("base", "new side"), steps, strict=True):
        if step.unknown_pace and not verdict.regression:
            verdict = inconclusive(verdict, f"On the {label}, {step.unknown_pace}.")
    base_sample, new_sample = map(_with_gpu_time, (verdict.base, verdict.new), steps)
    return replace(verdict, base=base_sample, new=new_sample)


def is_paced_by_gpu(step: StepRuns) -> bool:
    return step.device is not None and gpu_sets_pace(step.device.median_ns, step.median_ns)


def _at_its_pace(step: StepRuns) -> StepRuns:
    """The same steps with their GPU times in place of their host times, if those are longer."""
    if step.device is None or not is_paced_by_gpu(step):
        return step
    figures = {key: value for key, value in vars(step.device).items() if key != "source"}
    return replace(step, **figures, breakdown=_of_kernels(step.breakdown, step.device.median_ns))


def _of_kernels(breakdown: Breakdown | None, device_ns: float) -> Breakdown | None:
    """A breakdown of the GPU time alone. The host's work and losses do not lengthen such a step."""
    if breakdown is None or breakdown.basis != "kernels":
        return None
    parts = [part for part in breakdown.parts if part.kind == "kernel" or part.name == SMALL_PARTS]
    overlap_ns = round(device_ns) - sum(part.ns for part in parts)
    parts += [replace(part, ns=overlap_ns) for part in breakdown.parts if part.name == OVERLAP]
    return replace(breakdown, step_ns=device_ns, parts=parts, stalls=None, code=None)


def _with_kernel_sums(base: StepRuns, new: StepRuns) -> tuple[StepRuns, StepRuns] | None:
    """Give GPU times to a base that has only its typical step's kernels, as early baselines do.

    Their total is a sum, not a union, so the new side's sum is used too if it has one. Returns None
    if this does not apply.
    """
    base_ns, new_ns = (device_times(step.breakdown, step.median_ns)[0] for step in (base, new))
    if base.device or not base_ns or not (new.device and new.device.median_ns):
        return None
    typical_ns = float(np.median([run.median_ns for run in new.device.runs]))
    borrowed = [replace(run, process=None) for run in new.device.runs]
    base_device = _scaled(replace(new.device, runs=borrowed), base_ns / typical_ns)
    new_device = _scaled(new.device, (new_ns or typical_ns) / typical_ns)
    return replace(base, device=base_device), replace(new, device=new_device)


def _scaled(device: OnDevice, factor: float) -> OnDevice:
    def times(own: OnDevice | Run) -> dict[str, float]:
        return {key: value * factor for key, value in vars(own).items() if key.endswith("_ns")}

    runs = [replace(run, **times(run)) for run in device.runs]  # type: ignore[arg-type]
    return replace(device, **times(device), runs=runs)  # type: ignore[arg-type]


def inconclusive(verdict: StepVerdict, reason: str) -> StepVerdict:
    return replace(
        verdict,
        verdict="inconclusive",
        regression=False,
        severity=None,
        confidence=0.0,
        reason=reason,
    )


def _with_gpu_time(sample: Sample, step: StepRuns) -> Sample:
    if step.device is None:
        return sample
    return replace(
        sample,
        device_median_ns=step.device.median_ns,
        device_p99_ns=step.device.p99_ns,
        device_source=step.device.source,
    )
