"""The steps and spans of an imported trace, and which of them a moment falls in."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import NULL, integers, looked_up, otherwise, with_columns
from aco.arrays.nesting import Nesting
from aco.ingest.serving.engine_steps import Pieces, find_engine_steps
from aco.store.conform import conform, constant
from aco.store.schema import TABLES

_STEP_ANNOTATION = r"^ProfilerStep#(?P<number>\d{1,18})$"
_PROCESS = ("rank", "pid")
_THREAD = (*_PROCESS, "tid")


class Scopes:
    """Gives the steps and spans of one process their ids, from `first_id` on, and nests them."""

    def __init__(
        self, steps: Iterable[pa.Table], spans: Iterable[pa.Table], first_id: int, pieces: Pieces
    ) -> None:
        others, self._attributes = _whole("spans", spans), None
        if engine := find_engine_steps(others, pieces):
            annotated, others, self._attributes = engine.steps, engine.spans, engine.attributes
        else:
            annotated, others = _split_off_steps(others)
        listed = _whole("steps", [*steps, annotated])
        # The times between which a step's own thread launches its work.
        bounds = {"first_launch_ns": "start_ns", "last_launch_ns": "end_ns"}
        for column, edge in bounds.items():
            known = np.full(listed.num_rows, NULL)
            known[listed.num_rows - annotated.num_rows :] = integers(annotated, column)
            listed = with_columns(listed, **{column: otherwise(known, integers(listed, edge))})
        listed = listed.sort_by("start_ns")
        firsts, lasts = (integers(listed, column) for column in bounds)
        self._steps = listed.drop_columns(list(bounds))
        self._step_ids = first_id + np.arange(self._steps.num_rows)
        self._span_ids = first_id + self._steps.num_rows + np.arange(others.num_rows)
        self.next_id = first_id + self._steps.num_rows + others.num_rows
        self._device_ends = np.full(self._steps.num_rows, NULL)
        self._steps_of_threads = Nesting(_keys(self._steps, _THREAD), firsts, lasts)
        self._steps_of_processes = _nesting(self._steps, _PROCESS)
        self._spans_of_threads = _nesting(others, _THREAD)

        # A span around a step, such as one for the whole run, is not in it.
        first = self._step_at(others, integers(others, "start_ns"))
        inside = integers(others, "end_ns") <= looked_up(lasts, first)
        self._steps_of_spans = self._stated_or(others, np.where(inside, first, -1))
        self.spans = with_columns(
            others,
            span_id=self._span_ids,
            parent_id=self._within(self._spans_of_threads.parents, self._steps_of_spans),
            step_id=looked_up(self._step_ids, self._steps_of_spans),
        )

    def attributes(self, stated: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The attributes that files state, and those of engine steps, with their steps' ids."""
        for rows in (*stated, *([] if self._attributes is None else [self._attributes])):
            steps = self._stated_or(rows, np.full(rows.num_rows, -1))
            yield with_columns(rows, step_id=looked_up(self._step_ids, steps)).filter(steps >= 0)

    def steps(self) -> pa.Table:
        """The steps. Their `device_end_ns` is complete once `place` has seen every kernel."""
        return with_columns(self._steps, step_id=self._step_ids, device_end_ns=self._device_ends)

    def place(self, table: str, rows: pa.Table) -> pa.Table:
        """Gives marks, counters and device work their step, and their span if they have one."""
        moments = integers(rows, "start_ns")
        on_device = np.zeros(rows.num_rows, bool)
        if TABLES[table].is_device_work:
            # A node that ONNX Runtime ran itself has a provider and no device.
            on_device = (integers(rows, "device") != NULL) | ("provider" not in rows.column_names)
            moments = otherwise(integers(rows, "launch_ns"), np.where(on_device, NULL, moments))
        steps = self._stated_or(rows, self._step_at(rows, moments))
        if table == "kernels":
            placed = (steps >= 0) & on_device
            np.maximum.at(self._device_ends, steps[placed], integers(rows, "end_ns")[placed])
        spans = self._spans_of_threads.innermost(_keys(rows, _THREAD), moments)
        span_ids = self._within(spans, steps)
        return with_columns(
            rows, step_id=looked_up(self._step_ids, steps), span_id=span_ids, parent_id=span_ids
        )

    def _stated_or(self, rows: pa.Table, by_time: np.ndarray) -> np.ndarray:
        """The index of the step that each row's reader named in `step_id`, or else `by_time`."""
        if "step_id" not in rows.column_names or rows["step_id"].null_count == rows.num_rows:
            return by_time
        keys = self._steps["step_id"].combine_chunks()
        stated = pc.index_in(rows["step_id"], keys, skip_nulls=True).fill_null(-1).to_numpy()
        return np.where(stated >= 0, stated, by_time)

    def _within(self, spans: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The ids of the spans that are in those steps, and not around them."""
        same = looked_up(self._steps_of_spans, spans) == steps
        return looked_up(self._span_ids, np.where(same, spans, -1))

    def _step_at(self, rows: pa.Table, moments: np.ndarray) -> np.ndarray:
        """The index of the step that is open at each moment on the row's thread, or -1.

        If there is none, any step of the process counts, since a backward pass has its own thread.
        """
        own = self._steps_of_threads.innermost(_keys(rows, _THREAD), moments)
        shared = self._steps_of_processes.innermost(_keys(rows, _PROCESS), moments)
        return np.where(own >= 0, own, shared)


def _whole(table: str, pieces: Iterable[pa.Table]) -> pa.Table:
    conformed = [conform(table, piece) for piece in (pa.table({}), *pieces)]
    return pa.concat_tables(conformed).unify_dictionaries().combine_chunks()


def profiler_step_numbers(spans: pa.Table) -> pa.Array:
    """For each span, the N of its name `ProfilerStep#N`, or null."""
    names = spans["name"].combine_chunks()
    matches = pc.extract_regex(names.dictionary, _STEP_ANNOTATION)
    return pc.struct_field(matches, "number").cast(pa.int64()).take(names.indices)


def _split_off_steps(spans: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Separates PyTorch's `ProfilerStep#N` annotations, which become steps, from other spans."""
    numbers = profiler_step_numbers(spans)
    is_step = numbers.is_valid()
    steps = spans.filter(is_step)
    steps = with_columns(
        steps, name=constant("ProfilerStep", steps.num_rows), step_number=numbers.filter(is_step)
    )
    return steps, spans.filter(pc.invert(is_step))


def _keys(rows: pa.Table, columns: tuple[str, ...]) -> list[np.ndarray]:
    return [integers(rows, column) for column in columns]


def _nesting(rows: pa.Table, track: tuple[str, ...]) -> Nesting:
    return Nesting(_keys(rows, track), integers(rows, "start_ns"), integers(rows, "end_ns"))
