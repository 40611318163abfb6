"""A run's steps by phase and size, so that runs with different traffic can be compared.

A *cell* holds the steps of one phase and about one size, and its label says which, as in
`decode batch_size=8`. A run's *level* is how slow it is in the cells that it shares with others.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from aco.analyze.like_steps import Sizes
from aco.arrays.fits import cost_of, evenly_spaced, fit_costs
from aco.arrays.grouped import Grouped, Ranked, sliced
from aco.arrays.integers import batches, narrowed, stable_order

# By label: the number of steps, and their median time.
Cells = Mapping[str, tuple[int, float]]

# A rolling session's rows show its traffic only if it kept this share of them.
MOST_ROWS_SHARE = 0.8

_MOST_CELLS = 64
# A size with no more values than this keeps each apart. Others are rounded into bands.
_FEW_VALUES = 8
# The median of fewer steps may be a stall, so it counts only up to this far from the run's level.
_FEW_STEPS, _REACH = 5, np.log(1.3)
_MOST_LABELS = 1000
_COMPACT_JSON = json.JSONEncoder(separators=(",", ":"), check_circular=False)


@dataclass(frozen=True)
class Traffic:
    """The steps of one name in one run."""

    cells: dict[str, tuple[int, float]]
    # The mean of each size.
    sizes: dict[str, float]
    # The steps' total time, over what it would be if each took the median of its like.
    mean_ratio: float


def traffic_of(sizes: Sizes, times_ns: np.ndarray, runs: Grouped) -> list[Traffic | None]:
    """The traffic of each group of steps. None for one that has neither a phase nor a size."""
    found: list[Traffic | None] = [None] * runs.count
    has_phase = sizes.phases != len(sizes.phase_names) - 1
    is_described = np.any([has_phase, *(own != 0 for own in sizes.columns)], axis=0)
    if not is_described.any():
        return found
    if not (kept := (runs.sums(is_described) > 0)[runs.codes]).all():
        sizes, times_ns, runs = sizes[kept], times_ns[kept], runs[kept]
    cells, usual_ns = _cells_of(sizes, np.maximum(times_ns, 1), runs)
    used = np.flatnonzero(runs.counts)
    totals = np.array([runs.sums(column) for column in sizes.columns]).reshape(-1, runs.count)
    means = (totals[:, used] / runs.counts[used]).T
    ratios = runs.sums(times_ns)[used] / usual_ns[used]
    columns = used, means.round(2), means > 0, ratios.round(4)
    for run, own, has, ratio in zip(*(column.tolist() for column in columns), strict=True):
        found[run] = Traffic(
            cells[run], dict(compress(zip(sizes.keys, own, strict=True), has)), ratio
        )
    return found


def _cells_of(
    sizes: Sizes, times_ns: np.ndarray, runs: Grouped
) -> tuple[list[dict[str, tuple[int, float]]], np.ndarray]:
    """Each run's cells, and the time of its steps if each took the median of its like."""
    # Steps of one run with the same phase and sizes are alike in all but their times.
    steps = Grouped.of(runs.codes, sizes.phases, *sizes.columns)
    examples = np.empty(steps.count, np.int64)
    for own in batches(len(times_ns)):
        examples[steps.codes[own]] = np.arange(own.start, own.stop)
    phases = Grouped.of(runs.codes[examples], sizes.phases[examples])
    rows = evenly_spaced(Grouped(narrowed(phases.codes)[steps.codes], phases.count))
    costs = fit_costs(sizes[rows].values, times_ns[rows], phases[steps.codes[rows]])
    sizes, runs = sizes[examples], runs[examples]
    centres, fitted_ns = _centres(sizes.values, phases), cost_of(sizes.values, costs[phases.codes])
    kinds = Grouped.of(sizes.phases, *centres.T)
    labels = np.array(
        [
            *map(
                partial(_label, sizes),
                *(kinds.any_of(own).tolist() for own in (sizes.phases, centres)),
            )
        ],
        object,
    )
    cells = Grouped.of(runs.codes, kinds.codes)
    owners, kind = Grouped(cells.any_of(runs.codes), runs.count), cells.any_of(kinds.codes)
    # Each time is scaled to the centre of its band, since traffic also shifts within one.
    by_cell = Grouped(narrowed(cells.codes)[steps.codes], cells.count)
    counts = by_cell.counts
    ratios = by_cell.arranged(
        lambda own: times_ns[own] / fitted_ns[steps.codes[own]], np.dtype(float)
    )
    factors = Ranked.sorting(ratios, by_cell.bounds).percentiles(50)
    centred_ns = cost_of(kinds.any_of(centres)[kind], costs[cells.any_of(phases.codes)])
    medians_ns = (factors * centred_ns).round(1)
    usual_ns = owners.sums(
        cells.sums(fitted_ns * steps.counts) * np.where(counts >= _FEW_STEPS, factors, 1)
    )

    kept = np.lexsort((-counts * np.sqrt(medians_ns), owners.codes))
    kept = kept[np.arange(cells.count) - owners.bounds[owners.codes[kept]] < _MOST_CELLS]
    kept = kept[stable_order(owners.codes[kept], np.argsort(np.argsort(labels))[kind[kept]])]
    figures = zip(counts[kept].tolist(), medians_ns[kept].tolist(), strict=True)
    pairs = [*zip(labels[kind[kept]].tolist(), figures, strict=True)]
    return [*map(dict, sliced(pairs, owners[kept].bounds))], usual_ns


def _label(sizes: Sizes, phase: int, centres: list[float]) -> str:
    words = [f"{key}={size:.6g}" for key, size in zip(sizes.keys, centres, strict=True) if size]
    return " ".join(filter(None, [sizes.phase_names[phase], *words]))


def as_text(traffic: Traffic | None) -> str | None:
    """The cells as JSON, which is how a lake's index holds them."""
    return _COMPACT_JSON.encode(traffic.cells) if traffic else None


def cells_in(text: str | None) -> Cells:
    return {label: (count, ns) for label, (count, ns) in json.loads(text or "{}").items()}


def _centres(values: np.ndarray, groups: Grouped) -> np.ndarray:
    """Round sizes to the centres of their bands: half an octave wide, or one for several sizes."""
    is_varied = np.zeros((groups.count, values.shape[1]), bool)
    for column, own in enumerate(values.T):
        is_varied[:, column] = groups.distinct(own)[1].counts > _FEW_VALUES
    bands = np.where(is_varied.sum(axis=1) == 1, 2.0, 1.0)[groups.codes]
    centres = values.copy()
    for own, rows in zip(centres.T, is_varied[groups.codes].T, strict=True):
        middles = 2 ** (np.rint(np.log2(np.maximum(own[rows], 1e-9)) * bands[rows]) / bands[rows])
        own[rows] = np.where(own[rows] >= 1, np.rint(middles), middles * (own[rows] > 0))
    return centres


def levels_of(runs: Sequence[Cells], caps: Mapping[str, float] | None = None) -> np.ndarray:
    """The logarithm of each run's level, up to a constant. The runs must be linked by cells.

    A cell counts for its share of the time, as if it had no more steps than `caps` allows. By
    default that is its mean over the runs.
    """
    labels, of_run, of_cell, counts, logs = _flattened(runs)
    most = np.bincount(of_cell, counts) / np.bincount(of_cell)
    if caps is not None:
        most = np.array([caps[label] for label in labels])
    counted = np.minimum(counts, most[of_cell])
    # A cell that only one run has says nothing of that run's level.
    is_shared = np.bincount(of_cell)[of_cell] > 1
    counted *= is_shared | (np.bincount(of_run, is_shared) == 0)[of_run]
    for _ in range(2):
        usual = _cell_effects(of_run, of_cell, counted, logs)[of_cell]
        weights = counted * np.exp(usual - usual.max())
        levels = np.bincount(of_run, weights * (logs - usual)) / np.bincount(of_run, weights)
        expected = usual + levels[of_run]
        limited = np.clip(logs, expected - _REACH, expected + _REACH)
        logs = np.where(counts < _FEW_STEPS, limited, logs)
    return np.asarray(levels)


def like_for_like(
    runs: Sequence[Cells], medians_ns: Sequence[float]
) -> tuple[np.ndarray, list[str | None]]:
    """Each run's median as it would be under the runs' usual traffic, and the run's group.

    Runs that no chain of shared cells links cannot be compared, and are in different groups. A
    group is named by its commonest cell. The largest is None, and takes the runs without cells.
    """
    found, names = np.array(medians_ns, float), list[str | None]([None] * len(runs))
    runs = _commonest_cells(runs)
    linked = sorted(_linked(runs), key=len, reverse=True)
    for number, members in enumerate(linked):
        own = [runs[member] for member in members]
        if is_mixed(own):
            levels = levels_of(own)
            found[members] = np.exp(levels + np.median(np.log(found[members]) - levels))
        for member in members if number else []:
            names[member] = max(own[0], key=lambda label: own[0][label][0])
    return found, names


def is_mixed(runs: Sequence[Cells]) -> bool:
    """Whether the runs' steps differ in phase or size."""
    return len({label for cells in runs for label in cells}) > 1


def _commonest_cells(runs: Sequence[Cells]) -> Sequence[Cells]:
    """Leave out the rarest labels if there are too many to solve for."""
    labels, _, of_cell, counts, _ = _flattened(runs)
    if len(labels) <= _MOST_LABELS:
        return runs
    kept = {labels[cell] for cell in np.argsort(-np.bincount(of_cell, counts))[:_MOST_LABELS]}
    return [{label: cells[label] for label in cells if label in kept} for cells in runs]


def _linked(runs: Sequence[Cells]) -> list[list[int]]:
    """The indexes of the runs that have cells, in groups that share none with each other."""
    found: list[tuple[set[str], list[int]]] = []
    for number, cells in enumerate(runs):
        touched = [group for group in found if not group[0].isdisjoint(cells)]
        if cells and not touched:
            found.append((set(cells), [number]))
        elif touched:
            (labels, members), *others = touched
            labels.update(cells, *(group[0] for group in others))
            members += [number, *(member for group in others for member in group[1])]
            found = [group for group in found if not any(group is other for other in others)]
    return [sorted(members) for _, members in found]


def _flattened(
    runs: Sequence[Cells],
) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The labels, then for each cell of each run: its run, its label, its count and log time."""
    places: dict[str, int] = {}
    of_cell = [places.setdefault(label, len(places)) for cells in runs for label in cells]
    of_run = np.repeat(np.arange(len(runs)), [*map(len, runs)])
    counts, times = (
        np.array([own for cells in runs for own in cells.values()], float).reshape(-1, 2).T
    )
    return list(places), of_run, np.array(of_cell, int), counts, np.log(np.maximum(times, 1))


def _cell_effects(
    of_run: np.ndarray, of_cell: np.ndarray, weights: np.ndarray, logs: np.ndarray
) -> np.ndarray:
    """Fit `logs` as the sum of an effect of the run and one of the cell. Returns the cells'."""
    # Imported late, since most comparisons have no cells.
    from scipy.sparse import csr_array

    totals = np.bincount(of_run, weights)[of_run]
    centred = logs - np.bincount(of_run, weights * logs)[of_run] / totals
    table = csr_array((weights / np.sqrt(totals), (of_run, of_cell)))
    normal = np.diag(np.bincount(of_cell, weights)) - (table.T @ table).toarray()
    return np.asarray(
        np.linalg.lstsq(normal, np.bincount(of_cell, weights * centred), rcond=1e-10)[0]
    )
