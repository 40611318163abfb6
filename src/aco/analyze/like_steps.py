"""Which steps are alike: those of one name and phase, and of about the same size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from aco.analyze.step_rows import StepRows
from aco.arrays.fits import cost_of, evenly_spaced, fit_costs
from aco.arrays.grouped import Grouped, Ranked
from aco.arrays.ids import IdIndex
from aco.arrays.integers import batches, integers, narrow_integers, narrowed
from aco.store.attributes import keys_among, read_labels, read_numbers
from aco.store.bundle import Bundle
from aco.store.narrow import make_room

# `items` is also a column of the steps, and `output_tokens` is also counted by `t.token()`.
SIZES = ("tokens", "batch_size", "prompt_tokens", "output_tokens", "items")
STEP_COLUMNS = ["step_id", "items"]
SLOW_RATIO = 1.25

_PHASE = "phase"
# A text that takes more values than this is no phase.
_MOST_PHASES = 16
# An input is rare, and so can be the reason for a slow step, from this many times the 90th
# percentile of its size.
_RARE_RATIO = 3
_FEWEST_FITTED, _FEWEST_IN_BAND, _BANDS_IN_OCTAVE = 5, 9, 3
_BAND_COUNT = 256
_FEWEST_PEERS, _PEERS_REACH = 25, 0.1


@dataclass(frozen=True)
class Sizes:
    """The phase and the sizes of some steps."""

    # An index into `phase_names`, whose last entry is None.
    phases: np.ndarray
    phase_names: list[str | None]
    # The sizes that any step has, and each step's value of each, or 0. Whole numbers are narrowed.
    keys: list[str]
    columns: list[np.ndarray]

    def __getitem__(self, kept: np.ndarray | slice) -> "Sizes":
        columns = [own[kept] for own in self.columns]
        return Sizes(self.phases[kept], self.phase_names, self.keys, columns)

    @property
    def values(self) -> np.ndarray:
        """A new array of floats, with a row for each step and a column for each key."""
        return np.array(self.columns, float).reshape(len(self.keys), len(self.phases)).T


def read_sizes(bundle: Bundle, steps: pa.Table) -> Sizes:
    """`steps` needs `STEP_COLUMNS`."""
    given, ids = keys_among(bundle, [_PHASE, *SIZES]), narrow_integers(steps, "step_id")
    found = {}
    for key in SIZES:
        values = read_numbers(bundle, key, ids) if key in given else None
        counted = None
        if key == "items" and steps["items"].null_count < steps.num_rows:
            counted = steps["items"].fill_null(0).to_numpy()
        elif key == "output_tokens" and bundle.row_count("tokens"):
            counted = _token_counts(bundle, ids)
        if values is not None and counted is not None:
            np.copyto(values, counted, where=np.isnan(values))
        if (values := counted if values is None else values) is not None:
            found[key] = _as_sizes(values)
    found = {key: own for key, own in found.items() if own.any()}
    phases, names = np.zeros(len(ids), np.int8), list[str]()
    if _PHASE in given:
        phases, names = read_labels(bundle, _PHASE, ids, _MOST_PHASES)
    return Sizes(phases, [*names, None], list(found), list(found.values()))


def _as_sizes(values: np.ndarray) -> np.ndarray:
    """The values, with 0 for any that cannot be a size."""
    parts = [np.empty(0, np.int8)]
    for batch in batches(len(values)):
        own = values[batch].astype(float)
        own = np.where(np.isfinite(own) & (own > 0), np.minimum(own, 2.0**63), 0)
        is_whole = own.max() < 2**31 and (own == np.floor(own)).all()
        parts.append(narrowed(own.astype(np.int32)) if is_whole else own)
    return np.concatenate(parts)


def _token_counts(bundle: Bundle, ids: np.ndarray) -> np.ndarray:
    index, counts = IdIndex(ids), np.zeros(len(ids) + 1, np.int64)
    for tokens in bundle.pieces("tokens", ["step_id", "count"]):
        rows = index.rows_of(integers(tokens, "step_id"))
        np.add.at(counts, rows, tokens["count"].fill_null(0).to_numpy())
    # The last entry has taken the tokens of other steps, and is also that of a step without an id.
    counts[-1] = 0
    return counts[index.rows_of(ids)] if index.has_repeats else counts[:-1]


@dataclass(frozen=True)
class LikeSteps:
    """What each of some steps should be compared with."""

    sizes: Sizes
    lengths: np.ndarray
    # A number for each step, which it shares with those of its name and phase.
    kinds: np.ndarray
    # The median duration of the steps that are like each. Its type is as `StepRows.lengths`.
    usual_ns: np.ndarray
    # As `sizes.values`: where a size is so rare that the step is compared with the common one.
    is_rare: np.ndarray

    @cached_property
    def is_slow(self) -> np.ndarray:
        is_slow = np.empty(len(self.lengths), bool)
        for own in batches(len(is_slow)):
            is_slow[own] = self.lengths[own] > SLOW_RATIO * self.usual_ns[own]
        return is_slow

    def peers(self, row: int) -> np.ndarray:
        """The rows of the steps that are like this one, itself included."""

        def of_its_kind() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for own in batches(len(self.kinds)):
                rows = np.flatnonzero(self.kinds[own] == self.kinds[row]) + own.start
                yield rows, np.abs(np.log((self.usual_ns[rows] + 1) / (self.usual_ns[row] + 1)))

        nearest = np.empty(0)
        for _, distances in of_its_kind():
            nearest = np.sort(np.append(nearest, distances))[:_FEWEST_PEERS]
            if len(nearest) == _FEWEST_PEERS and nearest[-1] <= _PEERS_REACH:
                break
        reach, kind = max(nearest[-1], _PEERS_REACH), np.int32 if len(self.kinds) < 2**31 else int
        return np.concatenate([rows[far <= reach].astype(kind) for rows, far in of_its_kind()])


def read_like_steps(bundle: Bundle, steps: StepRows) -> LikeSteps:
    sizes, lengths, kinds = read_sizes(bundle, steps.table), steps.lengths, steps.names
    medians_ns = steps.median_lengths
    if (phase_count := len(sizes.phase_names)) > 1:
        codes = narrowed(kinds.codes.astype(np.int32) * phase_count + sizes.phases)
        kinds = Grouped(codes, kinds.count * phase_count)
        medians_ns = kinds.medians(lengths)
    usual_ns = np.rint(medians_ns).astype(lengths.dtype)[kinds.codes]
    is_rare = np.zeros((len(steps), len(sizes.keys)), bool)
    make_room(len(steps))
    if not sizes.keys:
        return LikeSteps(sizes, lengths, kinds.codes, usual_ns, is_rare)

    has_phase = np.arange(kinds.count) % phase_count < phase_count - 1
    varies, limits, medians = map(
        np.array, zip(*(_spread(kinds, own) for own in sizes.columns), strict=True)
    )
    is_sized = varies.any(axis=0) & (kinds.counts >= _FEWEST_FITTED)
    # A long answer is ordinary however rare it is, and so is any size within a phase.
    limits[:, has_phase | ~is_sized] = limits[np.array(sizes.keys) == "output_tokens"] = np.inf
    for own in batches(len(steps)):
        is_rare[own] = sizes[own].values > limits.T[kinds.codes[own]]

    def common_sizes(rows: np.ndarray | slice) -> np.ndarray:
        return np.where(is_rare[rows], medians.T[kinds.codes[rows]], sizes[rows].values)

    is_common = np.asarray(~is_rare.any(axis=1))
    for own, times_ns in _expected_ns(common_sizes, lengths, kinds, is_sized, is_common):
        if times_ns.max() >= 2**30:
            usual_ns = usual_ns.astype(np.int64, copy=False)
        usual_ns[own] = np.where(is_sized[kinds.codes[own]], np.rint(times_ns), usual_ns[own])
    return LikeSteps(sizes, lengths, kinds.codes, usual_ns, is_rare)


def _spread(kinds: Grouped, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each kind: whether a size varies, above what it is rare, and its median."""
    ranked = kinds.ranked(sizes)
    least, common, most = (ranked.lower_percentiles(at).astype(float) for at in (0, 90, 100))
    return most > least, np.where(common > 0, _RARE_RATIO * common, np.inf), ranked.percentiles(50)


def _expected_ns(
    sizes_of: Callable[[np.ndarray | slice], np.ndarray],
    lengths: np.ndarray,
    kinds: Grouped,
    is_sized: np.ndarray,
    is_fitted: np.ndarray,
) -> Iterator[tuple[slice, np.ndarray]]:
    """The median duration for each step's sizes, going by the fitted steps of its kind."""
    if not is_sized.any():
        return
    is_fitted |= (kinds[is_fitted].counts == 0)[kinds.codes]
    is_fitted &= is_sized[kinds.codes]

    def fitted_in(codes: np.ndarray, count: int) -> Grouped:
        """The fitted steps in these groups, and the others in one more."""
        codes = codes.astype(np.min_scalar_type(-count - 1))
        codes[~is_fitted] = count
        return Grouped(codes, count + 1)

    rows = evenly_spaced(fitted_in(kinds.codes, kinds.count))
    rows = rows[is_fitted[rows]]
    costs = fit_costs(sizes_of(rows), lengths[rows].astype(np.int64), kinds[rows])

    def on_the_line(rows: np.ndarray | slice) -> np.ndarray:
        return cost_of(sizes_of(rows), costs[kinds.codes[rows]])

    # Where there are enough steps of one size, they correct the straight line.
    cells = np.empty(len(lengths), np.min_scalar_type(-kinds.count * _BAND_COUNT))
    is_used = np.zeros(kinds.count * _BAND_COUNT, bool)
    for own in batches(len(lengths)):
        bands = np.minimum(np.rint(np.log2(on_the_line(own)) * _BANDS_IN_OCTAVE), _BAND_COUNT - 1)
        cells[own] = kinds.codes[own].astype(np.int64) * _BAND_COUNT + bands.astype(np.int64)
        is_used[cells[own]] = True
    cells = (np.cumsum(is_used, dtype=np.int32) - 1).astype(cells.dtype)[cells]
    fitted = fitted_in(cells, int(is_used.sum()))
    ratios = fitted.arranged(lambda own: lengths[own] / on_the_line(own), np.dtype(float))
    medians = Ranked.sorting(ratios, fitted.bounds[:-1]).percentiles(50)
    del ratios
    factors = np.where(fitted.counts[:-1] >= _FEWEST_IN_BAND, medians, 1)
    for own in batches(len(lengths)):
        yield own, on_the_line(own) * factors[cells[own]]
