"""Sessions of many segments, of which `t.summary()` and a listing read only a few."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

import aco
from aco._native import note_collector
from aco.analyze.kernels import kernel_groups
from aco.api.lake import open_lake
from aco.spool import assemble, attributes, one_step, tallies
from aco.spool.footers import read_footer
from aco.spool.segments import open_segment
from aco.store.bundle import Bundle
from aco.store.conform import conform
from aco.store.metadata import Metadata
from aco.store.schema import SPOOLED

# Its segments are full at an eighth of this.
CAP = "2M"


@pytest.fixture
def capped(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with aco.record(max_size=CAP, probes=False, stack_hz=0) as recording:
        yield recording


@pytest.fixture
def opened(monkeypatch):
    """The segments that were opened."""
    paths = []
    for module in (one_step, tallies):
        monkeypatch.setattr(
            module,
            "open_segment",
            lambda path, after: paths.append(path) or open_segment(path, after),
        )
    return paths


def serve(steps, name="request"):
    for number in range(steps):
        with aco.trace(name, items=2, number=number) as step:
            for _ in range(50):
                with aco.span("part"):
                    pass
        if number % 100 == 99 or number == steps - 1:
            aco.flush()
    return step


def segments(recording):
    return sorted(recording.path.glob("spool/*.segment"))


def test_a_footer_says_what_its_segment_holds(capped):
    for _ in range(2):
        note_collector("mine", "degraded", 'a "quoted"\nreason, é')
    serve(700)
    first, *_, last = segments(capped)
    segment, footer = open_segment(first, 0), read_footer(first)
    spans, begins = (pa.table(segment.read(name)).to_pydict() for name in ("spans", "step_begins"))
    assert (footer.rows, footer.batches[1]) == (segment.row_counts(), segment.last_batch)
    assert footer.step_ids == [min(begins["step_id"]), max(begins["step_id"])]
    assert footer.times_ns[0] <= min(spans["start_ns"]) < max(spans["end_ns"]) <= footer.times_ns[1]
    assert ("mine", 'a "quoted"\nreason, é') in {(own.subject, own.text) for own in footer.notes(1)}
    Path("damaged").write_bytes(first.read_bytes().replace(b'"spans":', b'"spins":'))
    Path("cut").write_bytes(last.read_bytes()[:5])
    assert (read_footer(Path("damaged")), read_footer(Path("cut"))) == (None, None)


def test_a_step_s_summary_opens_few_segments_and_still_knows_the_session(capped, opened):
    gone = serve(1, "gone")
    serve(2500)
    note_collector("mine", "off", "it says so once")
    serve(500)
    old = serve(1, "old")
    serve(800)
    new = serve(1, "new")
    for name, step in (("old", old), ("new", new)):
        opened.clear()
        summary = step.summary()
        assert (summary.steps.name, summary.steps.count, summary.spans.count) == (name, 1, 50)
        assert len(set(opened)) <= 4 < len(segments(capped))
    whole = capped.session.summary().completeness
    assert summary.completeness.dropped == whole.dropped > 0
    assert summary.completeness.collectors["mine"].reason == "it says so once"
    assert gone.summary().steps.count == 0


def test_a_step_that_fills_several_segments_is_whole_also_once_the_session_is_sealed():
    with aco.record(max_size=CAP, probes=False) as recording:
        with aco.trace("long") as step:
            serve(1000)
        live = step.summary()
        assert len(segments(recording)) > 2
    assert recording.session.table("steps").num_rows == 1
    assert live.spans == step.summary().spans
    assert live.spans.count == 51_000


def listed(**options):
    [entry] = open_lake("sessions", **options).entries()
    return entry


@pytest.mark.parametrize("options", [{"for_listing": True}, {"read_only": True}])
def test_a_listing_reads_only_new_segments_and_has_the_whole_session_s_figures(
    capped, opened, options, monkeypatch
):
    monkeypatch.setattr(tallies, "_FEWEST_BYTES", 0)
    serve(1000)
    assert listed(**options).steps[0].count == 1000
    read, _ = segments(capped)[:-1], opened.clear()
    serve(10, "other")
    assert {own.name: own.count for own in listed(**options).steps} == {
        "request": 1000,
        "other": 10,
    }
    assert opened
    assert not set(opened) & set(read)
    assert not (capped.path / "metrics").exists()
    assert bool(list(capped.path.glob(".saved*"))) == ("for_listing" in options)

    # The size cap removes segments, and a drainer that takes over writes a batch again.
    serve(2500)
    again = segments(capped)[-2]
    shutil.copy(again, again.with_name(again.name.replace("-0.", "-1.")))
    # The recorder goes on, and may remove a segment between the two listings.
    for _ in range(10):
        before = segments(capped)
        quick, whole = listed(**options), listed()
        if segments(capped) == before:
            break
    assert quick.steps[0].count < 3500
    assert quick.steps == [replace(own, traffic=None) for own in whole.steps]
    assert (quick.status, quick.bottleneck) == ("recording", None)


def test_past_its_limit_of_durations_a_listing_has_its_percentiles_from_histograms(
    capped, monkeypatch
):
    monkeypatch.setattr(tallies, "_FEWEST_BYTES", 0)
    monkeypatch.setattr(tallies, "_MOST_DURATIONS", 100)
    serve(501)
    [step], rows = listed(for_listing=True).steps, capped.session.table("steps")
    durations = rows["end_ns"].to_numpy() - rows["start_ns"].to_numpy()
    assert (step.count, step.total_ns) == (501, durations.sum())
    assert step.median_ns == pytest.approx(np.median(durations), rel=0.008)


def test_a_listing_survives_the_size_cap_removing_every_ended_step(capped, monkeypatch):
    monkeypatch.setattr(tallies, "_FEWEST_BYTES", 0)
    serve(10)
    assert listed(for_listing=True).steps[0].count == 10
    with aco.trace("long"):
        serve(3500)
        entry = listed(for_listing=True)
    assert (entry.status, entry.steps) == ("recording", [])


def test_a_tally_has_the_kernels_totals_and_each_gpu_once():
    kernels = {"name": ["gemm", "add", "gemm"], "start_ns": [0, 10, 20], "end_ns": [7, 12, 29]}
    part = SimpleNamespace(rows=lambda end_ns: [("kernels", conform("kernels", pa.table(kernels)))])
    bundle = Bundle(None, Metadata("live", "process"), dict(tallies._tally_of(part, None)))
    totals = {(group.calls, group.total_ns) for group in kernel_groups(bundle)}
    assert totals == {(2, 16), (1, 2)}
    devices = conform("devices", pa.table({"device": [0, 1, 0], "name": ["old", "b", "new"]}))
    assert tallies._latest_descriptions(devices)["name"].to_pylist() == ["new", "b"]


def test_a_long_session_that_is_not_written_is_held_as_parquet(monkeypatch):
    monkeypatch.setattr(assemble, "_MOST_HELD_BYTES", 0)
    with aco.record(probes=False) as recording:
        serve(20)
    peeked = assemble.peek(recording.path)
    assert (peeked.row_count("spans"), "spans" in peeked.held) == (1000, False)
    assert not list(recording.path.rglob("*.parquet"))
    written, _ = assemble.assemble(recording.path)
    assert all(
        peeked.table(name).to_pylist() == written.table(name).to_pylist() for name in SPOOLED
    )


def test_rare_attributes_do_not_hold_back_the_ends_of_a_whole_session(monkeypatch):
    monkeypatch.setattr(attributes, "_HELD_ENDS", 100)
    values = {"step_id": [1, 1], "span_id": [5, 5], "start_ns": [1, 2], "int_value": [7, 8]}
    records = conform("attributes", pa.table(values | {"key": ["k", "k"]}))
    spans = [("spans", pa.table({"span_id": range(n, n + 100)})) for n in range(0, 1000, 100)]
    # The second value is drained after its span's end.
    given = [("attributes", records[:1]), spans[0], ("attributes", records[1:]), *spans[1:]]
    passed = [own for own in attributes.with_last_values(given, Counter()) if own[1].num_rows]
    assert [name for name, _ in passed].index("attributes") == 2
    assert [rows["int_value"].to_pylist() for name, rows in passed if name != "spans"] == [[8]]
