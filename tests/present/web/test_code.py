"""The report on stacks, attributes, stuck steps and requests, in a browser."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support.browsing import HOSTILE, PHONE, SHOWN, chosen_slice, column
from support.programs import aco_json
from support.sampled_stacks import HANDLER, LOOP, PREDICT, REDACT, Sampled
from support.scheduling import OTHER
from support.timelines import session_of

import aco
from aco.jobs.report import write_report
from aco.store.metadata import Collector, update_metadata

MS = 10**6
# Each frame of the flame graph: its function, and its width in percent.
FRAMES = """frames => frames.slice(1).map(
    frame => [frame.firstChild.data, Math.round(parseFloat(frame.style.width))])"""


def report_of(tables):
    path = session_of(**tables).path
    collectors = dict.fromkeys(("steps", "stacks", "system"), Collector("on"))
    update_metadata(path, kind="recording", collectors=collectors)
    return write_report(aco.open(path))


def frames(page):
    return dict(page.locator(".flame button").evaluate_all(FRAMES))


def with_a_slow_request():
    """40 steps of 8 ms in `predict`, and one that also has 72 ms in `redact`."""
    sampled = Sampled().usual_steps(size=10)
    step_id = sampled.step(400, 480, request_id=HOSTILE, size=2175)
    sampled.samples(400, 408, PREDICT, step_id)
    sampled.samples(408, 480, [(HOSTILE, f"/srv/{HOSTILE}.py", 3), *REDACT[1:]], step_id)
    return sampled.tables


def test_a_slow_step_leads_to_its_own_flame_graph_and_that_to_the_timeline(visitor):
    page = visitor.open_report(report_of(with_a_slow_request()))
    page.wait_for_selector(".flame button")
    assert frames(page) == {"<module>": 100, "handle": 100, "predict": 82, "redact": 18, SHOWN: 18}
    assert column(page, "#functions", 1)[:2] == ["predict", SHOWN]
    assert page.locator("#slowest-steps .marked").inner_text() == "size 2,175"
    page.locator("#summary").get_by_role("link", name="Code").click()
    page.get_by_role("link", name="Show this step on the timeline").wait_for()
    assert (frames(page)["redact"], frames(page)["predict"]) == (90, 10)
    page.get_by_role("link", name="Show this step on the timeline").click()
    assert f"request_id={SHOWN} · size=2175" in chosen_slice(page)


@pytest.mark.full
def test_the_flame_graph_is_narrowed_by_its_menu_a_click_or_any_step_of_the_timeline(visitor):
    tables = with_a_slow_request()
    page = visitor.open_report(report_of(tables), "#code=slow", **PHONE)
    assert frames(page)["redact"] == 90
    page.locator(".flame button", has_text="redact").click()
    assert ("predict" in frames(page), frames(page)["redact"]) == (False, 100)
    assert "clean.py:31" in page.locator("#framed").inner_text()
    page.get_by_label("Steps", exact=True).select_option("usual")
    assert ("redact" in frames(page), frames(page)["predict"]) == (False, 100)
    page.locator("#timeline input").fill("request_id=r70")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Show its code").click()
    page.get_by_role("button", name="request r70, 8.00 ms").wait_for()


@pytest.mark.full
def test_a_stuck_step_leads_the_first_screen_with_its_stack(visitor):
    sampled = Sampled().usual_steps()
    stuck = sampled.step(400, None, request_id="7f3")
    sampled.samples(5000, 5010, [(HOSTILE, "/srv/app/locks.py", 5), *HANDLER], stuck, "waiting")
    sampled.samples(
        5000, 5010, [("flush", "/srv/app/locks.py", 9), *LOOP], None, "waiting", OTHER, role="other"
    )
    sampled.step(5002, 5010, OTHER)
    page = visitor.open_report(report_of(sampled.tables), **PHONE)
    lead = page.locator(".lead").first
    assert lead.locator(".verdict").inner_text() == "1 step is stuck"
    assert "request 7f3 has been open for 4.61 s" in lead.inner_text()
    assert lead.locator(".frames li").all_inner_texts() == [
        f"{SHOWN} locks.py:5",
        "handle api.py:12",
        "<module> api.py:90",
    ]
    assert "flush" in page.locator("#other-threads").inner_text()
    lead.get_by_role("link", name="Timeline").click()
    assert "unfinished steps" in chosen_slice(page)


def test_growing_memory_is_on_the_first_screen():
    ends = np.arange(1, 101) * 10**9
    samples = {"start_ns": ends - 10**9, "end_ns": ends, "pid": [7] * 100, "rss_bytes": ends // 500}
    summary = report_of({"system_events": pa.table(samples)}).read_text().partition("</section>")[0]
    assert "The memory of pid 7 grows steadily by 2.00 MB/s" in summary


@pytest.mark.full
def test_the_waterfall_shows_each_request_s_stages_and_leads_to_the_timeline(visitor):
    sampled = Sampled()
    for number in range(60):
        queue = 600 if number == 40 else 0
        times = {"queue_ns": queue * MS, "prefill_ns": 50 * MS, "decode_ns": 150 * MS}
        own = {
            "request_id": HOSTILE if queue else f"r{number}",
            "prompt_tokens": 9,
            "output_tokens": 16,
        }
        sampled.step(100 * number, 100 * number + queue + 200, **own, **times)
        load = {"running": 2, "waiting": int(number == 41), "kv_cache_usage": number / 100}
        sampled.step(100 * number, 100 * number + 1, OTHER, "vllm.schedule", **load)
    page = visitor.open_report(report_of(sampled.tables), **PHONE)
    assert page.locator("#load figcaption").all_inner_texts() == [
        "Requests at once",
        "KV cache in use %",
    ]
    slowest = page.locator("#slowest-requests .card").first
    assert (slowest.locator(".badge").inner_text(), "600 ms queued" in slowest.inner_text()) == (
        "queue",
        True,
    )
    row = page.locator(".waterfall .chosen")
    widths = row.locator(".lane span").evaluate_all(
        "all => all.map(own => [own.className, parseFloat(own.style.width)])"
    )
    whole = sum(dict(widths).values())
    assert {stage: round(800 * width / whole) for stage, width in widths} == {
        "queue": 600,
        "prefill": 50,
        "decode": 150,
    }
    page.get_by_role("button", name="Previous").click()
    assert page.locator(".waterfall .name").first.inner_text() == "r0"
    slowest.get_by_role("link", name="Waterfall").click()
    assert row.locator(".name").inner_text() == SHOWN
    row.click()
    assert "800 ms, from" in chosen_slice(page)


@pytest.mark.full
def test_a_failed_gate_names_the_function_that_grew_and_leads_to_its_frame(visitor):
    for side, extra in (("base", 0), ("new", 4)):
        for run in range(5):
            sampled = Sampled()
            for start in range(0, 800, 20):
                step_id = sampled.step(start, start + 8 + extra + run / 100)
                sampled.samples(start, start + 8, PREDICT, step_id)
                sampled.samples(start + 8, start + 8 + extra, REDACT, step_id)
            folder = Path(side, str(run))
            folder.parent.mkdir(exist_ok=True)
            report_of(sampled.tables).parents[1].rename(folder)
            update_metadata(folder, id=f"{side}{run}")
    page = visitor.open_report(aco_json("diff", "base", "new", status=1)["report"])
    assert "redact, clean.py:31 grew by 4.0" in page.locator(".lead").first.inner_text()
    assert column(page, "#grown", 1) == ["redact"]
    page.get_by_role("link", name="Show redact in the flame graph").click()
    page.wait_for_selector(".flame .dimmed")
    assert page.locator(".flame button:not(.dimmed)").all_inner_texts() == ["redact clean.py:31"]
