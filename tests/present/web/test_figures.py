"""The report's figures: peaks are kept, rows add up, and times have one basis."""

import gzip
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import corpus, models, scheduling
from support.browsing import PHONE, chosen_slice, column, values
from support.programs import aco_json
from support.timelines import kernel, row, session_of

import aco
from aco.api.session import bundle_of
from aco.jobs.report import write_report
from aco.present.web import drill_down, plots
from aco.store.metadata import Collector, update_metadata

MS = 10**6
# For each row of the tree that has rows inside it: its time, and the sum of theirs.
SUMS = """() => [...document.querySelectorAll(".tree details")].map(branch => {
    const time = row => Number(row.querySelector("[data-value]").dataset.value);
    const [own, ...inner] = [...branch.children].map(time);
    return [own, inner.reduce((a, b) => a + b)];
})"""


def imported(name):
    return write_report(aco.open(aco_json("import", corpus.path(name))["path"]))


def assert_rows_add_up(page):
    totals, sums = np.array(page.evaluate(SUMS)).T
    assert sums == pytest.approx(totals, abs=50)


def test_a_chart_of_many_samples_keeps_a_single_sample_s_peak():
    ends = np.arange(1, 5001) * 100 * MS
    rss = np.where(ends == 777 * 100 * MS, 900, 100) * 10**6
    session = session_of(
        system_events=pa.table({"start_ns": ends - 100 * MS, "end_ns": ends, "rss_bytes": rss})
    )
    [memory] = plots.system_plots(bundle_of(session).table("system_events"), 0)
    [curve] = memory.curves
    assert (max(curve.highs), min(curve.lows), max(curve.y) < 200) == pytest.approx(
        (900, 100, True)
    )


@pytest.mark.full
def test_the_power_chart_reaches_the_log_s_peak(visitor):
    name = "telemetry/nvidia-smi/log_noheader.csv"
    peak_w = max(map(float, re.findall(r"([\d.]+) W", Path(corpus.path(name)).read_text())))
    chart = visitor.open_report(imported(name)).locator("figure", has_text="Power")
    top = "mark => mark.getBBox().y / 2000"
    tick = chart.locator("text", has_text=re.compile("^60$")).get_attribute("y")
    drawn_w = 60 * (1 - chart.locator(".range").evaluate(top)) / (1 - float(tick[:-1]) / 100)
    assert drawn_w == pytest.approx(peak_w, abs=0.1)


@pytest.mark.full
def test_the_tree_has_every_kernel_of_a_replayed_graph_and_its_filter_finds_each(visitor):
    name = "kineto/amd_vllm_decode_hipgraph.json.gz"
    events = json.loads(gzip.decompress(Path(corpus.path(name)).read_bytes()))["traceEvents"]
    calls = Counter(event["name"] for event in events if event.get("cat") == "kernel")
    page = visitor.open_report(imported(name))
    assert_rows_add_up(page)
    counts = page.locator(".tree [data-kernels] > :nth-child(3)").all_text_contents()
    assert sum(map(int, counts)) == calls.total()
    assert "runtime call" in page.locator(".tree summary", has_text="hipGraphLaunch").text_content()
    shown = page.locator(".tree [data-kernels]:visible .name")
    for full_name in calls:
        page.locator("#layers input").first.fill(full_name)
        assert shown.count(), full_name
    labels = set(page.locator(".tree [data-kernels] .name").all_text_contents())
    assert len(labels) == len(calls)
    assert len(set(rows := page.locator("#kernels td.name").all_text_contents())) == len(rows)

    page.locator("#timeline input").fill("Cijk_Alik_Bljk")
    page.keyboard.press("Enter")
    assert "Cijk_Alik_Bljk" in chosen_slice(page)


@pytest.mark.full
def test_rows_that_do_not_fit_the_tree_are_summed_and_can_still_be_found(visitor, monkeypatch):
    monkeypatch.setattr(drill_down, "_MOST_ROWS", 8)
    spans = [row("model", 0, 99, span_id=1), row("head", 1, 50, span_id=2, parent_id=1)]
    kernels = [kernel(f"k{n}x", 100 * n, 101 * n, span_id=1 + n % 2) for n in range(1, 30)]
    page = visitor.open_report(write_report(session_of(spans=spans, kernels=kernels)))
    assert_rows_add_up(page)
    shown, box = page.locator(".tree .name:visible"), page.locator("#layers input")
    page.locator(".tree summary", has_text="head").click()
    before = shown.all_inner_texts()
    box.fill("k1x")
    assert shown.all_inner_texts()[-1].endswith("smaller rows")
    box.fill("absent")
    assert shown.count() == 0
    box.fill("")
    assert set(shown.all_inner_texts()) >= set(before) > {"model", "head"}


@pytest.mark.full
def test_every_section_gives_the_time_of_one_step_on_one_device(visitor):
    """Two ranks run five steps of 10 ms. In each, one rank is busy for 4 ms and the other for 8."""
    steps, spans, kernels = [], [], []
    for number in range(10):
        rank, start = number % 2, number // 2 * 10 * MS
        own = {"rank": rank, "step_id": number}
        steps.append(row("step", start, start + 10 * MS, **own))
        spans.append(row("block", start, start + MS, span_id=100 + number, **own))
        own |= {"span_id": 100 + number, "launch_ns": start, "device": rank}
        kernels.append(kernel("sgemm", start + (6 - 4 * rank) * MS, start + 10 * MS, **own))
    path = session_of(steps=steps, spans=spans, kernels=kernels).path
    update_metadata(path, collectors={"kernels": Collector("on")})
    page = visitor.open_report(write_report(aco.open(path)))
    places = ["#stack tr:first-child td:nth-child(3)", "#families td:nth-child(2)"]
    places += [".tree > details > summary [data-value]", "#kernels td:nth-child(6)"]
    assert [values(page, place) for place in places] == [[6 * MS]] * 4
    assert "6.00 ms\na step and device" in page.locator("#summary").inner_text()
    for section in ("#time", "#layers", "#kernels"):
        assert (
            "one step on one device: the mean of 5 traced steps on each of 2 devices"
            in page.locator(section).inner_text()
        )


@pytest.mark.full
def test_a_run_s_layers_fit_its_step_and_every_node_is_accounted_for(visitor):
    summary = aco_json("run", models.residual(Path("m.onnx")), "--runs=6", "--iterations=20")
    page = visitor.open_report(summary["report"])
    [graph] = summary["attribution"]["graphs"]
    each_ns = graph["total_ns"] / graph["inferences"]
    assert graph["inferences"] > 1
    assert sum(
        values(page, ".tree > * > summary [data-value], .tree > div > [data-value]")
    ) == pytest.approx(each_ns, abs=9)
    assert sum(values(page, "#kernels td:nth-child(6)")) == pytest.approx(each_ns)
    whole, *parts = re.findall(r"(?:has|:|;) (\d+)", page.locator(".node-counts").inner_text())
    assert int(whole) == sum(map(int, parts)) == len(graph["nodes"])
    fused = [node for node in graph["fused_nodes"] if len(node["nodes"]) > 1 and not node["added"]]
    assert page.locator("#fused-0 .badge", has_text="fused from").count() == len(fused) > 0
    assert f"fused into {len(fused)}" in page.locator(".node-counts").inner_text()
    page.get_by_role("button", name="One step").click()
    assert "steps · thread" in chosen_slice(page)
    for width in (320, 760):
        visitor.open_report(summary["report"], viewport={"width": width, "height": 700})


@pytest.mark.full
def test_the_cause_of_a_slow_step_is_not_called_too_small_to_matter(visitor):
    steps = scheduling.steps(*((n, n + 1) for n in range(2000)), (2000, 2044))
    pause = scheduling.timed(2000.5, 2043.5, generation=2)
    page = visitor.open_report(write_report(session_of(steps=steps, gc_pauses=[pause])), **PHONE)
    assert "garbage collection" in column(page, "#slowest-steps", 4)[0]
    text = page.locator("#time-lost").inner_text()
    assert ("Too small to matter" in text, "a cause of the slowest steps: gc" in text) == (
        False,
        True,
    )


@pytest.mark.full
def test_counters_give_a_table_and_measured_points_on_the_roofline(visitor):
    summary = aco_json("import", corpus.path("../cases/recorded/pmc_perf.csv"))
    kernels = summary["kernel_counters"]["kernels"]
    page = visitor.open_report(write_report(aco.open(summary["path"])), **PHONE)
    assert column(page, "#counters", 1) == [own["label"] for own in kernels][:12]
    notes = page.locator("#roofline circle title").all_text_contents()
    assert [own.partition(", measured")[0] for own in notes] == [
        own["label"] for own in kernels if own["flops"]
    ]
    assert notes


@pytest.mark.full
def test_a_sweep_s_cases_are_kept_apart_and_its_best_batch_size_leads(visitor):
    model = models.diamond(Path("m.onnx"), shape=("batch", 64))
    summary = aco_json("run", model, "--sweep=x=1x64,32x64", "--runs=1", "--iterations=20")
    page = visitor.open_report(summary["report"], **PHONE)
    [best] = summary["sweep"]["best"]
    assert f": {best['batch_size']}, at " in page.locator(".verdict").first.inner_text()
    assert (page.locator(".case").count(), page.locator("#kernels, #roofline").count()) == (2, 0)
    graphs = {own["name"]: own for own in summary["attribution"]["graphs"]}
    each_ns = sorted(own["total_ns"] / own["inferences"] for own in graphs.values())
    assert sorted(values(page, ".tree > details > summary [data-value]")) == pytest.approx(
        each_ns, abs=1
    )
