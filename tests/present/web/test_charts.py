"""Charts, read back as XML."""

from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from support.browsing import HOSTILE, SHOWN

from aco.analyze.telemetry import sampled_gpus
from aco.arrays.histogram import histogram_of
from aco.present.web.charts import Axis, Chart, Curve, Guide, as_file
from aco.present.web.plots import gpu_plots, latency_over_time, rollup_plots
from aco.store.conform import conform


def elements(chart, tag):
    return ElementTree.fromstring(as_file(chart)).findall(f".//{{*}}{tag}")


@pytest.mark.parametrize(("log", "value", "label"), [(False, 40, "40"), (True, 100, "100")])
def test_a_dot_lies_level_with_the_tick_of_its_value(log, value, label):
    dots = Curve(HOSTILE, [0.1, 0.2, 0.3], [2, value, 2 * value], "dots", notes=[HOSTILE] * 3)
    chart = Chart(HOSTILE, Axis(HOSTILE), Axis("ms", log=log), [dots], [Guide(HOSTILE, y=value)])
    [tick] = [text for text in elements(chart, "text") if text.text == label]
    dot = [circle for circle in elements(chart, "circle") if len(circle)][1]
    assert (dot.get("cy"), dot.get("cx"), dot[0].text) == (tick.get("y"), "50.00%", SHOWN)
    assert elements(chart, "line")[-1].get("y1") == tick.get("y")


@pytest.mark.parametrize("values", [[], [0], [5, 5], [np.nan, np.inf], [1e18, 1e18 + 200]])
@pytest.mark.parametrize("y", [Axis(""), Axis("", low=0), Axis("", log=True)])
def test_flat_empty_and_unknown_values_still_make_a_chart(values, y):
    chart = Chart("title", Axis(""), y, [Curve("", range(len(values)), values)])
    assert "nan" not in as_file(chart)


@pytest.mark.parametrize(("count", "dots"), [(5000, [5000]), (5001, [750, 750])])
def test_thinning_starts_past_a_default_run_and_keeps_the_slowest_step(count, dots):
    starts = np.arange(count) * 1000
    ends = starts + np.where(np.arange(count) == 1234, 900, 500)
    chart = latency_over_time(starts, ends - starts, 0)
    assert [path.get("d").count("M") for path in elements(chart, "path")] == dots
    assert max(chart.curves[-1].y) == 900


def test_roll_ups_give_the_percentiles_of_their_steps_over_all_processes():
    rng = np.random.default_rng(0)
    steps = {
        (second, pid): rng.integers(1, 9, 500) * second * pid * 10**6
        for second in (1, 2)
        for pid in (1, 2)
    }
    rows = [
        {"end_ns": second * 10**9} | vars(histogram_of(own)) for (second, _), own in steps.items()
    ]
    over_time, spread = rollup_plots(conform("rollups", pa.Table.from_pylist(rows)), 0)
    for curve, percent in zip(over_time.curves, (50, 99), strict=True):
        pooled = [np.append(steps[second, 1], steps[second, 2]) / 1e6 for second in (1, 2)]
        assert curve.y == pytest.approx(np.percentile(pooled, percent, axis=1), rel=0.01)
    assert spread.curves[0].y.sum() == 2000


def test_gpu_plots_stay_small_break_at_a_gap_and_need_times():
    def drawn(times):
        power = np.random.default_rng(0).uniform(100, 700, len(times))
        samples = conform("gpu_events", pa.table({"start_ns": times, "power_w": power}))
        return gpu_plots(sampled_gpus(samples, conform("devices", pa.table({}))), 0)

    times = np.arange(200_000) * 10**7
    [whole], [broken] = drawn(times), drawn(times[abs(times - 1e12) > 1e11])
    assert len(as_file(whole)) < 10_000
    assert [elements(chart, "path")[0].get("d").count("M") for chart in (whole, broken)] == [1, 2]
    assert drawn(pa.nulls(5, pa.int64())) == []
