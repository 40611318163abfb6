"""Why a request was slow, on a simulated engine whose times can be worked out by hand."""

import pytest
from support.simulated_engine import MS, WORKER, Request, Tables, background, simulate

from aco.analyze.serving.slowest import explain_request
from aco.analyze.summary import summarize
from aco.present.words.serving import slow_request

LATER = 100_000


def explain(tables, request_id="slow"):
    requests = summarize(tables.bundle()).serving.slowest_requests
    for request in requests:
        assert sum(part.ns for part in request.parts) == request.duration_ns
        assert all(part.ns > 0 for part in request.parts)
    return next(request for request in requests if request.request_id == request_id)


def parts_ms(request):
    return {part.cause: round(part.ns / MS) for part in request.parts if part.ns > MS / 2}


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize(
    ("requests", "cause", "expected_ms"),
    [
        ([("slow", LATER, 520)], "long_prompt", {"long_prompt": 500, "prefill": 40, "decode": 180}),
        (
            [("slow", LATER, 20, 60)],
            "long_output",
            {"long_output": 1000, "prefill": 40, "decode": 180},
        ),
        (
            [("slow", LATER), ("other", LATER + 100, 400, 1)],
            "prefill_interference",
            {"prefill_interference": 400, "prefill": 40, "decode": 180},
        ),
        (
            [*((f"ahead-{n}", LATER, 20, 30) for n in range(4)), ("slow", LATER + 10)],
            "queue",
            {"queue": 670, "prefill": 40, "decode": 180},
        ),
        (
            [("slow", LATER, 20, 10, (4, 500)), ("other", LATER - 100, 20, 60)],
            "preemption",
            {"preemption": 500, "prefill": 40, "decode": 160},
        ),
    ],
)
def test_each_kind_of_load_is_named_with_its_time(requests, cause, expected_ms, on_gpu):
    slow = explain(simulate(background() + [Request(*own) for own in requests], on_gpu=on_gpu))
    assert slow.cause == cause
    assert parts_ms(slow) == pytest.approx(expected_ms, abs=3)


def test_a_queue_says_behind_how_many():
    ahead = [Request(f"ahead-{n}", LATER, 20, 30) for n in range(4)]
    slow = explain(simulate([*background(), *ahead, Request("slow", LATER + 10)]))
    assert slow_request(slow).startswith(
        "request slow took 890 ms (usual: 220 ms): 670 ms queued behind 4 running requests, 180 ms"
    )


def test_the_cause_is_what_differs_and_not_what_is_largest():
    usual = [Request(f"usual-{n}", 5000 * n, output=100) for n in range(15)]
    tables = simulate([*usual, Request("slow", LATER, 420, 100)])
    slow = explain(tables)
    assert (slow.parts[0].cause, slow.cause) == ("decode", "long_prompt")
    assert explain(tables, "usual-0").cause is None


@pytest.mark.parametrize(("on_gpu", "cause"), [(False, "slow_steps"), (True, "gpu_time")])
def test_slower_steps_are_told_from_more_work_even_if_they_last_most_of_the_session(on_gpu, cause):
    requests = [*background(), Request("slow", LATER, output=11)]
    slow = explain(simulate(requests, lambda now: 30 * (now > 9000), on_gpu))
    assert slow.cause == cause
    assert parts_ms(slow)[cause] == pytest.approx(11 * 30, rel=0.05)


def test_slower_steps_take_the_hosts_cause():
    tables = simulate(
        [*background(), Request("slow", LATER)], lambda now: 300 * (now == LATER + 80)
    )
    [step] = [row for row in tables["steps"] if row["start_ns"] == (LATER + 80) * MS]
    pause = {"start_ns": step["start_ns"] + MS, "end_ns": step["start_ns"] + 301 * MS}
    tables["gc_pauses"].append(pause | {"pid": WORKER, "tid": WORKER, "step_id": step["step_id"]})
    slow = explain(tables)
    assert slow.cause == "gc"
    assert parts_ms(slow)["gc"] == pytest.approx(300, abs=5)


def test_a_request_is_explained_by_its_own_engine_of_two():
    tables = simulate([*background(), Request("slow", LATER, output=40)])
    simulate([*background(), Request("other", LATER + 100, 400)], tables=tables, pid=WORKER + 1)
    assert parts_ms(explain(tables)).keys() == {"long_output", "decode", "prefill"}


def test_a_request_that_its_client_gave_up_in_the_queue_was_queued():
    tables = simulate([*background(), *(Request(f"ahead-{n}", LATER, 20, 60) for n in range(4))])
    facts = {"request_id": "slow", "prompt_tokens": 20, "finish_reason": "abort"}
    tables.step("request", LATER + 200, LATER + 1000, **facts)
    slow = explain(tables)
    assert (slow.cause, slow.queued_behind, parts_ms(slow)) == ("queue", 4, {"queue": 800})


def test_an_open_request_of_an_engine_that_stopped_is_stalled():
    tables = simulate(background())
    tables.step("request", 19_100, None, request_id="slow", prompt_tokens=20)
    tables.step("other", 30_000, 30_001, pid=9)
    slow = explain(tables)
    assert (slow.is_open, slow.cause) == (True, "stalled")


@pytest.mark.parametrize(
    ("prompt", "first_ms", "gaps_ms", "cause"),
    [
        (200, 400, [10] * 9, "long_prompt"),
        (20, 40, [10] * 49, "long_output"),
        (20, 40, [10, 400, *[10] * 7], "slow_steps"),
        (22, 400, [10] * 9, "slow_steps"),
    ],
)
def test_a_program_that_only_gives_tokens_is_explained_too(prompt, first_ms, gaps_ms, cause):
    tables = Tables()

    def add(request_id, start, prompt, first_ms, gaps_ms):
        times = [start + first_ms + sum(gaps_ms[:n]) for n in range(len(gaps_ms) + 1)]
        facts = {"request_id": request_id, "prompt_tokens": prompt}
        tables.step("generate", start, times[-1], tokens_ms=times, **facts)

    for number in range(20):
        add(number, 1000 * number, 20, 40, [10] * 9)
    add("slow", LATER, prompt, first_ms, gaps_ms)
    assert explain(tables).cause == cause


def test_one_step_is_explained_only_if_it_is_a_request():
    tables = simulate([*background(), Request("slow", LATER, 520)])
    engine_step, *_, request = (row["step_id"] for row in tables["steps"])
    assert explain_request(tables.bundle(), None, request).cause == "long_prompt"
    assert explain_request(tables.bundle(), None, engine_step) is None
