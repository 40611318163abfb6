"""The `stacks` table, from the records of single frames."""

import numpy as np
import pyarrow as pa

from aco.arrays.integers import integers

RECORDS = "stack_frames"
_LISTS = {"functions": "function", "files": "file", "lines": "line"}
_FRAME = pa.schema(
    dict.fromkeys(("stack_id", "depth", "frames", "line"), pa.int64())
    | dict.fromkeys(("function", "file"), pa.string())
)


class Stacks:
    """Gathers the frames of all processes. A stack is recorded many times, and stored once."""

    def __init__(self) -> None:
        self._frames = _FRAME.empty_table()

    def add(self, frames: pa.Table) -> None:
        frames = pa.concat_tables([self._frames, frames.select(_FRAME.names).cast(_FRAME)])
        keys = np.column_stack([integers(frames, "stack_id"), integers(frames, "depth")])
        self._frames = frames.take(np.unique(keys, axis=0, return_index=True)[1])

    def rows(self) -> pa.Table:
        """A row for each stack. One that lost a frame is left out, since it would mislead."""
        frames = self._frames.combine_chunks()
        if not frames.num_rows:
            return pa.table({})
        ids, firsts = np.unique(integers(frames, "stack_id"), return_index=True)
        offsets = np.append(firsts, frames.num_rows).astype(np.int32)
        lists = {
            name: pa.ListArray.from_arrays(offsets, frames[column].chunk(0))
            for name, column in _LISTS.items()
        }
        is_whole = np.diff(offsets) == integers(frames, "frames")[firsts]
        return pa.table({"stack_id": ids} | lists).filter(is_whole)
