"""Counts the kernels that were still in CUPTI's buffers when their process was killed.

A launch call is recorded as it returns, so it survives. Its kernel survives only once CUPTI has
handed over the buffer that holds it.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import integers
from aco.spool.ledger import Ledger
from aco.spool.notes import Note, losses

_CUDA_APIS = pa.array(["cuda_runtime", "cuda_driver"])
# Matched launches are forgotten once this many more have been reported.
_HELD_IDS = 1 << 20


class UnreportedLaunches:
    """Sees one process's rows, and matches its launch calls with their work by correlation id."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._launched = [np.empty(0, np.int64)]
        self._reported = [np.empty(0, np.int64)]
        self._has_launches = self._has_graphs = self._has_windows = False

    def observe(self, table: str, rows: pa.Table) -> None:
        # A process that ends in good order counts its own.
        if self._ledger.state not in ("recovered", "lost"):
            return
        if table in ("kernels", "copies"):
            self._reported.append(np.unique(integers(rows, "correlation_id")))
            if sum(map(len, self._reported[1:])) >= _HELD_IDS:
                self._launched = [self._unmatched()]
                # Work can be reported just before its launch call.
                self._reported = [np.concatenate(self._reported[1:])]
        elif table == "runtime_calls":
            self._observe_calls(rows)
        elif table == "kernel_windows":
            self._has_windows = True

    def notes(self, recorded: list[Note]) -> list[Note]:
        """Notes for the lost kernels and their warning, less the losses already `recorded`."""
        ledger = self._ledger
        unmatched = self._unmatched()
        counted = losses(recorded)["kernels"].total() + sum(
            counts.get("kernels", 0) for counts in (ledger.overflowed, ledger.unwritten)
        )
        missing = max(len(unmatched) - counted, 0)
        warning = "kernels that the vendor's tracer still held when a process was killed are lost"
        if self._has_windows and not self._has_launches:
            # As in a rolling session, which keeps no calls, and on ROCm.
            warning += ", and this session cannot count them"
        elif self._has_graphs:
            warning += "; a graph with no kernel counts as one, and one with only some as none"
        elif not missing:
            return []
        time_ns = ledger.updated_ns or 0
        notes = [Note(time_ns, ledger.pid, "kernels", "warning", warning, None)]
        if missing:
            notes.append(Note(time_ns, ledger.pid, "kernels", "lost", "never_delivered", missing))
        return notes

    def _unmatched(self) -> np.ndarray:
        return np.setdiff1d(np.concatenate(self._launched), np.concatenate(self._reported))

    def _observe_calls(self, calls: pa.Table) -> None:
        # A launch that failed, or that a graph captured, ran nothing and has no correlation id.
        launches = calls.filter(
            pc.is_in(pc.field("api").cast(pa.string()), _CUDA_APIS)
            & pc.match_substring(pc.field("name").cast(pa.string()), "Launch")
            & pc.field("correlation_id").is_valid()
            # aco-collect may have been given the kernels of earlier ones.
            & (pc.field("start_ns") > self._ledger.served_until_ns)
        )
        self._launched.append(integers(launches, "correlation_id"))
        self._has_launches |= launches.num_rows > 0
        names = pc.unique(launches["name"].cast(pa.string())).to_pylist()
        self._has_graphs |= any("Graph" in name for name in names)
