"""The `stacks` table as arrays, so that no question needs a Python object for each frame."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.code.frames import (
    Frame,
    Owner,
    is_loop_at_rest,
    owner_of,
    runs_a_loop,
    starts_other_code,
)
from aco.arrays.integers import integers

_LINE_BITS = 32


def rows_of(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The index of each wanted value in `known`, or -1."""
    found = pc.index_in(pa.array(wanted, pa.int64()), pa.array(known, pa.int64()))
    return np.asarray(found.fill_null(-1)).astype(np.int64)


def _encoded(lists: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """A number for each text in the lists, and the text of each number."""
    texts = pc.list_flatten(lists).cast(pa.large_string()).fill_null("?").combine_chunks()
    encoded = texts.dictionary_encode()
    return np.asarray(encoded.indices).astype(np.int64), encoded.dictionary.to_pylist()


class Stacks:
    """A session's distinct stacks, without aco's own frames.

    A stack is known by its index. Its frames are `frames[bounds[index] : bounds[index + 1]]`,
    innermost first. Equal frames have the same number, which `frame` turns into a `Frame`.
    """

    def __init__(self, table: pa.Table) -> None:
        lengths = [pc.list_value_length(table[name]) for name in ("functions", "files", "lines")]
        is_whole = pc.and_(pc.equal(lengths[0], lengths[1]), pc.equal(lengths[0], lengths[2]))
        table = table.filter(pc.and_(is_whole, pc.greater(lengths[0], 0)))
        # Each process stores the stacks that it has seen.
        self.ids, firsts = np.unique(integers(table, "stack_id"), return_index=True)
        table = table.take(firsts)
        names, self._names = _encoded(table["functions"])
        files, self._files = _encoded(table["files"])
        lines = np.asarray(pc.list_flatten(table["lines"]).fill_null(0)).astype(np.int64)
        depths = np.asarray(pc.list_value_length(table["functions"]))
        members = np.repeat(np.arange(len(self.ids)), depths)

        self._owners = np.array([*map(owner_of, self._files)], np.int64)
        is_foreign = self._owners[files] != Owner.ACO
        has_foreign = np.bincount(members[is_foreign], minlength=len(self.ids)) > 0
        kept = is_foreign | ~has_foreign[members]
        # The stack that each entry of `frames` belongs to.
        self.members = members[kept]
        self.bounds = np.searchsorted(self.members, np.arange(len(self.ids) + 1))

        pairs, functions = _numbered(names[kept] * len(self._files) + files[kept])
        places, self.frames = _numbered(
            functions << _LINE_BITS | np.clip(lines[kept], 0, (1 << _LINE_BITS) - 1)
        )
        # For each frame, a number that it shares with the other lines of its function.
        self.function_of, self._line_of = np.divmod(places, 1 << _LINE_BITS)
        self._name_of, self._file_of = np.divmod(pairs[self.function_of], max(len(self._files), 1))
        self.function_count = len(pairs)

    def __len__(self) -> int:
        return len(self.ids)

    def find(self, stack_ids: np.ndarray) -> np.ndarray:
        """The index of each stack, or -1 if the session has lost it."""
        return rows_of(self.ids, stack_ids)

    def frame(self, number: int) -> Frame:
        name, file = self._names[self._name_of[number]], self._files[self._file_of[number]]
        return Frame(name, file, int(self._line_of[number]) or None)

    def frames_of(self, index: int) -> list[Frame]:
        """A stack's frames, innermost first."""
        return [*map(self.frame, self.frames[self.bounds[index] : self.bounds[index + 1]].tolist())]

    @cached_property
    def leaves(self) -> np.ndarray:
        """Each stack's innermost frame."""
        return np.asarray(self.frames[self.bounds[:-1]])

    @cached_property
    def blamed(self) -> np.ndarray:
        """The frame that answers for each stack: the innermost of those nearest to the user.

        For time inside `re`, that is the program's own line that called `re`.
        """
        if len(self) == 0:
            return self.leaves
        firsts = self.bounds[:-1]
        is_starter = self._test_files(starts_other_code, self.frames)
        passed = np.cumsum(is_starter) - is_starter
        is_inside = passed == passed[firsts][self.members]
        ranks = np.where(is_inside, self._owners[self._file_of[self.frames]], -1)
        best = np.flatnonzero(ranks == np.maximum.reduceat(ranks, firsts)[self.members])
        return np.asarray(self.frames[best[np.searchsorted(best, firsts)]])

    @cached_property
    def is_loop_at_rest(self) -> np.ndarray:
        """For each stack, whether it is that of an event loop with no task to run."""
        return self._test_files(is_loop_at_rest, self.leaves)

    @cached_property
    def is_on_loop(self) -> np.ndarray:
        """For each stack, whether an event loop called it."""
        return self._has_file(runs_a_loop)

    def _has_file(self, test: Callable[[str], bool]) -> np.ndarray:
        callers = self.members[self._test_files(test, self.frames)]
        return np.asarray(np.bincount(callers, minlength=len(self)) > 0)

    def _test_files(self, test: Callable[[str], bool], frames: np.ndarray) -> np.ndarray:
        return np.asarray(np.array([*map(test, self._files)], bool)[self._file_of[frames]])


def _numbered(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and the index of each value among them. Unlike numpy's, it hashes."""
    encoded = pa.array(values, pa.int64()).dictionary_encode()
    return np.asarray(encoded.dictionary), np.asarray(encoded.indices).astype(np.int64)
