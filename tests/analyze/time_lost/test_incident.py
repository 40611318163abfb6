"""What an incident's trigger is put down to."""

from dataclasses import replace

import pytest
from rich.console import Console
from support.scheduling import FFMPEG, MS, ORIGIN, bundle_of, event, sleep, steps, timed, totals

from aco.analyze.summary import summarize
from aco.present.terminal.summary import print_summary
from aco.present.words.incident import explanation
from aco.store.metadata import Incident

# A thousand steps of 10 ms, and then one of 110 ms. Its 100 ms are 1% of the history.
HISTORY = steps(*((10 * at, 10 * at + 10) for at in range(1000)), (10_000, 10_110))
PROBED = [totals(0, 20_000, source="bpf", cpu_ms=20_000)]


def summary(trigger="outlier", step_id=1001, step_name=None, since_ms=0, **tables):
    incident = Incident(trigger, "it was slow", ORIGIN, 100, step_id, step_name)
    bundle = bundle_of(**{"steps": HISTORY, "thread_events": PROBED} | tables)
    incident = replace(incident, since_ns=ORIGIN + since_ms * MS)
    return summarize(replace(bundle, metadata=replace(bundle.metadata, incident=incident)))


@pytest.mark.parametrize(
    ("tables", "cause", "words"),
    [
        (
            {"os_events": [event("run_queue", 10_005, 10_105, **FFMPEG)]},
            "cpu_contention",
            "100 ms waiting for a CPU behind ffmpeg (pid 4411)",
        ),
        ({"gc_pauses": [timed(10_005, 10_105, step_id=1001)]}, "gc", "100 ms in garbage"),
        ({"os_events": [event("io_wait", 10_005, 10_105)]}, "io_wait", "100 ms waiting for stor"),
        ({"os_events": [sleep(10_005, 10_105)]}, "blocked", "100 ms asleep"),
        ({}, "host_compute", "100 ms doing more work on the CPU"),
    ],
)
def test_an_outlier_is_put_down_to_what_took_its_extra_time(tables, cause, words):
    found = summary(**tables).incident
    assert found.cause == cause
    assert explanation(found).startswith(
        f"step took 110 ms (usual among the saved steps: 10.0 ms). Extra time: {words}"
    )


def test_the_cause_is_blamed_though_it_is_little_of_the_history():
    events = [event("run_queue", 10_005, 10_105)]
    assert [loss.cause for loss in summary(os_events=events).time_lost] == ["cpu_contention"]
    assert summary("death", None, os_events=events).time_lost == []


def test_without_scheduler_data_for_the_step_the_rest_is_not_called_computing():
    too_early = [totals(0, 10_000, source="bpf", cpu_ms=10_000)]
    assert summary(thread_events=too_early).incident.cause == "unexplained"


def test_a_shift_is_explained_by_what_the_later_steps_lose_and_the_earlier_did_not():
    early = [(20 * at, 20 * at + 10) for at in range(50)]
    late = [(20 * at, 20 * at + 14) for at in range(50, 60)]
    # Storage costs every step more than the new cause does.
    events = [event("io_wait", start, start + 6) for start, _ in early + late]
    events += [event("run_queue", end - 4, end) for _, end in late]
    found = summary("cusum", None, "step", 1000, steps=steps(*early, *late), os_events=events)
    assert found.incident.cause == "cpu_contention"
    assert explanation(found.incident) == (
        "8 steps of step took a mean of 14.0 ms (usual among the saved steps: 10.0 ms). "
        "Extra time: 4.00 ms waiting for a CPU"
    )


def test_a_pause_delays_a_step_even_if_another_on_its_event_loop_is_charged_for_it():
    overlapping = steps((10_002, 10_108), name="other", first_id=2000)
    pauses = [timed(10_005, 10_105, step_id=2000)]
    found = summary(steps=HISTORY + overlapping, gc_pauses=pauses)
    assert found.incident.cause == "gc"
    [slowest] = found.forensics.slowest_steps
    assert [(loss.cause, loss.delay_ns) for loss in slowest.time_lost] == [("gc", 100 * MS)]
    assert [(loss.cause, loss.ns) for loss in found.forensics.measured] == [("gc", 100 * MS)]


def test_the_innermost_span_that_grew_is_named():
    spans = [
        timed(step * 10, step * 10 + length + 100 * (step == 1000 and grows), name=name)
        | {"step_id": step + 1}
        for step in range(1001)
        for name, length, grows in (("outer", 9, True), ("fetch", 3, True), ("model", 1, False))
    ]
    assert explanation(summary(spans=spans).incident).endswith("The span fetch grew by 100 ms")


def test_a_step_that_is_not_in_the_history_has_no_cause():
    found = summary(step_id=5000).incident
    assert (found.trigger, found.cause, explanation(found)) == ("outlier", None, None)


def test_the_terminal_tells_the_trigger_and_the_explanation():
    console = Console(record=True, width=200)
    print_summary(console, summary(gc_pauses=[timed(10_005, 10_105, step_id=1001)]))
    assert "Incident: outlier  gc\nit was slow\nstep took 110 ms" in console.export_text()
