"""The GPU benchmark's verdicts, from latencies whose effects are known."""

import numpy as np
import pytest

from benchmarks.gpu_sides import MODELS, SIDES
from benchmarks.gpu_verdicts import judge, lines


def judged(percents, noise_percent=0.05, events_ns=None, rounds=40):
    """Each side is slower than the absent one by its percentage, which is otherwise 0."""
    random = np.random.default_rng(0)

    def one_round():
        return {
            side: 1 + (percents.get(side, 0) + random.normal(0, noise_percent)) / 100
            for side in SIDES
        }

    recorded = {
        side: [{"gpu_time_ns": dict.fromkeys(MODELS, time_ns), "dropped": 0}]
        for side, time_ns in (("default", events_ns), ("every kernel", 1000))
    }
    by_model = {model: [one_round() for _ in range(rounds)] for model in MODELS}
    return judge(by_model, by_model, recorded, {})


@pytest.mark.parametrize(
    ("percents", "noise_percent", "direction", "target"),
    [
        ({"default": 0.5}, 0.05, "slower", "met"),
        ({"default": 3}, 0.05, "slower", "MISSED"),
        ({"default": 0}, 0.05, "unresolved", "unresolved"),
        ({"default": -0.5}, 0.05, "faster", "unresolved"),
        ({"default": 0}, 12, "unresolved", "unresolved"),
        ({"default": 2, "A/A control": -2.9}, 0.05, "unresolved", "unresolved"),
        ({"default": 0.1, "A/A control": 2.9}, 0.05, "unresolved", "unresolved"),
    ],
)
def test_an_effect_counts_only_beyond_the_control(percents, noise_percent, direction, target):
    model = judged(percents, noise_percent)["models"]["resnet"]
    assert model["sides"]["default"]["value"] == pytest.approx(
        percents["default"], abs=noise_percent
    )
    assert (model["sides"]["default"]["direction"], model["default_target"]) == (direction, target)
    assert model["paired"]["default_target"] == target


def test_too_few_rounds_give_no_figure():
    result = judged({}, rounds=5)
    assert result["models"]["resnet"]["default_target"] == "not measured"
    assert not any("95%" in line for line in lines(result))


@pytest.mark.parametrize(
    ("events_ns", "expected"),
    [(1049, "met"), (1051, "MISSED"), (949, "MISSED"), (None, "not measured")],
)
def test_gpu_time_must_be_within_5_percent_of_the_traced_figure(events_ns, expected):
    assert judged({}, events_ns=events_ns)["gpu_time_target"] == expected


@pytest.mark.parametrize(
    ("when_open", "when_closed", "expected"),
    [(30, 20, "cheaper"), (90, 20, "unresolved"), (30, 25, "not cheaper")],
)
def test_graph_level_records_are_cheaper_only_if_nowhere_dearer(when_open, when_closed, expected):
    percents = {"windows open": 90, "windows closed": 20, "A/A control": 0.2}
    result = judged(percents | {"graph-level open": when_open, "graph-level closed": when_closed})
    assert result["graph_records"] == expected
    assert f"graph-level records without launch callbacks: {expected}" in lines(result)
