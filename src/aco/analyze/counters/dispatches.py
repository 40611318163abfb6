"""The counters of each dispatch of a kernel, as arrays."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from aco.analyze.attribution.labels import Labels
from aco.arrays.columns import by_text
from aco.arrays.integers import NULL, integers, otherwise
from aco.store.bundle import Bundle

_DISPATCH = ("rank", "pid", "device", "dispatch_id")
# No formula reads the counters of a single cache channel, such as TCC_HIT[3].
_UNUSED = re.compile(r".*\[\d+\]$")


@dataclass(frozen=True)
class Dispatches:
    """Each array has an entry for each dispatch. `dispatches[name]` is NaN where not collected."""

    kernels: Labels
    starts: np.ndarray
    ends: np.ndarray
    values: dict[str, np.ndarray]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values.get(name, np.full(len(self.starts), np.nan))

    def first(self, *names: str) -> np.ndarray:
        return first_known(*(self[name] for name in names))


@dataclass(frozen=True)
class Figures:
    """What a vendor's formulas give for each dispatch, or NaN. Shares run from 0 to 1."""

    # The traffic between the last cache and memory.
    bytes: np.ndarray
    l1_hit_rate: np.ndarray
    l2_hit_rate: np.ndarray
    # Resident waves over the most that fit: on the whole device, and on the units that had work.
    device_occupancy: np.ndarray
    active_occupancy: np.ndarray
    # The busiest arithmetic unit and the busiest part of the memory system, as the vendor counts.
    compute_busy: np.ndarray
    memory_busy: np.ndarray
    # By precision.
    vector_flops: dict[str, np.ndarray]
    matrix_flops: dict[str, np.ndarray]
    # Which of "bytes" and "flops" cover only a part, since counters for the rest were left out.
    partial: list[str] = field(default_factory=list)


def first_known(*choices: np.ndarray) -> np.ndarray:
    """For each dispatch, the first of the choices that is not NaN."""
    found = choices[0]
    for choice in choices[1:]:
        found = np.where(np.isnan(found), choice, found)
    return found


def known_sum(*parts: np.ndarray) -> np.ndarray:
    """The sum of the parts that are known. NaN where none is."""
    return np.where(np.isnan(parts).all(axis=0), np.nan, np.nansum(parts, axis=0))


def over(part: np.ndarray, whole: np.ndarray | float) -> np.ndarray:
    """`part / whole`, or NaN where the whole is not positive."""
    return np.asarray(part / np.where(np.greater(whole, 0), whole, np.nan))


def is_known(values: np.ndarray) -> bool:
    return bool((~np.isnan(values)).any())


def read_dispatches(bundle: Bundle) -> Dispatches | None:
    columns = ["name", "value", "kernel", "start_ns", "end_ns", *_DISPATCH]
    pieces = [
        piece.filter(by_text(piece, "name", lambda name: not _UNUSED.match(name)))
        for piece in bundle.pieces("kernel_counters", columns)
    ]
    if not any(piece.num_rows for piece in pieces):
        return None
    rows = pa.concat_tables(pieces).unify_dictionaries()
    kernels, names = Labels.of_column(rows["kernel"]), Labels.of_column(rows["name"])
    starts, ends = integers(rows, "start_ns"), integers(rows, "end_ns")
    keys = [integers(rows, column) for column in _DISPATCH]
    # PyTorch's profiler does not number its dispatches.
    keys[-1] = otherwise(keys[-1], starts)
    keys.append(kernels.codes)
    order = np.lexsort(keys)
    is_first = np.append(True, np.any([np.diff(key[order]) != 0 for key in keys], axis=0))
    places = np.empty(len(order), np.int64)
    places[order] = np.cumsum(is_first) - 1
    firsts = order[is_first]
    values = np.full((len(names.names), len(firsts)), np.nan)
    read = rows["value"].fill_null(np.nan).to_numpy()
    values[names.codes, places] = np.where(np.isfinite(read) & (read >= 0), read, np.nan)
    known = {name: own for name, own in zip(names.names, values, strict=True) if is_known(own)}
    is_timed = (starts[firsts] != NULL) & (ends[firsts] != NULL)
    starts, ends = (np.where(is_timed, own[firsts], NULL) for own in (starts, ends))
    return Dispatches(kernels[firsts], starts, ends, known)
