"""Splits kernels and copies by device, and finds each device's window."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.device_time.loop import find_loop
from aco.analyze.device_time.passes import find_passes
from aco.analyze.fingerprints import fingerprint, is_collective
from aco.arrays.columns import by_text, in_phase
from aco.arrays.integers import NULL, groups, integers, otherwise, stable_order
from aco.arrays.intervals import NEVER, Bounds, Intervals
from aco.store.bundle import Bundle
from aco.store.conform import conform
from aco.store.kinds import policy_of
from aco.store.narrow import gathered
from aco.store.providers import is_on_the_cpu
from aco.store.schema import NODE_SOURCE

_NUMBERS = ("start_ns", "end_ns", "launch_ns", "rank", "pid", "tid")
GRID = ("grid_x", "grid_y", "grid_z")
KERNEL_COLUMNS = ["name", "source", "device", "step_id", "phase", *_NUMBERS, *GRID]
_PROFILED_COPIES = ("Memcpy", "hipMemcpy", "hipMemset")
_PRODUCTS = ("gemm", "convolution", "attention", "moe")
# Slower than any link to a GPU: 100 MB/s, after a millisecond's grace.
_SLOWEST_NS_PER_BYTE, _COPY_GRACE_NS = 10, 1_000_000


@dataclass(frozen=True)
class DeviceWork(Bounds):
    """Kernels or copies, as arrays. `pids` and `tids` are of the thread that launched each."""

    starts: np.ndarray
    ends: np.ndarray
    launches: np.ndarray
    ranks: np.ndarray
    pids: np.ndarray
    tids: np.ndarray

    @cached_property
    def running(self) -> Intervals:
        return Intervals.union(self.starts, self.ends)

    @property
    def pending(self) -> Intervals:
        """The time in which any of the work had been launched and had not yet ended."""
        launches = np.minimum(otherwise(self.launches, self.starts), self.starts)
        return Intervals.union(launches, self.ends)


@dataclass(frozen=True)
class DeviceActivity:
    """What one device did."""

    rank: int | None
    # Set only in a live session, where each process has its own numbers for the devices.
    pid: int | None
    device: int | None
    # Sorted by start. The next three arrays have an entry for each kernel.
    kernels: DeviceWork
    name_codes: np.ndarray
    step_ids: np.ndarray
    is_collective: np.ndarray
    copying: Intervals
    # Copies far too long for their size. They were waiting for work that the trace lacks.
    stalled: Intervals
    window: Intervals
    # The window less set-up and tear-down.
    loop: Intervals


def read_copies(bundle: Bundle) -> pa.Table:
    columns = ["device", "size_bytes", "phase", *_NUMBERS]
    return in_phase(bundle.table("copies", columns), "profiled")


def are_onnx_nodes(kernels: pa.Table) -> np.ndarray:
    """Which rows of the kernels table are ONNX Runtime's nodes, stored in place of kernels."""
    return by_text(kernels, "source", NODE_SOURCE.__eq__)


def on_devices(kernels: pa.Table) -> pa.Table:
    """The rows that are real kernels, and not ONNX Runtime's nodes."""
    is_node = are_onnx_nodes(kernels)
    return kernels.filter(~is_node) if is_node.any() else kernels


def with_copies_apart(kernels: pa.Table, copies: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Move the copies that ONNX Runtime's profile lists as kernels to the table of copies."""
    is_copy = by_text(kernels, "source", "onnxruntime".__eq__)
    if is_copy.any():
        is_copy &= by_text(kernels, "name", lambda name: name.startswith(_PROFILED_COPIES))
    if is_copy.all() or not is_copy.any():
        return kernels, copies
    moved = kernels.filter(is_copy).select(["device", "phase", *_NUMBERS])
    moved = conform("copies", moved, copies.column_names)
    return kernels.filter(~is_copy), pa.concat_tables([copies, moved])


def runs_on_cpu(nodes: pa.Table) -> bool:
    """Whether no provider of these nodes uses a GPU."""
    return not by_text(nodes, "provider", lambda name: not is_on_the_cpu(name)).any()


def work_of(rows: pa.Table) -> DeviceWork:
    return DeviceWork(*(integers(rows, column) for column in _NUMBERS))


def find_devices(bundle: Bundle, kernels: pa.Table, copies: pa.Table) -> Iterator[DeviceActivity]:
    """Yield each device that ran a kernel. Processes that share a GPU share its entry."""
    is_live = not policy_of(bundle.metadata.kind).imported
    listed = bundle.table("devices", ["rank", "pid", "device", "pci_address"])
    numbered = [integers(listed, column).tolist() for column in ("rank", "pid", "device")]
    addresses = dict(
        zip(zip(*numbered, strict=True), listed["pci_address"].to_pylist(), strict=True)
    )

    def by_device(rows: pa.Table) -> dict[object, np.ndarray]:
        found = defaultdict(list)
        keys = (integers(rows, column) for column in ("rank", "pid", "device"))
        for (rank, pid, device), members in sorted(groups(*keys).items()):
            is_own = is_live or (pid != NULL and (rank, pid, device) in addresses)
            own = addresses.get((rank, pid, device)) or (pid, device)
            found[rank, own if is_own else device].append(members)
        return {
            key: np.concatenate(parts) if parts[1:] else parts[0] for key, parts in found.items()
        }

    def in_order(rows: np.ndarray) -> np.ndarray | slice:
        """Sorts a device's rows by start. If that is the whole table, its columns need no copy."""
        rows = rows[stable_order(work.starts[rows])]
        return slice(None) if len(rows) == len(work) and (rows[1:] > rows[:-1]).all() else rows

    work, moves = work_of(kernels), work_of(copies)
    codes = kernels["name"].combine_chunks().indices.to_numpy()
    collectives = by_text(kernels, "name", is_collective)
    products = by_text(kernels, "name", lambda name: fingerprint(name).family in _PRODUCTS)
    numbers, step_ids = integers(kernels, "device"), integers(kernels, "step_id")
    iterations = step_ids
    if (step_ids == NULL).all():
        _, pass_of = find_passes(bundle, kernels)
        iterations = np.where(pass_of < 0, NULL, pass_of)
    sizes = integers(copies, "size_bytes")
    longest_ns = _COPY_GRACE_NS + _SLOWEST_NS_PER_BYTE * np.maximum(sizes, 0)
    is_stalled = (sizes != NULL) & (moves.ends - moves.starts > longest_ns)
    copies_of = by_device(copies)
    scope = _LiveScope(bundle) if is_live else None
    cycles = bundle.table("kernel_windows", ["start_ns", "end_ns"])
    for key, rows in {key: in_order(own) for key, own in by_device(kernels).items()}.items():
        own, moved = work[rows], copies_of.get(key, np.arange(0))
        window = Intervals.union(own.starts[:1], own.ends.max(keepdims=True))
        if scope:
            window = scope.narrow(window, own, step_ids[rows] != NULL)
        elif cycles.num_rows:
            # A profiler's schedule leaves the time between its cycles untraced.
            traced = Intervals.union(integers(cycles, "start_ns"), integers(cycles, "end_ns"))
            window &= traced | own.pending
        is_shared = (own.pids != own.pids[0]).any()
        yield DeviceActivity(
            rank=_known(own.ranks[0]),
            pid=_known(own.pids[0]) if is_live and not is_shared else None,
            device=_known(numbers[rows][0]),
            kernels=own,
            name_codes=codes[rows],
            step_ids=step_ids[rows],
            is_collective=collectives[rows],
            copying=moves[moved[~is_stalled[moved]]].running,
            stalled=moves[moved[is_stalled[moved]]].running,
            window=window,
            loop=find_loop(
                own.starts, own.ends, codes[rows], products[rows], iterations[rows], window
            ),
        )


def _known(value: np.int64) -> int | None:
    return None if value == NULL else int(value)


class _LiveScope:
    """The times in which a recorded program had work to do and its kernels were traced."""

    def __init__(self, bundle: Bundle) -> None:
        columns = ["start_ns", "end_ns", "pid", "phase"]
        pieces = (own for name in ("steps", "open_steps") for own in bundle.pieces(name, columns))
        steps = gathered(pieces, bundle.row_count("steps"), conform("steps", pa.table({}), columns))
        self._steps = in_phase(steps, "profiled")
        self._windows = bundle.table("kernel_windows")

    def narrow(self, window: Intervals, kernels: DeviceWork, has_step: np.ndarray) -> Intervals:
        """Cut a window down to those times, so that a wait for requests is not a gap."""
        if not window:
            return NEVER
        pids = pc.unique(kernels.pids)

        def of_the_processes(rows: pa.Table) -> Intervals:
            rows = rows.filter(pc.is_in(integers(rows, "pid"), pids))
            ends = otherwise(integers(rows, "end_ns"), int(window.ends[0]))
            return Intervals.union(integers(rows, "start_ns"), ends)

        stepping, traced = of_the_processes(self._steps), of_the_processes(self._windows)
        # A program that marks no steps around its kernels does not tell when it had work.
        if active := window & (
            stepping | (kernels if has_step.all() else kernels[has_step]).pending
        ):
            window = active
        return window & (traced | kernels.pending) if traced else window
