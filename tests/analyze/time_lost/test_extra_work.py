"""More work on a busy host is work, and a thread that only waits loses nothing."""

from dataclasses import replace
from itertools import accumulate

import pytest
from support.scheduling import (
    FFMPEG,
    MAIN,
    MS,
    ORIGIN,
    OTHER,
    THIRD,
    bundle_of,
    event,
    in_ms,
    sample,
    sleep,
    steps,
    summary_of,
    timed,
    totals,
)

from aco.analyze.summary import summarize
from aco.present.words import time_lost
from aco.store.metadata import Incident

SOURCES = pytest.mark.parametrize("source", ["bpf", "proc"])
USUAL = 40


def played(script, source):
    """The tables for steps in a row. A step is a list of phases: (what, ms) or (what, ms, tid).

    A thread runs, is queued, collects or sleeps. A worker's phase is slept through by MAIN.
    """
    rows, pauses, events, phases, now = [], [], [], [], 0
    for number, step in enumerate(script, 1):
        rows.append((now, now + sum(phase[1] for phase in step)))
        for what, length, *worker in step:
            tid, end = next(iter(worker), MAIN), now + length
            phases.append((tid, what, now, end))
            if what == "queue":
                events.append(event("run_queue", now, end, tid, **FFMPEG))
            elif what == "sleep":
                events.append(sleep(now, end, tid))
            elif what == "gc":
                pauses.append(timed(now, end, tid, step_id=number))
            now = end
        if own := [phase for phase in phases if phase[0] != MAIN and phase[2] >= rows[-1][0]]:
            (tid, _, start, _), end = own[0], own[-1][3]
            idle_since = max(
                (row[3] for row in phases if row[0] == tid and row[3] <= start), default=0
            )
            events += [sleep(start, end, by=tid), sleep(idle_since, start, tid, by=MAIN)]

    def total(start, tid):
        own = [row for row in phases if row[0] == tid]

        def spent(*kinds):
            return sum(
                max(min(end, start + 100) - max(begin, start), 0)
                for _, what, begin, end in own
                if what in kinds
            )

        naps = sum(start <= begin < start + 100 for begin, _ in rows) * any(
            row[0] != MAIN for row in phases
        )
        amounts = {"cpu_ms": spent("run", "gc"), "run_queue_ms": spent("queue")}
        return totals(start, start + 100, tid, source, voluntary_switches=naps, **amounts)

    tids = sorted({row[0] for row in phases})
    return {
        "steps": steps(*rows),
        "gc_pauses": pauses,
        "os_events": events if source == "bpf" else [],
        "thread_events": [total(start, tid) for start in range(0, int(now), 100) for tid in tids],
    }


def turns(count, run_ms, queue_ms, *worker):
    return [("run", run_ms, *worker), ("queue", queue_ms, *worker)] * count


def among(usual, slow):
    return [usual] * USUAL + [slow] + [usual] * USUAL


def slowest(script, source):
    return summary_of(**played(script, source)).forensics.slowest_steps[0]


@SOURCES
def test_a_little_more_work_does_not_explain_a_long_wait_for_a_cpu(source):
    step = slowest(among([("run", 0.5), ("sleep", 2)], [*turns(1, 2, 40), ("sleep", 2)]), source)
    assert (step.cause, step.extra_work_ns) == ("cpu_contention", 0)


@SOURCES
@pytest.mark.parametrize("times", [3, 10])
def test_more_work_under_the_usual_load_is_no_contention(source, times):
    step = slowest(among(turns(5, 1, 3), turns(5 * times, 1, 3)), source)
    assert (step.cause, step.time_lost) == ("host_compute", [])
    assert step.extra_work_ns == pytest.approx(5 * (times - 1) * MS, rel=0.1)
    assert step.extra_ns["host_compute"] == pytest.approx(20 * (times - 1) * MS, rel=0.1)


@SOURCES
def test_the_usual_work_under_more_load_is_contention(source):
    step = slowest(among(turns(5, 1, 1), turns(5, 1, 15)), source)
    assert (step.cause, step.extra_work_ns) == ("cpu_contention", 0)
    assert step.extra_ns["cpu_contention"] == pytest.approx(70 * MS, rel=0.1)


@SOURCES
def test_more_work_is_the_cause_though_the_usual_step_is_too_short_to_wait(source):
    summary = summary_of(**played(among([("run", 1), ("sleep", 9)], turns(100, 1, 7)), source))
    assert summary.forensics.slowest_steps[0].cause == "host_compute"
    assert (summary.time_lost, in_ms(summary.forensics.measured)) == ([], {"cpu_contention": 700})
    assert "Came with more work than usual: cpu_contention" in time_lost.unblamed(summary.forensics)


def test_under_more_load_too_the_host_answers_for_what_the_usual_work_would_lose():
    step = slowest(among(turns(10, 10, 10), turns(30, 10, 50)), "bpf")
    assert time_lost.why_slow(step) == (
        "Extra time: 1.20 s doing more work on the CPU "
        "(including 997 ms of waits that this caused); "
        "403 ms waiting for a CPU behind ffmpeg (pid 4411)."
    )


def test_a_load_that_holds_up_every_step_is_still_blamed():
    summary = summary_of(**played(among(turns(1, 1, 1), turns(101, 1, 1)), "bpf"))
    assert in_ms(summary.time_lost) == {"cpu_contention": 2 * USUAL + 101}
    assert summary.forensics.with_extra_work_ns == {"cpu_contention": pytest.approx(99 * MS, 0.02)}
    [row] = time_lost.rows(summary.forensics)
    assert row.explanation.endswith("ms of it came with more work than usual")


def test_a_little_more_work_does_not_answer_for_a_long_wait():
    usual, slow = [("run", 0.05), ("sleep", 2)], [("run", 0.2), ("sleep", 2), ("queue", 300)]
    assert slowest(among(usual, slow), "bpf").cause == "cpu_contention"


@pytest.mark.parametrize(("run_ms", "cause"), [(11, "cpu_throttling"), (40, "host_compute")])
def test_only_much_more_work_answers_for_being_throttled(run_ms, cause):
    tables = played(among([("run", 5)], [("run", run_ms), ("queue", 100 - run_ms)]), "proc")
    throttled = {"throttled_ms": 100 - run_ms, "throttled_periods": 1}
    samples = [sample(at, at + 100, **throttled if at == 200 else {}) for at in range(0, 500, 100)]
    assert summary_of(**tables, system_events=samples).forensics.slowest_steps[0].cause == cause


@SOURCES
def test_more_work_brings_its_usual_share_of_sleeps(source):
    token = [("run", 2), ("sleep", 8)]
    assert slowest(among(token * 2, token * 20), source).cause == "host_compute"
    assert slowest(among(token * 2, [*token * 2, ("sleep", 180)]), source).cause == "blocked"


def test_a_collection_answers_for_the_waits_inside_it():
    tables = played(among(turns(2, 1, 3), turns(52, 1, 3)), "bpf")
    tables["gc_pauses"] = [timed(8 * USUAL + 8, 8 * USUAL + 208, step_id=USUAL + 1)]
    step = summary_of(**tables).forensics.slowest_steps[0]
    assert (step.cause, in_ms(step.time_lost)) == ("gc", {"gc": 50})
    assert step.extra_ns["gc"] == pytest.approx(200 * MS, rel=0.02)


@SOURCES
def test_an_incident_has_the_cause_of_its_slow_step(source):
    bundle = bundle_of(**played(among(turns(5, 1, 3), turns(50, 1, 3)), source))
    incident = Incident("outlier", "it was slow", ORIGIN, 100, USUAL + 1)
    found = summarize(replace(bundle, metadata=replace(bundle.metadata, incident=incident)))
    assert (found.incident.cause, found.incident.slow_step.time_lost) == ("host_compute", [])


@SOURCES
@pytest.mark.parametrize(
    ("in_worker", "cause"),
    [
        (turns(50, 2, 2, OTHER), "host_compute"),
        (turns(2, 2, 100, OTHER), "cpu_contention"),
        ([*turns(2, 2, 2, OTHER), ("sleep", 200, OTHER)], "blocked"),
    ],
)
def test_a_step_that_sleeps_for_its_worker_has_the_worker_s_cause(source, in_worker, cause):
    usual = [("run", 0.5), *turns(2, 2, 2, OTHER), ("run", 0.5)]
    assert slowest(among(usual, [("run", 0.5), *in_worker, ("run", 0.5)]), source).cause == cause


@SOURCES
def test_a_worker_s_extra_work_does_not_answer_for_the_waits_of_the_step_s_own_thread(source):
    usual = [("run", 0.5), ("run", 2, OTHER)]
    step = slowest(among(usual, [*turns(1, 0.5, 30), ("run", 12, OTHER)]), source)
    assert step.cause == "cpu_contention"
    assert step.extra_ns["cpu_contention"] == pytest.approx(30 * MS, rel=0.15)
    assert step.extra_ns["host_compute"] == pytest.approx(10 * MS, rel=0.3)


def test_the_end_of_a_step_that_no_total_covers_is_no_work():
    # The thread ends with its step, so /proc has nothing on it after 400 ms.
    tables = played([[("run", 0.5), ("sleep", 1)]] * 240 + [turns(1, 0.5, 47)], "proc")
    tables["thread_events"].pop()
    [step] = summary_of(**tables).forensics.slowest_steps
    assert (step.cause, step.extra_work_ns) == ("cpu_contention", 0)
    assert step.unexplained_ns == pytest.approx(7.5 * MS, abs=1.5 * MS)


def test_a_worker_that_is_rarely_used_does_work_too():
    slow = [("run", 5), ("run", 60, OTHER), ("run", 5)]
    step = slowest(among([("run", 10)], slow), "proc")
    assert (step.cause, step.extra_waiting_ns) == ("host_compute", 0)


def test_a_thread_that_proc_never_saw_shows_in_its_process_s_cpu_time():
    tables = played(among([("run", 10)], [("run", 10), ("sleep", 90)]), "proc")
    assert summary_of(**tables).forensics.slowest_steps[0].cause == "blocked"
    busy = [sample(start, start + 100, cpu_user_ms=100) for start in range(0, 900, 100)]
    assert (
        summary_of(**tables, system_events=busy).forensics.slowest_steps[0].cause == "host_compute"
    )


def test_a_shared_pool_s_work_goes_to_the_request_that_waited_for_it():
    # Meanwhile other requests begin, which would be charged for the worker.
    lengths = [10] * 10 + [200]
    starts = [0, *accumulate(length + 1 for length in lengths)]
    own = [(start, start + length) for start, length in zip(starts, lengths, strict=False)]
    events = [sleep(start + 0.1, end, by=OTHER) for start, end in own]
    events += [sleep(start - 1, start + 0.1, OTHER, by=MAIN) for start, _ in own]
    others = steps(*((at, at + 10) for at in range(1, 320, 10)), name="b", tid=THIRD, first_id=50)
    summary = summary_of(
        steps=steps(*own) + others,
        os_events=events,
        thread_events=[totals(0, 320, tid, "bpf", cpu_ms=1) for tid in (MAIN, THIRD)],
    )
    [step] = summary.forensics.slowest_steps
    assert (step.cause, step.extra_work_ns) == ("host_compute", 190 * MS)


def test_spinning_at_a_barrier_for_a_worker_that_is_held_up_is_no_work():
    tables = played(among([("run", 10)], [("run", 110)]), "bpf")
    tables["os_events"] = [event("run_queue", 10 * USUAL + 5, 10 * USUAL + 105, OTHER, **FFMPEG)]
    tables["thread_events"] += [totals(0, 910, OTHER, "bpf", cpu_ms=810, run_queue_ms=100)]
    step = summary_of(**tables).forensics.slowest_steps[0]
    assert (step.cause, step.extra_work_ns) == ("cpu_contention", 0)


def test_without_probes_a_pool_that_spins_while_steps_sleep_is_idle():
    tables = played(among([("sleep", 10)], [("sleep", 200)]), "proc")
    tables["thread_events"] += [
        totals(start, start + 100, OTHER, cpu_ms=50, run_queue_ms=50)
        for start in range(0, 1000, 100)
    ]
    summary = summary_of(**tables)
    assert (summary.time_lost, summary.forensics.slowest_steps[0].cause) == ([], "blocked")


@pytest.mark.parametrize(("turn_ms", "lost"), [(0.02, {}), (1, {"cpu_contention": 100})])
def test_a_thread_that_yields_its_turns_loses_nothing(turn_ms, lost):
    end = 50 * (2 + turn_ms)
    starts = [n * (2 + turn_ms) for n in range(50)]
    events = [event("run_queue", at, at + 2, reason="preempted", **FFMPEG) for at in starts]
    amounts = {"cpu_ms": 50 * turn_ms, "run_queue_ms": 100, "involuntary_switches": 50}
    for tables in ({"os_events": events}, {"thread_events": [totals(0, end, **amounts)]}):
        assert in_ms(summary_of(steps=steps((0, end)), **tables).time_lost) == lost
