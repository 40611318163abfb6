"""What the rounds of gpu_overhead show, as a result that can be saved and as lines to read."""

from dataclasses import asdict

import numpy as np

from benchmarks.gpu_sides import (
    ABSENT,
    CLOSED,
    CONTROL,
    DEFAULT,
    EVERY_KERNEL,
    FEWEST_ROUNDS,
    GRAPHS_CLOSED,
    GRAPHS_OPEN,
    MODELS,
    OPEN,
    SIDES,
)
from benchmarks.harness import change_of, verdict

MOST_DEFAULT_PERCENT = 1
MOST_GPU_TIME_PERCENT = 5
# The only model that keeps its stream busy. The others leave gaps, which events include.
BUSY_MODEL = "resnet"


def _ratios(rounds, side, base):
    """`rounds` map sides to latencies."""
    return [float(each[side] / each[base]) for each in rounds if side in each and base in each]


def effect_of(rounds, side, base):
    """The change in latency, in percent. None if too few rounds have both sides."""
    ratios = _ratios(rounds, side, base)
    return change_of(ratios) if len(ratios) >= FEWEST_ROUNDS else None


def direction(effect, control):
    """Unresolved if the control may be as large as the effect, or the interval includes zero."""
    if effect is None or control is None:
        return "not measured"
    if abs(effect.value) <= control.reach() or effect.low <= 0 <= effect.high:
        return "unresolved"
    return "slower" if effect.value > 0 else "faster"


def default_target(rounds):
    effect, control = (effect_of(rounds, side, ABSENT) for side in (DEFAULT, CONTROL))
    if effect is None or control is None:
        return "not measured"
    return verdict(effect, at_most=MOST_DEFAULT_PERCENT, control=control)


def graph_records_verdict(directions):
    """From how they compare with aco's windows, for each model, both open and closed."""
    if "not measured" in directions:
        return "not measured"
    if "slower" in directions:
        return "not cheaper"
    return "cheaper" if "faster" in directions else "unresolved"


def judge(rounds, pairs, recorded, problems):
    """`rounds` are by model, and so are `pairs`, the rounds within the default's process.

    `recorded` has, by side, what each of its processes recorded.
    """
    models = {
        model: _judge_model(rounds[model], recorded, model) | {"paired": _judge_pairs(pairs[model])}
        for model in MODELS
    }
    gap = models[BUSY_MODEL]["gpu_time"]["difference_percent"]
    gpu_time = "not measured"
    if gap is not None:
        gpu_time = "met" if abs(gap) <= MOST_GPU_TIME_PERCENT else "MISSED"
    compared = [
        each["direction"] for model in models.values() for each in model["graph_records"].values()
    ]
    return {
        "models": models,
        "gpu_time_target": gpu_time,
        "graph_records": graph_records_verdict(compared),
        "records_lost": sum(each.get("dropped", 0) for own in recorded.values() for each in own),
        "problems": problems,
    }


def _compare(rounds, side, base=ABSENT):
    effect, control = effect_of(rounds, side, base), effect_of(rounds, CONTROL, ABSENT)
    figures = asdict(effect) | {"rounds": len(_ratios(rounds, side, base))} if effect else {}
    return figures | {"direction": direction(effect, control)}


def _judge_pairs(rounds):
    sides = {side: _compare(rounds, side) for side in (CONTROL, DEFAULT)}
    return {"sides": sides, "default_target": default_target(rounds)}


def _judge_model(rounds, recorded, model):
    def gpu_time_ns(side):
        return _median([each["gpu_time_ns"][model] for each in recorded.get(side, [])])

    events, traced = gpu_time_ns(DEFAULT), gpu_time_ns(EVERY_KERNEL)
    return {
        "absent_s": _median([each.get(ABSENT) for each in rounds]),
        "sides": {side: _compare(rounds, side) for side in SIDES if side != ABSENT},
        "default_target": default_target(rounds),
        "graph_records": {
            "open": _compare(rounds, GRAPHS_OPEN, OPEN),
            "closed": _compare(rounds, GRAPHS_CLOSED, CLOSED),
        },
        "gpu_time": {
            "events_ns": events,
            "traced_ns": traced,
            "difference_percent": 100 * (events / traced - 1) if events and traced else None,
        },
    }


def _median(values):
    known = [value for value in values if value is not None]
    return float(np.median(known)) if known else None


def lines(result):
    for name, model in result["models"].items():
        absent = f"{model['absent_s'] * 1e3:.3f} ms" if model["absent_s"] else "not measured"
        yield f"{name}: {absent} with aco absent"
        for side, effect in model["sides"].items():
            yield _effect_line(side, effect, with_direction=side != CONTROL)
        for state, effect in model["graph_records"].items():
            yield _effect_line(f"graph-level against windows, {state}", effect)
        yield f"  the default costs at most {MOST_DEFAULT_PERCENT}%: {model['default_target']}"
        for side, effect in model["paired"]["sides"].items():
            yield _effect_line(f"{side}, in one process", effect, with_direction=side != CONTROL)
        yield f"  the same target, in one process: {model['paired']['default_target']}"
        if (times := model["gpu_time"])["difference_percent"] is not None:
            yield (
                f"  GPU time: {times['events_ns'] / 1e6:.3f} ms from events, "
                f"{times['traced_ns'] / 1e6:.3f} ms traced ({times['difference_percent']:+.1f}%)"
            )
    yield (
        f"the default's GPU time is within {MOST_GPU_TIME_PERCENT}% of the traced figure "
        f"for {BUSY_MODEL}: {result['gpu_time_target']}"
    )
    yield f"graph-level records without launch callbacks: {result['graph_records']}"
    yield f"records lost: {result['records_lost']}"
    for side, problem in result["problems"].items():
        yield f"{side}: {problem}"


def _effect_line(label, effect, with_direction=True):
    if "value" not in effect:
        return f"  {label:<38}not measured"
    figures = "{value:+7.2f}% (95% from {low:+.2f} to {high:+.2f}, {rounds} rounds)"
    ending = f" {effect['direction']}" if with_direction else ""
    return f"  {label:<38}{figures.format(**effect)}{ending}"
