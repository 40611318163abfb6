"""The report's timeline in a browser: links lead to their slice, and the search finds it."""

import pytest
from support import scheduling
from support.browsing import HOSTILE, PHONE, SHOWN, chosen_slice, shown_ns
from support.timelines import kernel, row, session_of

from aco.jobs.report import write_report

MS = 10**6


def sixteen_threads():
    """Each runs the same steps at the same times, but one step of the 14th is slow."""
    steps, spans = [], []
    for thread in range(16):
        times = [(10 * n, 10 * n + (9 if (thread, n) == (13, 3) else 2)) for n in range(5)]
        steps += scheduling.steps(*times, tid=200 + thread, first_id=2**60 + 10 * thread)
    for number, step in enumerate(steps):
        spans.append(step | {"name": "work", "span_id": number + 1})
    slow = steps[13 * 5 + 3]
    wait = scheduling.event("run_queue", 31, 38, tid=213, **scheduling.FFMPEG)
    attributes = [
        slow | {"key": "request_id", "text_value": HOSTILE},
        spans[-1] | {"key": "cached", "bool_value": False, "int_value": 0},
    ]
    return write_report(
        session_of(steps=steps, spans=spans, os_events=[wait], attributes=attributes)
    )


def test_a_slow_step_s_link_scrolls_to_its_thread_each_time_and_when_reopened(visitor):
    report = sixteen_threads()
    page = visitor.open_report(report)
    for _ in range(2):
        page.locator("#slowest-steps").get_by_role("link").first.click()
        said = chosen_slice(page)
        assert "9 ms, from 30.00 ms · process 100, steps · thread 213" in said
        assert f"request_id={SHOWN}" in said
        page.evaluate("document.querySelector('.tracks').scrollTop = 0")
    page.wait_for_url("**#t=27750000,41250000")
    page.locator(".tracks").press("ArrowRight")
    page.wait_for_url("**&on=*")
    address = "#" + page.url.partition("#")[2]
    assert "thread 213" in chosen_slice(visitor.open_report(report, address, **PHONE))


@pytest.mark.full
def test_the_search_finds_attributes_and_visits_slices_that_start_together(visitor):
    page = visitor.open_report(sixteen_threads())
    page.locator("#timeline input").fill("cached=false")
    page.keyboard.press("Enter")
    assert "spans · thread 215" in chosen_slice(page)
    page.keyboard.press("Enter")
    assert "Went on from the start: work" in chosen_slice(page)
    page.get_by_role("button", name="Show all").click()
    page.locator("#timeline input").fill("work")
    for key, thread in (("Enter", 200), ("Enter", 201), ("Shift+Enter", 200), ("Shift+Enter", 215)):
        page.keyboard.press(key)
        assert f"spans · thread {thread}" in chosen_slice(page)
    page.get_by_role("button", name="One step").click()
    assert "2 ms, from" in chosen_slice(page)


@pytest.mark.full
def test_an_address_with_only_times_scrolls_to_a_track_that_has_something_then(visitor):
    kernels = [kernel(f"k{n}", n * MS, n * MS + 1000, stream=n) for n in range(60)]
    page = visitor.open_report(
        write_report(session_of(kernels=kernels)), f"#t={50 * MS},{50 * MS + 5000}"
    )
    shown_ns(page)
    top = page.locator(".tracks").evaluate("frame => frame.scrollTop")
    # The axis and the group's heading, and then 23 pixels for each track.
    assert top + 26 < 53 + 50 * 23 < top + 400


@pytest.mark.full
def test_a_table_of_counters_alone_has_a_timeline_that_keeps_its_peak(visitor):
    counters = [row(HOSTILE, n * MS, n * MS, value=500 if n == 1500 else 2) for n in range(3001)]
    page = visitor.open_report(
        write_report(session_of(counters=counters)), f"#t={1499 * MS},{1503 * MS}"
    )
    shown_ns(page)
    page.locator(".tracks").hover(position={"x": 500, "y": 70})
    assert page.locator("#pointed .name").inner_text() == SHOWN
    assert "2 to 500" in page.locator("#pointed").inner_text()
