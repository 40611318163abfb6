"""The `stacks` table, from the records that define frames and functions.

A stack is a chain of frames, each of which names its caller's. Ids are hashes of the content, so a
definition from any process or segment serves every sample with that id.
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# kDeepest in collectors/stacks/book.hpp.
_DEEPEST = 256
DEFINITIONS = ("stack_frames", "stack_functions")


class Stacks:
    """Gathers the definitions of all processes. A stack is recorded many times, and stored once."""

    def __init__(self) -> None:
        self._used: set[int] = set()
        # By stack id: the id of the caller's stack, the id of the function, and the line.
        self._frames: dict[int, tuple[int | None, int, int | None]] = {}
        # By function id: its name and its file.
        self._functions: dict[int, tuple[str, str]] = {}

    def observe(self, name: str, rows: pa.Table) -> None:
        """Takes the rows of any table: definitions, and the ids that other tables use."""
        if name == "stack_frames":
            self._frames.update(_by_key(rows, "stack_id", "caller_id", "function_id", "line"))
        elif name == "stack_functions":
            self._functions.update(_by_key(rows, "function_id", "function", "file"))
        elif "stack_id" in rows.column_names:
            self._used.update(pc.unique(rows["stack_id"]).drop_null().to_pylist())

    def are_all_defined(self) -> bool:
        return all(map(self._stack, self._used))

    def rows(self) -> pa.Table:
        """A row for each stack in use. One that lost a frame would mislead, and is left out."""
        return pa.Table.from_pylist(list(filter(None, map(self._stack, sorted(self._used)))))

    def _stack(self, stack_id: int) -> dict[str, object] | None:
        functions, files, lines = [], [], []
        next_id: int | None = stack_id
        for _ in range(_DEEPEST):
            frame = self._frames.get(next_id or 0)
            if frame is None or frame[1] not in self._functions:
                break
            next_id, function_id, line = frame
            function, file = self._functions[function_id]
            functions.append(function)
            files.append(file)
            lines.append(line)
        if next_id is not None:
            return None
        return {"stack_id": stack_id, "functions": functions, "files": files, "lines": lines}


def _by_key(rows: pa.Table, key: str, *columns: str) -> dict[int, tuple[Any, ...]]:
    values = zip(*(rows[column].to_pylist() for column in columns), strict=True)
    return dict(zip(rows[key].to_pylist(), values, strict=True))
