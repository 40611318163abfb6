"""Which steps are alike: those of one name and phase, and of about the same size."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.columns import durations_ns
from aco.arrays.fits import cost_of, fit_costs
from aco.arrays.integers import groups, integers
from aco.store.attributes import attribute_numbers, attribute_rows, attribute_texts
from aco.store.bundle import Bundle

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
_FEWEST_PEERS, _PEERS_REACH = 25, 0.1


@dataclass(frozen=True)
class Sizes:
    """The phase and the sizes of some steps."""

    # An index into `phase_names`, whose last entry is None.
    phases: np.ndarray
    phase_names: list[str | None]
    # The sizes that any step has. `values` has a column for each, with 0 where a step lacks it.
    keys: list[str]
    values: np.ndarray

    def __getitem__(self, kept: np.ndarray) -> "Sizes":
        return Sizes(self.phases[kept], self.phase_names, self.keys, self.values[kept])


def read_sizes(bundle: Bundle, steps: pa.Table) -> Sizes:
    """`steps` needs `STEP_COLUMNS`."""
    rows, ids = attribute_rows(bundle, [_PHASE, *SIZES]), integers(steps, "step_id")
    given = set(pc.unique(rows["key"]).to_pylist())
    others = {"items": steps["items"], "output_tokens": _token_counts(bundle, steps)}
    found = {}
    for key in SIZES:
        values = attribute_numbers(rows, key, ids) if key in given else None
        if (other := others.get(key)) is not None and other.null_count < len(other):
            counted = other.cast(pa.float64(), safe=False).to_numpy()
            values = counted if values is None else np.where(np.isnan(values), counted, values)
        if values is not None and (is_size := np.isfinite(values) & (values > 0)).any():
            found[key] = np.where(is_size, np.minimum(values, 2.0**63), 0)
    phases, names = np.zeros(len(ids), np.int64), []
    if _PHASE in given:
        texts = attribute_texts(rows, _PHASE, ids).combine_chunks().dictionary_encode()
        if len(texts.dictionary) <= _MOST_PHASES:
            names = texts.dictionary.to_pylist()
            phases = np.asarray(texts.indices.fill_null(len(names))).astype(np.int64)
    columns = np.array([*found.values()]).reshape(len(found), len(ids))
    return Sizes(phases, [*names, None], list(found), columns.T)


def _token_counts(bundle: Bundle, steps: pa.Table) -> pa.ChunkedArray | None:
    tokens = bundle.table("tokens", ["step_id", "count"])
    if tokens.num_rows == 0:
        return None
    counts = tokens.group_by("step_id").aggregate([("count", "sum")])
    places = pc.index_in(steps["step_id"], counts["step_id"].combine_chunks(), skip_nulls=True)
    return counts["count_sum"].take(places)


@dataclass(frozen=True)
class LikeSteps:
    """What each of some steps should be compared with."""

    sizes: Sizes
    lengths: np.ndarray
    # A number for each step, which it shares with those of its name and phase.
    kinds: np.ndarray
    # The median duration of the steps that are like each.
    usual_ns: np.ndarray
    # As `sizes.values`: where a size is so rare that the step is compared with the common one.
    is_rare: np.ndarray

    @property
    def is_slow(self) -> np.ndarray:
        return np.asarray(self.lengths > SLOW_RATIO * self.usual_ns)

    def peers(self, row: int) -> np.ndarray:
        """The rows of the steps that are like this one, itself included."""
        rows = np.flatnonzero(self.kinds == self.kinds[row])
        distances = np.abs(np.log((self.usual_ns[rows] + 1) / (self.usual_ns[row] + 1)))
        last = min(_FEWEST_PEERS, len(rows)) - 1
        return np.asarray(rows[distances <= max(np.partition(distances, last)[last], _PEERS_REACH)])


def read_like_steps(bundle: Bundle, steps: pa.Table) -> LikeSteps:
    """`steps` needs their names and times, and `STEP_COLUMNS`."""
    sizes, lengths = read_sizes(bundle, steps), durations_ns(steps)
    names = np.asarray(steps["name"].combine_chunks().indices.fill_null(-1))
    kinds, usual_ns = np.zeros(len(names), np.int64), np.zeros(len(names), np.int64)
    is_rare = np.zeros(sizes.values.shape, bool)
    for kind, ((_, phase), rows) in enumerate(groups(names, sizes.phases).items()):
        kinds[rows], values = kind, sizes.values[rows]
        if len(rows) < _FEWEST_FITTED or not np.ptp(values, axis=0).any():
            usual_ns[rows] = round(np.median(lengths[rows]))
            continue
        # A long answer is ordinary however rare it is, and so is any size within a phase.
        if sizes.phase_names[phase] is None:
            is_rare[rows] = _rare(values) & (np.array(sizes.keys) != "output_tokens")
        common = np.where(is_rare[rows], np.median(values, axis=0), values)
        is_fitted = ~is_rare[rows].any(axis=1)
        usual_ns[rows] = np.rint(_expected_ns(common, lengths[rows], is_fitted))
    return LikeSteps(sizes, lengths, kinds, usual_ns, is_rare)


def _rare(values: np.ndarray) -> np.ndarray:
    common = np.percentile(values, 90, axis=0, method="lower")
    return np.asarray((values > _RARE_RATIO * common) & (common > 0))


def _expected_ns(sizes: np.ndarray, lengths: np.ndarray, is_fitted: np.ndarray) -> np.ndarray:
    """The median duration for each row of sizes, going by the rows in `is_fitted`."""
    is_fitted = is_fitted | ~is_fitted.any()
    expected_ns = cost_of(sizes, fit_costs(sizes[is_fitted], lengths[is_fitted]))
    # Where there are enough steps of one size, they correct the straight line.
    bands = np.rint(np.log2(expected_ns) * _BANDS_IN_OCTAVE).astype(np.int64)
    for rows in groups(bands).values():
        if len(own := rows[is_fitted[rows]]) >= _FEWEST_IN_BAND:
            expected_ns[rows] *= np.median(lengths[own] / expected_ns[own])
    return expected_ns
