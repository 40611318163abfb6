"""Work that is done a part at a time gives what plain Python, or the work done at once, gives."""

import statistics

import numpy as np
import pytest

from aco.arrays import grouped, lane_parts
from aco.arrays.grouped import Grouped
from aco.arrays.ids import IdIndex, IdSet, rows_with
from aco.arrays.in_order import StartIndex
from aco.arrays.integers import NULL, stable_order
from aco.arrays.intervals import LaneIntervals


@pytest.mark.parametrize("width", [3, 1000, 2**40, 2**62])
def test_the_stable_order_is_that_of_sorted(width):
    keys = np.random.default_rng(0).integers(-width, width, (2, 700)) // [[max(width // 4, 1)], [1]]
    keys[0, ::50] = NULL
    assert stable_order(*keys).tolist() == sorted(range(700), key=lambda row: keys[:, row].tolist())


@pytest.mark.parametrize(("spread", "kind"), [(100, np.int8), (300, np.int64), (2**62, np.int64)])
def test_ids_are_found_whether_they_are_dense_sparse_or_narrow(spread, kind):
    ids = np.random.default_rng(1).integers(-spread, spread, 200).astype(kind)
    wanted = np.concatenate([ids[::3], ids[::3].astype(np.int64) + 1, [NULL, 2**63 - 1, 0]])
    expected = [ids.tolist().index(own) if own in ids.tolist() else -1 for own in wanted.tolist()]
    assert IdIndex(ids).rows_of(wanted).tolist() == expected
    assert rows_with(ids, wanted).tolist() == expected
    known = IdSet([ids[:70], np.array([NULL]), ids[70:]])
    assert known.holds(wanted).tolist() == [row >= 0 for row in expected]
    assert len(known) == len(set(ids.tolist()))


def test_a_long_table_is_grouped_in_batches(monkeypatch):
    monkeypatch.setattr(grouped, "_MANY_ROWS", 16)
    codes = np.random.default_rng(2).integers(0, 5, 100).astype(np.int8)
    assert Grouped(codes, 6).order.tolist() == sorted(range(100), key=codes.__getitem__)
    assert Grouped(codes, 6).rows(3).tolist() == [row for row in range(100) if codes[row] == 3]
    medians = [
        statistics.median(row for row in range(100) if codes[row] == own) for own in range(5)
    ]
    assert Grouped(codes, 6).medians(np.arange(100)).tolist() == [*medians, 0]


@pytest.mark.parametrize("seed", range(20))
def test_intervals_that_are_flattened_a_window_at_a_time_are_those_of_the_whole(seed):
    chance = np.random.default_rng(seed)
    lanes, starts = chance.integers(0, 3, 120), chance.integers(0, 300, 120)
    own = LaneIntervals(lanes, starts, starts + chance.geometric(0.08, 120) - 1, np.arange(120))
    pieces, index = [own[first : first + 30] for first in range(0, 120, 30)], StartIndex()
    for number, piece in enumerate(pieces):
        index.add(number, piece.starts)
    parts = list(lane_parts.flattened_in_parts(index.windows(pieces.__getitem__, 10)))
    whole = LaneIntervals.flattened(own.lanes, own.starts, own.ends)
    assert len(parts) > 5

    def listed(intervals):
        return np.column_stack([intervals.lanes, intervals.starts, intervals.ends, intervals.rows])

    assert sorted(np.concatenate([*map(listed, parts)]).tolist()) == listed(whole).tolist()
    asked = lanes[:40], starts[40:80], starts[40:80] + 25
    assert lane_parts.covered(parts, *asked).tolist() == whole.covered(*asked).tolist()
    (places, cut), (expected_places, expected) = (
        lane_parts.within(parts, *asked),
        whole.within(*asked),
    )
    assert (places.tolist(), listed(cut).tolist()) == (
        expected_places.tolist(),
        listed(expected).tolist(),
    )


def test_a_row_that_starts_long_before_its_piece_does_not_have_it_read_for_every_window():
    starts = np.arange(40_000).reshape(40, 1000)
    starts[:, -1] = 0
    pieces, index, reads = [LaneIntervals(own, own, own, own) for own in starts], StartIndex(), []
    for number, piece in enumerate(pieces):
        index.add(number, piece.starts)
    windows = list(index.windows(lambda number: reads.append(number) or pieces[number], 1000))
    assert sum(map(len, windows)) == 40_000
    assert max(map(len, windows)) < 1100
    assert len(reads) <= 3 * 40
