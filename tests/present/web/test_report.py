"""The report in a real browser, and the summary in a terminal."""

import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pyarrow as pa
import pytest
from support import corpus, models, scheduling
from support.browsing import HOSTILE, PHONE, SHOWN, column, shown_ns
from support.programs import ACO, aco_error, aco_json, run
from support.standins import sampling, sysfs
from support.timelines import kernel, row, session_of

import aco
from aco.jobs.report import write_report
from aco.present.words import units
from aco.store.files import write_text
from aco.store.lab_result import Knob, LabResult, Noise, Repeat, RepeatDifference
from aco.store.metadata import Incident, update_metadata
from aco.store.schema import NODE_SOURCE

MS = 10**6


def sections(page):
    return page.locator("section").evaluate_all("all => all.map(section => section.id)")


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    trace = "kineto/mi300x_bert.json.gz"
    summary = aco_json("import", corpus.path(trace), "--out", tmp_path_factory.mktemp("bert"))
    return summary, write_report(aco.open(summary["path"])), corpus.expected(trace)


def test_the_first_screen_has_the_bottleneck_and_what_to_try(visitor, bert):
    summary, report, expected = bert
    page = visitor.open_report(report)
    assert page.locator(".lead .badge").inner_text() == "Bottleneck: launch-bound"
    assert "MI300X" in page.locator("#origin").inner_text()
    tries = page.locator(".tries li")
    advice = summary["bottleneck"]["advice"]
    assert tries.count() == len(advice[:3])
    assert advice[0]["action"].replace("`", "") in tries.first.inner_text()
    assert tries.last.evaluate("item => item.getBoundingClientRect().bottom <= innerHeight")
    assert units.duration(expected["kernel_sum_ns"]) in page.locator("#summary").inner_text()
    assert not {"latency", "time-lost", "telemetry", "lab", "diff"} & set(sections(page))
    links = page.locator(".contents a").evaluate_all("all => all.map(a => a.hash.slice(1))")
    assert links == sections(page)


def test_the_layers_of_the_stack_add_up_to_the_window(visitor, bert):
    summary, report, expected = bert
    page = visitor.open_report(report, **PHONE)
    values = "cells => cells.map(cell => Number(cell.dataset.value))"
    layers = page.locator("#stack td:nth-child(3)").evaluate_all(values)
    assert (layers[0], sum(layers)) == (expected["busy_ns"], expected["span_ns"])
    libraries = page.locator("#libraries td:nth-child(2)").evaluate_all(values)
    assert sum(libraries) == expected["kernel_sum_ns"]
    for section, key in (("#copies", "copies"), ("#runtime-calls", "runtime_calls")):
        assert column(page, section, 1)[0] == summary[key]["top"][0]["name"]


def test_the_drill_down_opens_from_a_layer_to_its_kernels(visitor, bert):
    page = visitor.open_report(bert[1])
    shown = page.locator(".tree .name:visible")
    assert shown.first.inner_text() == "BertLMHeadModel_0"
    before = shown.count()
    page.locator(".tree summary", has_text="BertEmbeddings_0").press("Enter")
    assert shown.count() > before
    page.locator("#layers input").first.fill("attn_fwd")
    path = shown.all_inner_texts()[:8]
    assert path[:3] == ["BertLMHeadModel_0", "BertModel_0", "BertEncoder_0"]
    assert path[-2:] == ["aten::_flash_attention_forward", "attn_fwd"]


def test_the_roofline_has_a_dot_for_each_operator_that_computes_and_none_above_it(visitor, bert):
    summary, report, _ = bert
    page = visitor.open_report(report)
    times = [own["total_ns"] for own in summary["roofline"]["operators"] if own["flops"]]
    assert "(datasheet)" in page.locator("#roofline p").first.inner_text()
    assert (
        page.locator("#roofline circle").count() == sum(ns >= sum(times) / 1000 for ns in times) > 1
    )
    tops = "marks => marks.map(mark => mark.getBoundingClientRect().top)"
    roofs, dots = (
        page.locator(f"#roofline {tag}").evaluate_all(tops) for tag in ("path", "circle")
    )
    assert min(roofs) < min(dots)
    assert (report.parent / "plots/roofline.svg").exists()


def timed_runs(slow_ns, name="slowed"):
    """Five runs whose steps hold two spans, one of which takes `slow_ns`."""
    steps, spans = [], []
    for number in range(50):
        start, own = number * 20 * MS, {"run": number // 10, "phase": "timed", "step_id": number}
        middle = start + 4 * MS + 1000 * own["run"]
        steps.append(row("request", start, middle + slow_ns, **own))
        spans.append(row("steady", start, middle, span_id=2 * number, **own))
        spans.append(row(name, middle, middle + slow_ns, span_id=2 * number + 1, **own))
    path = session_of(steps=steps, spans=spans).path
    update_metadata(path, id=path.name, kind="run")
    return path


def test_a_diff_puts_its_verdict_first_and_names_the_cause(visitor):
    base, new = timed_runs(4 * MS, HOSTILE), timed_runs(6 * MS, HOSTILE)
    page = visitor.open_report(aco_json("diff", base, new, status=1)["report"], **PHONE)
    assert page.locator(".lead .badge").first.inner_text() == "Regression, high severity"
    assert page.locator(".verdict").first.inner_text() == "25.0% slower than the baseline"
    assert SHOWN in column(page, "#causes", 1)[0]
    assert column(page, "#causes", 4)[0] == "+2.00 ms"
    assert page.locator("#diff circle").count() == 10


@pytest.mark.parametrize(
    ("text", "why"),
    [("{", "is damaged"), ("[]", "is damaged"), ('{"schema_version": 9}', "format version 9")],
)
def test_a_verdict_that_cannot_be_read_is_named_and_the_rest_is_shown(text, why):
    session = session_of(spans=[row("work", 0, 5)])
    write_text(session.path / "regress/verdict.json", text)
    html = write_report(session).read_text()
    assert ("No diff is shown" in html, why in html, 'id="spans"' in html) == (True, True, True)


def test_a_node_that_fell_back_to_the_cpu_is_shown_with_its_cost(visitor):
    def node(name, start, provider):
        ran = {"op_type": "Op", "provider": f"{provider}ExecutionProvider", "source": NODE_SOURCE}
        return row(name, start * MS, (start + 2) * MS, step_id=1, **ran)

    nodes = [node("first", 0, "ROCM"), node(HOSTILE, 2, "CPU"), node("last", 4, "ROCM")]
    operators = [own | {"operator_id": number} for number, own in enumerate(nodes)]
    step = row("model", 0, 6 * MS, step_id=1)
    session = session_of(steps=[step], kernels=operators, operators=operators)
    page = visitor.open_report(write_report(session))
    providers = [
        name.removesuffix("ExecutionProvider") for name in column(page, "#partitions-0", 2)
    ]
    assert providers == ["ROCM", "CPU", "ROCM"]
    assert page.locator("#fallbacks-0 td").all_inner_texts() == [SHOWN, "Op", "1", "2.00 ms"]


def test_tables_sort_by_value_and_filter_from_the_keyboard(visitor):
    lengths = {f"k{n}": 7**n for n in range(1, 12)} | {f"other{n}": n for n in range(1, 7)}
    session = session_of(spans=[row(name, 0, length) for name, length in lengths.items()])
    page = visitor.open_report(write_report(session))
    by_time = sorted(lengths, key=lengths.get)
    assert column(page, "#spans", 1) == by_time[::-1][:12]
    page.get_by_role("button", name="Show all 17").press("Enter")
    heading = page.locator("#spans").get_by_role("button", name="total")
    heading.press("Enter")
    heading.press("Space")
    assert column(page, "#spans", 1) == by_time
    assert page.locator("#spans th[aria-sort=ascending]").inner_text() == "total"
    page.locator("#spans input").fill("K1")
    assert column(page, "#spans", 1) == ["k1", "k10", "k11"]


def test_the_theme_follows_the_system_until_it_is_chosen(visitor, bert):
    background = "getComputedStyle(document.body).backgroundColor"
    canvas = """() => {
        const copy = new OffscreenCanvas(2, 2).getContext("2d");
        copy.drawImage(document.querySelector("canvas"), 0, 0);
        return copy.getImageData(1, 1, 1, 1).data[0];
    }"""
    light = visitor.open_report(bert[1]).evaluate(background)
    page = visitor.open_report(bert[1], color_scheme="dark")
    assert page.evaluate(background) != light
    assert page.evaluate(canvas) < 50
    page.locator("#theme").press("Enter")
    shown_ns(page)
    assert (page.evaluate(background), page.evaluate(canvas)) == (light, 255)
    page.evaluate("localStorage.clear()")


def test_the_timeline_zooms_pans_finds_and_keeps_its_view_in_the_address(visitor):
    kernels = [kernel(f"k{n}", n * MS, n * MS + 1000) for n in range(8)]
    report = write_report(session_of(kernels=[*kernels, kernel(HOSTILE[:39], 8 * MS, 16 * MS)]))
    page = visitor.open_report(report)
    tracks = page.locator(".tracks")
    assert shown_ns(page) == [0, 16 * MS]
    tracks.press("+")
    assert shown_ns(page) == [4 * MS, 12 * MS]
    tracks.press("ArrowRight")
    start, end = shown_ns(page)
    assert (start > 4 * MS, round((end - start) / 1000)) == (True, 8000)
    tracks.press("0")
    tracks.hover(position={"x": 900, "y": 60})
    assert page.locator("#pointed .name").inner_text() == HOSTILE[:39]
    assert "8 ms, from 8.00 ms · GPU 0, kernels · stream 3" in page.locator("#pointed").inner_text()

    page.locator("#timeline input").fill("k5")
    page.keyboard.press("Enter")
    start, end = shown_ns(page)
    assert 4.9 * MS < start < 5 * MS < end < 5.1 * MS
    page.wait_for_url(f"**#t={start},{end}")
    assert shown_ns(visitor.open_report(report, f"#t={start},{end}")) == [start, end]


def test_a_session_over_the_budget_says_what_was_merged(visitor):
    starts = np.arange(300_000) * 3000
    names = pa.DictionaryArray.from_arrays((starts % 7).astype("int32"), list("abcdefg"))
    timed = {"name": names, "start_ns": starts, "end_ns": starts + 1000, "device": starts * 0}
    page = visitor.open_report(write_report(session_of(kernels=pa.table(timed))))
    assert "300,000 slices. " in page.locator("#timeline").inner_text()
    assert "shorter than 4.10 µs are merged" in page.locator("#timeline").inner_text()
    page.locator(".tracks").press("n")
    assert "2 µs busy in 4 µs" in page.locator("#pointed").inner_text()


def test_a_run_s_report_shows_its_figures_and_nodes(visitor):
    summary = aco_json("run", models.diamond(Path("m.onnx")), "--runs=2", "--iterations=50")
    page = visitor.open_report(summary["report"])
    median = page.locator("#summary .tiles > div").first.inner_text()
    assert units.duration(summary["steps"]["median_ns"]) in median
    assert "2 runs: " in median
    assert (page.locator("#latency figure").count(), page.locator("#spans").count()) == (2, 0)
    assert column(page, "#partitions-0", 2) == ["CPUExecutionProvider"]
    nodes = [node.name for node in onnx.load("m.onnx").graph.node]
    assert all(name in page.locator("#fused-0").inner_text() for name in nodes)
    assert "CPUExecutionProvider" in page.locator("#environment").inner_text()
    for width in (360, 760, 900):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_live_session_s_gpus_have_a_table_and_plots(visitor, monkeypatch):
    host = sysfs.Host()
    for power in (300, 612):
        host.add_gpu(sysfs.metrics_table(9, power=power), files={"product_name": HOSTILE})
    sampling.use_host(monkeypatch, host.root)
    page = visitor.open_report(write_report(aco.open(sampling.record(10).path)), **PHONE)
    assert column(page, "#gpus", 4) == ["300 W", "612 W"]
    titles = page.locator("#gpus figcaption").all_inner_texts()
    assert titles == ["Busy %", "Power W", "Shader clock MHz", "Hottest sensor °C"]


@pytest.fixture
def served():
    with aco.record() as recording:
        for _ in range(20_000):
            with aco.trace(HOSTILE), aco.span(HOSTILE):
                pass
        time.sleep(0.35)
    return recording.session.path


def test_names_stay_text_and_a_long_session_stays_small_on_a_phone(visitor, served):
    report = write_report(aco.open(served))
    page = visitor.open_report(report, **PHONE)
    assert column(page, "#spans", 1) == [SHOWN]
    assert page.locator("#system figure").count() == 4
    assert report.stat().st_size < 800_000
    plots = [ElementTree.parse(file).getroot().tag for file in report.parent.glob("plots/*")]
    assert plots == ["{http://www.w3.org/2000/svg}svg"] * 6


def test_the_policy_stops_a_script_that_got_into_the_page(visitor, bert):
    planted = "<script>document.title = 'ran'</script></main>"
    Path("planted.html").write_text(bert[1].read_text().replace("</main>", planted))
    assert visitor.open_report("planted.html").title() != "ran"
    assert "Content Security Policy" in visitor.trouble.pop()


@pytest.mark.full
def test_names_cannot_steer_the_terminal_and_figures_survive_a_narrow_one(served):
    printed = run([*ACO, "show", served], COLUMNS=70, PYTHONIOENCODING="ascii").stdout
    assert "\x1b" not in printed
    assert printed.count("20,000") >= 3
    assert "[bold] \\x1b[2J" in run([*ACO, "show", served], COLUMNS=200).stdout


@pytest.mark.parametrize("steps", [0, 1])
def test_a_nearly_empty_session_has_a_report_too(visitor, steps):
    with aco.record() as recording:
        for _ in range(steps):
            aco.begin().end()
    page = visitor.open_report(write_report(aco.open(recording.path)))
    assert page.get_by_text("The one step").count() == steps
    assert not {"latency", "kernels", "calls"} & set(sections(page))


def test_the_command_prints_where_it_wrote_or_why_it_could_not():
    path = session_of().path
    result = run([*ACO, "report", path, "-o", "chosen.html"])
    assert (result.stdout, result.stderr) == (f"{Path('chosen.html').absolute()}\n", "")
    assert "--output" in aco_error("report", path, "-o", "/proc/nowhere.html")


@pytest.mark.parametrize(
    ("value_ns", "text"),
    [(0, "0 ns"), (999, "999 ns"), (1234, "1.23 µs"), (999_900, "1.00 ms"), (4.2e12, "4,200 s")],
)
def test_durations_have_three_digits(value_ns, text):
    assert units.duration(value_ns) == text


def test_an_incident_leads_its_report_and_its_slow_step_leads_to_the_timeline(visitor):
    named = scheduling.FFMPEG | {"other_name": "<b>ffmpeg"}
    steps = scheduling.steps((0, 9), (10, 19), (20, 61), (62, 71), (72, 81))
    path = session_of(steps=steps, os_events=[scheduling.event("run_queue", 25, 54, **named)]).path
    update_metadata(
        path, incident=Incident("outlier", HOSTILE, 61 * MS, step_id=steps[2]["step_id"])
    )
    page = visitor.open_report(write_report(aco.open(path)))
    assert page.locator(".lead").first.inner_text().split("\n")[0] == "Incident"
    why = "waiting for a CPU behind <b>ffmpeg (pid 4411)"
    assert page.locator(".lead p").first.inner_text().startswith(SHOWN + ". ")
    assert why in page.locator(".lead p").first.inner_text()
    assert page.locator("#time-lost td").all_inner_texts() == [
        *("cpu_contention", why, "29.0 ms", "37.7%"),
        *("step 3", "41.0 ms", "9.00 ms", f"Extra time: 29.0 ms {why}."),
    ]
    page.get_by_role("button", name="One step").click()
    assert np.diff(shown_ns(page)) == 9 * MS * 1.25
    page.get_by_role("link", name="step 3").click()
    page.wait_for_selector(".tracks:focus")
    assert shown_ns(page) == [20 * MS - 41 * MS // 4, 61 * MS + 41 * MS // 4]


def test_the_lab_s_knobs_and_a_repeat_s_differences_are_shown(visitor):
    knobs = [Knob("affinity", "applied", "CPUs 2-3"), Knob("governor", "refused", None, HOSTILE)]
    noise = Noise("noisy", MS, {}, {}, ["the host is busy"], None)
    repeat = Repeat("earlier", [RepeatDifference("python", "3.11", None)], [])
    path = session_of().path
    update_metadata(path, lab=LabResult([2, 3], knobs, noise, None, []), repeat=repeat)
    page = visitor.open_report(write_report(aco.open(path)))
    assert column(page, "#knobs", 2) == ["applied", "refused", "noisy", "unknown"]
    assert column(page, "#knobs", 3)[:3] == ["CPUs 2-3", SHOWN, "the host is busy"]
    assert page.locator("#repeat td").all_inner_texts() == ["python", "3.11", "none"]
