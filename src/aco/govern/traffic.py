"""A run's steps by phase and size, so that runs with different traffic can be compared.

A *cell* holds the steps of one phase and about one size, and its label says which, as in
`decode batch_size=8`. A run's *level* is how slow it is in the cells that it shares with others.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aco.analyze.like_steps import Sizes
from aco.arrays.fits import cost_of, fit_costs
from aco.arrays.integers import groups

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


@dataclass(frozen=True)
class Traffic:
    """The steps of one name in one run."""

    cells: dict[str, tuple[int, float]]
    # The mean of each size.
    sizes: dict[str, float]
    # The steps' total time, over what it would be if each took the median of its like.
    mean_ratio: float


def traffic_of(sizes: Sizes, times_ns: np.ndarray) -> Traffic | None:
    """None if these steps have neither a phase nor a size."""
    used = np.flatnonzero(sizes.values.any(axis=0))
    if len(used) == 0 and (sizes.phases == len(sizes.phase_names) - 1).all():
        return None
    keys, cells, usual_ns = [sizes.keys[column] for column in used], {}, 0.0
    for (phase,), rows in groups(sizes.phases).items():
        values, own_ns = sizes.values[rows][:, used], np.maximum(times_ns[rows], 1)
        centres, costs = _centres(values), fit_costs(values, own_ns)
        fitted_ns, centred_ns = cost_of(values, costs), cost_of(centres, costs)
        codes = (np.unique(column, return_inverse=True)[1] for column in centres.T)
        for own in groups(np.zeros(len(rows), np.int8), *codes).values():
            # Each time is scaled to the centre of its band, since traffic also shifts within one.
            factor = float(np.median(own_ns[own] / fitted_ns[own]))
            words = [
                f"{key}={size:.6g}" for key, size in zip(keys, centres[own[0]], strict=True) if size
            ]
            label = " ".join(filter(None, [sizes.phase_names[phase], *words]))
            cells[label] = len(own), round(factor * centred_ns[own[0]], 1)
            usual_ns += fitted_ns[own].sum() * (factor if len(own) >= _FEW_STEPS else 1)
    commonest = sorted(cells, key=lambda label: -cells[label][0] * np.sqrt(cells[label][1]))
    means = sizes.values[:, used].mean(axis=0).round(2).tolist()
    return Traffic(
        cells={label: cells[label] for label in sorted(commonest[:_MOST_CELLS])},
        sizes=dict(zip(keys, means, strict=True)),
        mean_ratio=round(float(times_ns.sum() / usual_ns), 4),
    )


def as_text(traffic: Traffic | None) -> str | None:
    """The cells as JSON, which is how a lake's index holds them."""
    return json.dumps(traffic.cells, separators=(",", ":")) if traffic else None


def cells_in(text: str | None) -> Cells:
    return {label: (count, ns) for label, (count, ns) in json.loads(text or "{}").items()}


def _centres(values: np.ndarray) -> np.ndarray:
    """Round sizes to the centres of their bands: half an octave wide, or one for several sizes."""
    is_varied = np.array([len(np.unique(column)) > _FEW_VALUES for column in values.T], bool)
    bands = 2 if is_varied.sum() == 1 else 1
    centres = 2 ** (np.rint(np.log2(np.maximum(values, 1e-9)) * bands) / bands)
    centres = np.where(values >= 1, np.rint(centres), centres * (values > 0))
    return np.where(is_varied, centres, values)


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
