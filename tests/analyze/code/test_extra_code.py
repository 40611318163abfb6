"""A slow step names the code that it ran, or that held it up."""

import pytest
from support.sampled_stacks import (
    AWAITS,
    BLOCKS,
    HANDLER,
    LOOP,
    PACKAGES,
    PREDICT,
    PYTHON,
    REDACT,
    Sampled,
)
from support.scheduling import MS, OTHER, PID, bundle_of, summary_of, timed, totals

from aco.analyze.time_lost.accounts import open_accounts
from aco.analyze.time_lost.findings import find_time_lost
from aco.present.words.time_lost import slow_step


def slowest(session):
    return summary_of(**session.tables).forensics.slowest_steps


def with_one_slow_step(stack, state="running", **attributes):
    session = Sampled().usual_steps()
    step_id = session.step(1000, 1840, **attributes)
    session.samples(1000, 1008, PREDICT, step_id)
    session.samples(1008, 1840, stack, step_id, state)
    return session


def test_the_program_s_own_line_is_named_for_time_inside_a_library():
    [step] = slowest(with_one_slow_step(REDACT, request_id="7f3"))
    assert slow_step(step) == (
        "request 7f3 took 840 ms (usual: 8.00 ms). 832 ms of it in `redact`, clean.py:31 "
        "(inside `sub`, re/__init__.py:186). Extra time: 832 ms doing more work on the CPU."
    )
    assert (step.cause, step.attributes) == ("host_compute", {"request_id": "7f3"})


@pytest.mark.parametrize(
    ("stack", "function"),
    [
        # The script that started the loop has no part in what a task does.
        ([("dump", f"{PACKAGES}/pydantic/main.py", 4), *LOOP], "dump"),
        (
            [
                ("svd", f"{PACKAGES}/numpy/linalg.py", 4),
                ("rank", f"{PACKAGES}/shop/search.py", 5),
                ("<module>", "/srv/venv/bin/shop", 8),
            ],
            "rank",
        ),
        ([("send", f"{PACKAGES}/aco/integrations/asgi.py", 4), *HANDLER], "handle"),
    ],
)
def test_the_frame_nearest_to_the_user_answers(stack, function):
    assert slowest(with_one_slow_step(stack))[0].code[0].function == function


def test_what_the_usual_step_runs_too_is_subtracted():
    session = Sampled()
    for start in range(0, 3000, 100):
        session.samples(start, start + 100, PREDICT, session.step(start, start + 100))
    step_id = session.step(5000, 5160)
    session.samples(5000, 5100, PREDICT, step_id)
    session.samples(5100, 5160, REDACT, step_id)
    assert [(own.function, own.ns) for own in slowest(session)[0].code] == [("redact", 60 * MS)]


def test_no_code_is_named_for_a_wait_for_a_cpu():
    session = Sampled().usual_steps()
    session.samples(1000, 1840, PREDICT, session.step(1000, 1840), unhindered_ns=0, cpu_ns=0)
    session.tables["thread_events"] = [
        totals(0, 1000, cpu_ms=320),
        totals(1000, 1840, cpu_ms=8, run_queue_ms=832),
    ]
    [step] = slowest(session)
    assert (step.cause, step.code) == ("cpu_contention", [])


@pytest.mark.parametrize(("queued_ms", "named"), [(0, ["redact"]), (20, [])])
def test_a_short_stall_names_its_code_only_on_a_quiet_host(queued_ms, named):
    session = Sampled().usual_steps()
    session.samples(1000, 1034, REDACT, session.step(1000, 1034), unhindered_ns=MS // 4)
    around = totals(950, 1050, cpu_ms=60, run_queue_ms=queued_ms)
    session.tables["thread_events"] = [totals(0, 950, cpu_ms=320), around]
    assert [own.function for own in slowest(session)[0].code] == named


@pytest.mark.parametrize(
    ("state", "wants_gil", "unhindered_ms", "queued_ms", "named"),
    [
        ("running", False, 0.1, 90, []),
        ("running", False, 0.8, 90, ["redact"]),
        ("waiting", False, 2, 90, ["redact"]),
        ("waiting", True, 0, 0, []),
    ],
)
def test_on_a_busy_host_code_is_named_only_if_its_samples_show_it_to_run_or_sleep(
    state, wants_gil, unhindered_ms, queued_ms, named
):
    session = Sampled().usual_steps()
    columns = {"wants_gil": wants_gil, "unhindered_ns": round(unhindered_ms * MS)}
    session.samples(1000, 1090, REDACT, session.step(1000, 1090), state, **columns)
    # Other steps on its thread make it look as if most of that waiting was theirs.
    for start in range(900, 1000, 10):
        session.step(start, start + 8)
    around = totals(900, 1100, cpu_ms=100 * (state == "running"), run_queue_ms=queued_ms)
    session.tables["thread_events"] = [totals(0, 900, cpu_ms=320), around]
    assert [own.function for own in slowest(session)[0].code] == named


def test_a_worker_s_code_replaces_the_wait_for_it():
    session = with_one_slow_step([("wait", f"{PYTHON}/threading.py", 3), *HANDLER], "waiting")
    session.samples(1008, 1840, REDACT, 41, tid=OTHER)
    session.tables["thread_events"] = [totals(0, 1000, cpu_ms=320), totals(1000, 1840, cpu_ms=8)]
    [step] = slowest(session)
    assert [(own.function, own.tid) for own in step.code] == [("redact", OTHER)]
    assert step.cause == "host_compute"


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [(1010, 1838, "redact"), (500, 1838, "handle"), (1010, 2500, "handle")],
)
def test_a_thread_that_runs_just_as_long_as_a_step_waits_is_its_worker(start, end, expected):
    session = with_one_slow_step([("wait", f"{PYTHON}/threading.py", 3), *HANDLER], "waiting")
    session.samples(start, end, REDACT, tid=OTHER, role="other", holds_gil=False)
    assert slowest(session)[0].code[0].function == expected


def blocked_loop(victims):
    session = Sampled().usual_steps(stack=AWAITS, state="awaiting")
    for start in range(990, 990 + victims):
        session.samples(start, 1420, AWAITS, session.step(start, 1420), "awaiting")
    blocker = session.step(1000, 1400, request_id="7f3")
    session.samples(1000, 1400, BLOCKS, blocker, "waiting")
    session.samples(1400, 1420, PREDICT + LOOP, role="loop")
    session.tables["thread_events"] = [totals(0, 1500, cpu_ms=30)]
    return session, blocker


def test_the_request_that_blocked_the_loop_is_told_from_its_victims():
    session, blocker = blocked_loop(victims=9)
    summary = summary_of(**session.tables)
    *victims, last = summary.forensics.slowest_steps
    assert (last.step_id, last.cause, last.held_up_steps) == (blocker, "blocked", 9)
    assert "waiting in `load`, store.py:44. It blocked the event loop for 392 ms" in slow_step(last)
    assert [step.cause for step in victims] == ["event_loop"] * 4
    for place in (step.code[0] for step in victims):
        assert (place.function, place.role, place.step_id) == ("load", "loop", blocker)
        assert place.ns == pytest.approx(400 * MS, rel=0.02)
    assert [loss.cause for loss in summary.time_lost] == ["event_loop"]


def test_a_long_await_is_not_blamed_on_a_block_that_it_slept_through():
    session = Sampled().usual_steps(stack=AWAITS, state="awaiting")
    session.samples(1000, 1500, AWAITS, session.step(1000, 1500), "awaiting")
    session.samples(1020, 1420, BLOCKS, role="loop")
    session.tables["thread_events"] = [totals(0, 1000, cpu_ms=9), totals(1000, 1500, cpu_ms=400)]
    summary = summary_of(**session.tables)
    [step] = summary.forensics.slowest_steps
    assert (step.cause, step.held_loop_ns, summary.time_lost) == ("blocked", 0, [])
    assert "awaiting in `fetch`, store.py:20" in slow_step(step)


def test_a_request_that_waited_in_the_socket_names_what_held_the_loop():
    session, _ = blocked_loop(victims=0)
    # Nothing sampled the short requests that were served before it.
    late = session.step(1100, 1468, loop_wait_ns=360 * MS)
    session.samples(1460, 1468, AWAITS, late, "awaiting")
    step = next(step for step in slowest(session) if step.step_id == late)
    assert (step.cause, step.code[0].function, step.standing_out) == ("event_loop", "load", [])
    assert "held the event loop for request 7f3." in slow_step(step)


def test_what_the_loop_ran_after_a_step_did_not_hold_it_up():
    session = Sampled().usual_steps(stack=AWAITS, state="awaiting")
    session.samples(1000, 1060, AWAITS, session.step(1000, 1060), "awaiting")
    session.samples(1060, 1062, BLOCKS, role="loop", start_ns=timed(1010, 1010)["start_ns"])
    assert [own.function for own in slowest(session)[0].code] == ["fetch"]


@pytest.mark.parametrize(
    ("wants_gil", "wake_ups", "expected"),
    [(True, 0, "redact"), (None, 160, "redact"), (None, 1, "predict"), (False, 160, "predict")],
)
def test_a_wait_for_the_gil_names_its_holder_and_a_sleep_does_not(wants_gil, wake_ups, expected):
    session = Sampled().usual_steps()
    step_id = session.step(1000, 1800)
    session.samples(1000, 1800, PREDICT, step_id, "waiting", wants_gil=wants_gil)
    session.samples(600, 1800, REDACT, tid=OTHER, role="gil")
    session.tables["thread_events"] = [
        totals(0, 1000, cpu_ms=320),
        totals(1000, 1800, voluntary_switches=wake_ups),
    ]
    [step] = slowest(session)
    assert (step.cause, step.code[0].function) == ("blocked", expected)
    assert ("waiting for the GIL, held by own thread" in slow_step(step)) == (expected == "redact")


def test_a_rolling_session_takes_the_usual_step_from_its_sums():
    session = with_one_slow_step(REDACT)
    tables = session.tables
    tables["stack_samples"] = [row for row in tables["stack_samples"] if row["step_id"] == 41]
    summed = {"pid": PID, "step_name": "request", "state": "running", "role": "step"}
    tables["stack_rollups"] = [
        timed(0, 2000, **summed, stack_id=stack["stack_id"], total_ns=total_ms * MS)
        for stack, total_ms in zip(tables["stacks"], (328, 832), strict=True)
    ]
    assert [(own.function, own.ns) for own in slowest(session)[0].code] == [("redact", 832 * MS)]


def test_chosen_steps_are_judged_against_the_whole_session():
    accounts = open_accounts(bundle_of(**with_one_slow_step(REDACT).tables))
    [slow], [usual] = (find_time_lost(accounts, only=[own]).slowest_steps for own in (41, 3))
    assert (slow.median_ns, slow.code[0].function) == (8 * MS, "redact")
    assert slow_step(usual).endswith("It was not slow.")


def test_an_engine_s_request_that_lost_its_first_attributes_is_no_slow_step_of_a_thread():
    session = Sampled().usual_steps()
    for start in range(10):
        session.step(start, start + 50, name="served", engine_request_id=str(start))
    session.step(0, 900, name="served")
    assert slowest(session) == []
