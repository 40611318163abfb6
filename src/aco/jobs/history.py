"""The job behind `aco history`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.columns import largest_first, sums
from aco.errors import AcoError, closest
from aco.govern.history.series import History, history_of
from aco.jobs.output_file import write_output
from aco.present.web.charts import as_file
from aco.present.web.control_chart import control_charts
from aco.store.lake.index import Lake, require_sessions, storable

_MOST_NAMES = 500


def read_history(
    lakes: Sequence[Lake],
    step: str | None = None,
    since_ns: int | None = None,
    **labels: str | None,
) -> History:
    """Build the history of the lakes' sessions, oldest first.

    `labels` filter by fields of the lake's index, such as `host`; None allows any value.
    """
    for lake in lakes:
        require_sessions(lake)
    chosen = [lake.where(**labels).since(since_ns) for lake in lakes]
    if not any(lake.table.num_rows for lake in chosen):
        raise AcoError("no session matches", "Widen the filters; `aco ls` lists the sessions.")
    if not (names := _costliest_first(chosen)):
        raise AcoError("no session has steps", "Wrap each request in `with aco.trace():`.")
    kept = names[:_MOST_NAMES] if step is None else names.filter(pc.equal(names, storable(step)))
    if not kept:
        raise AcoError(f"no step is named {step!r}", closest(step or "", names[:100].to_pylist()))
    entries = {entry.id: entry for lake in chosen for entry in _with_steps(lake, kept).entries()}
    ordered = sorted(entries.values(), key=lambda entry: (entry.start_wall_ns, entry.id))
    history = history_of(ordered, step, [item for lake in lakes for item in lake.skipped])
    return replace(history, names_left_out=len(names) - len(kept) if step is None else 0)


def _costliest_first(lakes: Sequence[Lake]) -> pa.Array:
    """The names of the lakes' steps, in order of their total time."""
    steps = pa.concat_arrays([lake.table["steps"].combine_chunks().flatten() for lake in lakes])
    names = steps.field("name").dictionary_encode()
    times_ns = steps.field("total_ns").to_numpy().astype(float)
    totals = sums(names.indices.to_numpy(), times_ns, len(names.dictionary))
    return names.dictionary.take(largest_first(names.dictionary, totals))


def _with_steps(lake: Lake, names: pa.Array) -> Lake:
    """The same sessions, with only the steps of these names."""
    lists = lake.table["steps"].combine_chunks()
    steps = lists.flatten()
    is_kept = np.asarray(pc.is_in(steps.field("name"), names))
    counts = np.bincount(lists.value_parent_indices().to_numpy()[is_kept], minlength=len(lists))
    kept = pa.ListArray.from_arrays(np.append(0, np.cumsum(counts)), steps.filter(is_kept))
    place = lake.table.column_names.index("steps")
    return replace(lake, table=lake.table.set_column(place, "steps", kept))


def write_charts(history: History, path: Path) -> None:
    """Write every control chart of the history into one SVG file."""
    if path.suffix.lower() != ".svg":
        raise AcoError(f"the charts are SVG, and cannot go in {path}", "End its name with .svg.")
    drawn = [chart for series in history.series for chart in control_charts(series)]
    write_output(path, as_file(*drawn))
