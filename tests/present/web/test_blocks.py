"""The report's timeline: stacking slices, and merging them to fit a budget."""

import base64
import json
import random
import zlib
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.pieces import in_small_pieces
from support.timelines import kernel, row, session_of

from aco.api.session import bundle_of
from aco.present.web import lanes
from aco.present.web.blocks import Merger, Slices
from aco.present.web.depths import sort_by_depth
from aco.present.web.timeline import pack_timeline

PAIRS = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 40)), min_size=1, max_size=30)


def unpacked(timeline):
    return json.loads(zlib.decompress(base64.b64decode(timeline.data)))


@given(PAIRS)
def test_slices_of_one_depth_never_overlap(pairs):
    starts, lengths = np.array(pairs).T
    order, depths = sort_by_depth(starts, starts + lengths)
    assert sorted(order) == list(range(len(pairs)))
    for (a, depth), (b, next_depth) in pairwise(zip(order, depths, strict=True)):
        assert next_depth == depth + 1 or (
            next_depth == depth and starts[a] + lengths[a] <= starts[b]
        )


@given(PAIRS, st.integers(1, 30), st.integers(1, 5))
def test_merging_keeps_the_budget_every_slice_and_all_their_time(pairs, budget, batches):
    gaps, lengths = np.array(pairs).T
    ends, names = np.cumsum(gaps + lengths), np.arange(len(pairs))
    slices, merger = (
        Slices(names * 0, ends - lengths, ends, names, names, names * 0),
        Merger(1, budget),
    )
    for own in np.array_split(names, batches):
        merger.add(slices[own])
    merged = merger.finish()
    blocks = merged.blocks
    assert len(blocks.counts) <= budget
    assert len(blocks.counts) == len(pairs) or len(pairs) > budget
    members = np.split(names, np.cumsum(blocks.counts)[:-1])
    for number, own in enumerate(members):
        assert blocks.busy_ns[number] == lengths[own].sum()
        assert blocks.ends[number] == ends[own[-1]]
        assert lengths[blocks.names[number]] == lengths[own].max()
        assert len(own) == 1 or lengths[own].max() < merged.cell_ns


def test_the_step_in_focus_keeps_every_slice():
    kernels = [kernel("inside" if 500 <= n < 510 else "k", 10 * n, 10 * n + 5) for n in range(1000)]
    timeline = pack_timeline(bundle_of(session_of(kernels=kernels)), {}, [(5000, 5095)], budget=50)
    data = unpacked(timeline)
    [blocks] = data["tracks"][0]["rows"]
    assert (sum(blocks["counts"]), timeline.blocks <= 50) == (1000, True)
    assert blocks["names"].count(data["names"].index("inside")) == 10
    assert "990 slices shorter than" in timeline.notes[0]


@pytest.mark.parametrize("budget", [200, 10_000])
def test_a_timeline_is_the_same_however_its_rows_are_stored_and_read(budget, monkeypatch):
    chance, steps, spans = random.Random(0), [], [row("all along", 0, 10**6, span_id=1)]
    for number in range(2, 1200, 4):
        start, tid = 700 * number, chance.choice((1, 2))
        # Steps overlap, as on an event loop, and spans nest.
        steps.append(row("step", start, start + chance.randrange(500, 9000), step_id=number))
        for depth in range(1, 4):
            end = start + 900 - 100 * depth - chance.randrange(90)
            spans.append(row(f"in {depth}", start + depth, end, span_id=number + depth, tid=tid))
    attributes = [own | {"key": "k", "int_value": own["start_ns"]} for own in steps + spans[::7]]
    bundle = bundle_of(session_of(steps=steps, spans=spans, attributes=attributes))
    whole = pack_timeline(bundle, {}, [(7000, 12_000), (0, 10**6)], budget, linked=[10])
    assert whole.slices == len(steps) + len(spans)
    monkeypatch.setattr(lanes, "_WINDOW_ROWS", 50)
    for is_shuffled in (False, True):
        cut = in_small_pieces(bundle, 100, is_shuffled)
        assert pack_timeline(cut, {}, [(7000, 12_000), (0, 10**6)], budget, linked=[10]) == whole


def test_what_is_left_out_is_counted():
    session = session_of(
        spans=[row("deep", n, 100 - n) for n in range(50)] + [row("backwards", 9, 1)],
        operators=[row("op", 0, 1, tid=tid) for tid in range(165)],
        open_steps=[row("unfinished", 40, None)],
    )
    timeline = pack_timeline(bundle_of(session), {})
    assert timeline.notes == [
        "Slices left out, without valid times: 1.",
        "Slices left out, on 7 further tracks: 7.",
        "Slices left out, more than 48 deep: 2.",
    ]
    [unfinished] = [own for own in unpacked(timeline)["tracks"] if "unfinished" in own["label"]]
    assert unfinished["rows"][0]["lengths"] == [60]


def test_threads_that_only_slept_get_no_track():
    events = [row("blocked", 0, 90, tid=tid) for tid in (1, 2, 3)] + [
        row("run_queue", 90, 95, tid=3)
    ]
    session = session_of(steps=[row("step", 0, 100, tid=1)], os_events=events)
    timeline = pack_timeline(bundle_of(session), {})
    assert [track["label"] for track in unpacked(timeline)["tracks"]] == [
        "steps · thread 1",
        "OS events · thread 1",
        "OS events · thread 3",
    ]
    assert timeline.notes == ["Slices left out, on threads that only slept: 1."]
