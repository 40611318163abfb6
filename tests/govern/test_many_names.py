"""Very many step names are judged as arrays, and must fare as each would alone."""

import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from rich.console import Console
from support.timelines import session_of

from aco.analyze.summary import summarize
from aco.api.lake import open_lake
from aco.arrays.histogram import histogram_of
from aco.govern.regression import comparison, screening
from aco.govern.regression.baseline import read_baseline, write_baseline
from aco.govern.regression.gate import Gate
from aco.govern.regression.runs import Durations
from aco.govern.regression.side import side_of_durations
from aco.govern.sla import many_names
from aco.govern.sla.evaluate import SlaResult
from aco.govern.sla.limits import read_sla
from aco.govern.sla.session_figures import SessionFigures
from aco.jobs.history import read_history
from aco.present.terminal.check import print_check
from aco.present.terminal.diff import print_verdict
from aco.present.terminal.summary import print_summary
from aco.store.bundle import Bundle
from aco.store.metadata import Metadata
from aco.store.schema import TABLES

SLA = """limits:
- {median: {max: 1200us, warn: 1ms}, p99: 20us, mean: 1ms, slowest: 2ms, memory: 1GB, power: 3W}
- {throughput: 300/s, step_rate: 200/s, error_rate: 1%, ttft_p99: 1s}
- {ttft_median: 2us, inter_token_p90: 1us, inter_token_mean: 1us, queue_median: 1s}
- {step: "n1*", p90: 1ms}
"""


def printed(printer, result):
    console = Console(width=200)
    with console.capture() as captured:
        printer(console, result)
    return captured.get()


def varied_session(rolled_up):
    draw, at, tables = random.Random(0), 0, {"steps": [], "rollups": [], "tokens": []}
    for number in range(60):
        name, usual_ns, on_gpu = f"n{number}", draw.choice([10**4, 10**6]), draw.choice([0, 0.5, 3])
        lengths = [int(usual_ns * draw.uniform(1, 1.4)) for _ in range(draw.choice([1, 2, 25]))]
        rows = []
        for length in lengths:
            row = {"name": name, "start_ns": at, "end_ns": at + length, "pid": 1, "tid": 1}
            row |= {"failed": draw.random() < 0.05, "device_ns": int(length * on_gpu) or None}
            row["step_id"] = at + 1
            tables["tokens"] += [
                row | {"position": place, "count": 1 + place, "gap_ns": draw.randrange(4000)}
                for place in range(number % 3)
            ]
            rows.append(row | {"device_reason": None if number % 7 or on_gpu else "overlap"})
            at += 4 * length
        tables["steps"] += rows[rolled_up:]
        spread = {
            "count": len(rows),
            "total_ns": sum(lengths),
            "max_ns": max(lengths),
            "end_ns": at,
        }
        for prefix, factor in (("", 1), ("device_", on_gpu)):
            own = histogram_of([int(length * factor) for length in lengths if factor])
            spread |= {f"{prefix}buckets": own.buckets, f"{prefix}counts": own.counts}
        tables["rollups"] += [rows[0] | spread | {"failed": 0}] * rolled_up
    held = {name: pa.Table.from_pylist(rows, TABLES[name].schema) for name, rows in tables.items()}
    return Bundle(None, Metadata("varied", "recording", "complete"), held)


@pytest.mark.parametrize("rolled_up", [False, True])
def test_an_sla_finds_for_all_names_at_once_what_it_finds_for_each(rolled_up, monkeypatch):
    Path("sla.yaml").write_text(SLA)
    bundle, sla = varied_session(rolled_up), read_sla(Path("sla.yaml"))
    summary = summarize(bundle)
    monkeypatch.setattr(many_names, "FEWEST_NAMES", 1)
    together = many_names.evaluate_session(sla, SessionFigures(bundle, summary))
    monkeypatch.setattr(many_names, "FEWEST_NAMES", 1000)
    assert together == many_names.evaluate_session(sla, SessionFigures(bundle, summary))
    assert {own.status for own in together} == {"pass", "warn", "inconclusive", "breach"}

    text = printed(print_check, SlaResult(1, None, "breach", together, []))
    assert f"Not shown: {len(together) - 40} more findings" in text
    assert " pass " not in text.partition("\n")[2]
    assert "Not shown: 40 more names" in printed(print_summary, summary)


def varied_side(seed, names, slower):
    draw, by_name = np.random.default_rng(seed), {}
    for number in range(names):
        usual_ns, runs = 10**6 * (names - number), []
        for _ in range(3 + number % 3):
            times_ns = usual_ns * draw.normal(slower.get(number, 1), 0.03 ** (2 - number % 2), 1)
            runs.append(Durations(times_ns))
            if number % 4 == 0:
                runs[-1] = Durations(times_ns / 3, device=runs[-1], device_source="events")
        by_name[f"n{number}"] = runs
    return side_of_durations(by_name)


def test_a_diff_lists_the_costliest_and_the_worst_names_and_counts_the_rest(monkeypatch):
    base, new = varied_side(0, 90, {}), varied_side(1, 90, {88: 1.1, 86: 2, 70: 0.5})
    whole = comparison.compare_sides(base, new)
    monkeypatch.setattr(screening, "_COSTLIEST", 3)
    for module in (screening, comparison):
        monkeypatch.setattr(module, "MOST_LISTED", 8)
    found = comparison.compare_sides(base, new)
    assert (found.name, found.severity, found.by_name["n88"].clock) == ("n86", "high", "device")
    assert found.by_name == {name: whole.by_name[name] for name in found.by_name}
    assert [*found.by_name][:3] == ["n0", "n1", "n2"]
    others = [own.verdict for name, own in whole.by_name.items() if name not in found.by_name]
    assert found.unlisted == Counter(others)
    assert found.unlisted.keys() == {"inconclusive", "improvement", "pass"}
    assert Gate("never", require_verdict=True).exit_status(replace(found, by_name={})) == 4
    assert "Not shown: 82 more names (" in printed(print_verdict, found)


def test_new_stalls_of_a_cheap_name_are_not_crowded_out_by_noisy_names(monkeypatch):
    def side(level, stall):
        by_name = {
            f"noisy{number}": [Durations(np.full(20, level * ns)) for ns in (1e6, 2e6, 3e6)]
            for number in range(12)
        }
        by_name["stalled"] = [Durations(np.append(np.full(19, 1000.0), 1000 * stall))] * 3
        return side_of_durations(by_name)

    monkeypatch.setattr(screening, "_COSTLIEST", 3)
    for module in (screening, comparison):
        monkeypatch.setattr(module, "MOST_LISTED", 8)
    found = comparison.compare_sides(side(1, 1), side(1.02, 21))
    assert (found.name, found.verdict, found.statistic) == ("stalled", "regression", "mean")
    assert found.delta_pct == pytest.approx(100)


def test_a_baseline_of_very_many_names_is_read_back_whole():
    side = varied_side(0, 400, {})
    side.steps['a "naïve" name'] = side.steps["n0"]
    write_baseline(Path("base.json"), side)
    assert read_baseline(Path("base.json")) == side


def test_history_keeps_to_the_costliest_names_unless_one_is_asked_for():
    steps = [{"name": f"n{n}", "start_ns": 0, "end_ns": 1000 - n, "pid": 1} for n in range(520)]
    lakes = [open_lake(str(session_of(steps=steps).path))]
    history = read_history(lakes)
    assert {own.step for own in history.series} == {f"n{n}" for n in range(500)}
    assert history.names_left_out == 20
    assert [own.level_ns for own in read_history(lakes, "n519").series] == [481]
