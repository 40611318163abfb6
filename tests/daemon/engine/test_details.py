"""Attributes, tokens, spans and stacks on their way through the engine."""

import json
import time
from collections import Counter

import pytest
from support.engines import WatchedEngine, client, metadata_of
from support.programs import ROOT, rows, sessions, wait_for

import aco
from aco.daemon.engine.types import Joined, Outlier

TROUBLED = (
    f"import json; sys.path.append({str(ROOT / 'tests')!r})\nfrom support.troubled import *\n"
)


def rolling_sessions():
    return sorted(map(aco.open, sessions("lake")), key=lambda own: metadata_of(own).start_ns)


def test_outliers_are_judged_like_with_like():
    with WatchedEngine() as engine, client(TROUBLED) as program:
        program("took('first', 0); served()")
        for seed in range(6):
            program(f"mixed_traffic(500, {seed}); aco.flush()")
        assert engine.all(Outlier) == []
        # Many ordinary steps of this name have taken longer.
        program("took('engine', S, phase='decode', tokens=1, batch_size=1); aco.flush()")
        outlier = engine.next(Outlier)
    assert dict(outlier.shape) == {"phase": "decode", "tokens": 1, "batch_size": 1}
    assert outlier.median_ns == pytest.approx(250e6, rel=0.1)


def test_a_long_answer_is_no_outlier_and_a_slow_one_is():
    answer = "t = begin_request('answer', {0} * S); t.token(); t.token({1} - 1); t.end()"
    with WatchedEngine() as engine, client(TROUBLED) as program:
        program("took('first', 0); served()")
        for count in [2, 3, 4] * 15 + [100]:
            program(answer.format(count, count))
        program("aco.flush()")
        assert engine.all(Outlier) == []
        program(answer.format(30, 3) + "; aco.flush()")
        assert dict(engine.next(Outlier).shape)["output_tokens"] == 3


def test_the_manual_s_query_gives_a_span_s_p99_from_rolling_sessions():
    query = (ROOT / "docs/daemon.md").read_text().split("```sql\n")[1].split("```")[0]
    with WatchedEngine(overhead_budget=1) as engine, client(TROUBLED) as program:
        program("took('first', 0); served()")
        bounds_ns = json.loads(program("answer = json.dumps(tokenize(150)); aco.flush()"))
        engine.rotate()
        bounds_ns += json.loads(program("answer = json.dumps(tokenize(150))"))
        program.end()
    [[p99_ns]] = (row.values() for row in aco.sql(query, "lake").to_pylist())
    least_ns, most_ns = (sorted(own)[296] for own in zip(*bounds_ns, strict=True))
    assert 5e6 <= least_ns <= p99_ns * 1.008
    assert p99_ns <= most_ns * 1.008
    stored = rolling_sessions()
    assert [sum(own["count"] for own in rows(each, "span_rollups")) for each in stored] == [150] * 2
    assert Counter(own["key"] for each in stored for own in rows(each, "attributes")) == {
        "number": 300
    }


def test_a_step_has_its_attributes_in_the_session_where_it_ends():
    with WatchedEngine() as engine, client() as program:
        program("t = aco.begin('request', request_id='7f3', note='x' * 200); served()")
        engine.rotate()
        program("t.set(tier='free'); t.end()")
        program.end()
    found = {own["key"]: own["text_value"] for own in rows(rolling_sessions()[1], "attributes")}
    assert found == {"request_id": "7f3", "note": "x" * 200, "tier": "free"}


@pytest.mark.parametrize("forgets_first", [True, False])
def test_a_step_that_began_before_an_incident_s_history_keeps_its_description(forgets_first):
    with WatchedEngine(flight_s=60) as engine, client() as program:
        program("steps(1, 'old'); served()")
        process = engine.next(Joined).process
        program("t = aco.trace('request', request_id='7f3', note='x' * 200, tier='free')")
        program("t.__enter__(); t.token(); s = aco.span('part', layer=3); s.__enter__()")
        program("aco.mark('early'); aco.flush()")
        if forgets_first:
            engine.configure(engine.options(flight_s=0.2))
            wait_for(lambda: not rows(engine.capture(process), "marks") or time.sleep(0.5))
        else:
            # The end then falls in a later segment, while the first is still there.
            time.sleep(1.1)
        engine.configure(engine.options(flight_s=16))
        program("s.__exit__(None, None, None); t.set(tier='paid'); t.token()")
        program("t.__exit__(None, None, None); aco.flush()")
        incident = engine.capture(process)
    values = [
        (own["key"], own["text_value"] or own["int_value"]) for own in rows(incident, "attributes")
    ]
    assert sorted(values) == [
        ("layer", 3),
        ("note", "x" * 200),
        ("request_id", "7f3"),
        ("tier", "paid"),
    ]
    assert sorted(own["position"] for own in rows(incident, "tokens")) == [0, 1]
    assert metadata_of(incident).dropped == {}


def test_each_rolling_session_has_top_functions_and_its_slow_step_s_code():
    with WatchedEngine() as engine, client(TROUBLED) as program:
        program("took('first', 0); served()")
        for request_id in ("one", "two"):
            program(f"warm_up(); slow_request({request_id!r}); aco.flush()")
            wait_for(lambda: rows(aco.open(program("answer = aco.flush()")), "stack_samples"))
            engine.rotate()
        program.end()
    for session, request_id in zip(rolling_sessions(), ("one", "two"), strict=False):
        summary = session.summary()
        assert "serialise" in [own.function for own in summary.code.top[:2]]
        slowest = summary.forensics.slowest_steps[0]
        assert slowest.attributes == {"request_id": request_id}
        assert slowest.code[0].function == "serialise"
