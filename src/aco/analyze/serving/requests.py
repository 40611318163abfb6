"""A session's requests as columns: the steps that gave tokens, or that say they are requests."""

from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.open_ages import read_open_ages
from aco.arrays.columns import by_text
from aco.arrays.ids import IdIndex, IdSet
from aco.arrays.integers import (
    NULL,
    batches,
    integers,
    narrow_integers,
    otherwise,
    taken,
    with_columns,
)
from aco.store.attributes import (
    attribute_numbers,
    attribute_rows,
    keys_among,
    read_numbers,
    read_texts,
)
from aco.store.bundle import Bundle
from aco.store.conform import conform
from aco.store.narrow import gathered, pieces_in_phase

PHASES = ("prefill", "decode", "mixed")
_STEPS = pa.schema(
    {"name": pa.string()}
    | dict.fromkeys(("step_id", "pid", "start_ns", "end_ns"), pa.int64())
    | dict.fromkeys(("failed", "is_open"), pa.bool_())
)
# A step with any of these is a request, unless it has a phase.
_SIGNS = ("prompt_tokens", "output_tokens", "ttft_ns", "queue_ns")
_NUMBERS = (
    *_SIGNS,
    *("cached_tokens", "preemptions", "requests_ahead", "intake_ns", "prefill_ns", "decode_ns"),
    *("compute_ns", "preempted_ns", "preempted_at_ns", "resumed_at_ns"),
)
# Past this, a number cannot be a count or a time, and a sum of such would overflow.
_LARGEST = 2**55


@dataclass(frozen=True)
class Requests:
    """Each field has an entry for each request, in order of start. NULL or None is unknown.

    The fields from `prompt_tokens` on are the attributes of the same names.
    """

    step_id: np.ndarray
    name: np.ndarray
    pid: np.ndarray
    start_ns: np.ndarray
    # For an open request, the last moment at which its process is known to have lived.
    end_ns: np.ndarray
    is_open: np.ndarray
    failed: np.ndarray
    last_token_ns: np.ndarray
    # How many tokens came first, together.
    first_tokens: np.ndarray
    request_id: np.ndarray
    finish_reason: np.ndarray
    prompt_tokens: np.ndarray
    output_tokens: np.ndarray
    ttft_ns: np.ndarray
    queue_ns: np.ndarray
    cached_tokens: np.ndarray
    preemptions: np.ndarray
    requests_ahead: np.ndarray
    intake_ns: np.ndarray
    prefill_ns: np.ndarray
    decode_ns: np.ndarray
    compute_ns: np.ndarray
    preempted_ns: np.ndarray
    preempted_at_ns: np.ndarray
    resumed_at_ns: np.ndarray

    def __len__(self) -> int:
        return len(self.step_id)

    def __getitem__(self, kept: np.ndarray) -> "Requests":
        if kept.dtype == bool:
            if kept.all():
                return self
            kept = np.flatnonzero(kept)
        return Requests(*(taken(getattr(self, own.name), kept) for own in fields(self)))

    @property
    def duration_ns(self) -> np.ndarray:
        return np.asarray(self.end_ns - self.start_ns)

    @property
    def mean_gap_ns(self) -> np.ndarray:
        """Each request's mean time between tokens."""
        later = otherwise(self.output_tokens, 0) - self.first_tokens
        is_known = (later > 0) & (self.decode_ns != NULL)
        return np.where(is_known, self.decode_ns // np.maximum(later, 1), NULL)


def read_tokens(bundle: Bundle) -> pa.Table:
    columns = ["name", "start_ns", "step_id", "count", "position", "gap_ns"]
    pieces = (own.filter(pc.field("count") > 0) for own in bundle.pieces("tokens", columns))
    return gathered(pieces, bundle.row_count("tokens"), conform("tokens", pa.table({}), columns))


def whole_numbers(rows: pa.Table, key: str, step_ids: np.ndarray) -> np.ndarray:
    """A count or a time for each step, from `attribute_rows`. NULL if it is none, or negative."""
    return _whole(attribute_numbers(rows, key, step_ids))


def _whole(values: np.ndarray) -> np.ndarray:
    is_sound = (values >= 0) & (values < _LARGEST)
    return np.where(is_sound, np.where(is_sound, values, 0).astype(np.int64), NULL)


def read_requests(bundle: Bundle, tokens: pa.Table | None = None) -> Requests:
    """Read the requests, open ones too. Times that no attribute gives come from their tokens."""
    tokens = read_tokens(bundle) if tokens is None else tokens
    steps, given = _request_steps(bundle, tokens), keys_among(bundle, _NUMBERS)
    ids, starts = integers(steps, "step_id"), integers(steps, "start_ns")
    numbers = dict.fromkeys(_NUMBERS, np.broadcast_to(NULL, len(ids)))
    numbers |= {key: _whole(read_numbers(bundle, key, ids)) for key in given if len(ids)}
    first_ns, last_ns, first_tokens, counted = _token_totals(tokens, ids)
    numbers["output_tokens"] = otherwise(counted, numbers["output_tokens"])
    ttft_ns = numbers["ttft_ns"] = otherwise(numbers["ttft_ns"], _between(starts, first_ns))
    waited_ns = otherwise(numbers["intake_ns"], 0) + otherwise(numbers["queue_ns"], 0)
    numbers["prefill_ns"] = otherwise(numbers["prefill_ns"], _between(waited_ns, ttft_ns))
    first_ns = otherwise(first_ns, np.where(ttft_ns == NULL, NULL, starts + ttft_ns))
    numbers["decode_ns"] = otherwise(numbers["decode_ns"], _between(first_ns, last_ns))
    return Requests(
        step_id=ids,
        name=_texts(steps["name"]),
        pid=integers(steps, "pid"),
        start_ns=starts,
        end_ns=np.maximum.reduce([integers(steps, "end_ns"), starts, last_ns]),
        is_open=steps["is_open"].to_numpy(),
        failed=steps["failed"].fill_null(False).to_numpy(),
        last_token_ns=last_ns,
        first_tokens=first_tokens,
        request_id=read_texts(bundle, "request_id", ids, numbers_too=True),
        finish_reason=read_texts(bundle, "finish_reason", ids),
        **numbers,
    )


def engine_step_ids(rows: pa.Table) -> np.ndarray:
    """The steps whose attribute `phase` is one of an engine's. `rows` is `attribute_rows`."""
    has_phase = (pc.field("key") == "phase") & pc.field("text_value").isin(list(PHASES))
    return integers(rows.filter(has_phase), "step_id")


def _request_steps(bundle: Bundle, tokens: pa.Table) -> pa.Table:
    signed, answered = IdSet(), IdSet([narrow_integers(tokens, "step_id")])
    for own in bundle.pieces("attributes", ["step_id", "span_id", "key"]):
        is_sign = by_text(own, "key", _SIGNS.__contains__) & (integers(own, "span_id") == NULL)
        signed.add(integers(own, "step_id")[is_sign])
    if not (signed or answered):
        return _STEPS.empty_table()
    of_engines = IdSet([engine_step_ids(attribute_rows(bundle, ["phase"]))])

    def requests_among(steps: pa.Table) -> pa.Table:
        ids = integers(steps, "step_id")
        return steps.filter(answered.holds(ids) | (signed.holds(ids) & ~of_engines.holds(ids)))

    pieces = pieces_in_phase(bundle, "steps", columns := _STEPS.names[:-1], "timed")
    ended = pa.concat_tables(
        [conform("steps", pa.table({}), columns), *map(requests_among, pieces)]
    )
    unended = requests_among(read_open_ages(bundle))
    parts = (
        with_columns(ended, is_open=pa.array(np.zeros(ended.num_rows, bool))),
        with_columns(
            unended,
            end_ns=integers(unended, "start_ns") + integers(unended, "age_ns"),
            failed=pa.array(np.zeros(unended.num_rows, bool)),
            is_open=pa.array(np.ones(unended.num_rows, bool)),
        ),
    )
    steps = pa.concat_tables(part.select(_STEPS.names).cast(_STEPS) for part in parts)
    return steps.sort_by("start_ns")


def _token_totals(tokens: pa.Table, step_ids: np.ndarray) -> list[np.ndarray]:
    """For each step: when its first and last tokens came, how many came first, and how many in all.

    Each row says how many tokens came before it, so the total is right even if rows are missing.
    """
    # The last entry of each takes the tokens of other steps.
    first_ns, last_ns, total = np.full((3, len(step_ids) + 1), NULL)
    index, first_tokens = IdIndex(step_ids), np.zeros(len(step_ids) + 1, np.int64)
    for own in (tokens[batch] for batch in batches(tokens.num_rows)):
        owners = index.rows_of(integers(own, "step_id"))
        times, counts, positions = (integers(own, key) for key in ("start_ns", "count", "position"))
        is_first = positions == 0
        first_ns[owners[is_first]] = times[is_first]
        np.maximum.at(last_ns, owners, times)
        np.maximum.at(total, owners, positions + counts)
        np.add.at(first_tokens, owners[is_first], counts[is_first])
    return [own[:-1] for own in (first_ns, last_ns, np.maximum(first_tokens, 1), total)]


def _between(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    is_known = (earlier != NULL) & (later != NULL)
    return np.where(is_known, np.maximum(later - earlier, 0), NULL)


def _texts(column: pa.ChunkedArray) -> np.ndarray:
    """Equal texts are one object."""
    encoded = column.combine_chunks().dictionary_encode("encode")
    return np.asarray(np.array(encoded.dictionary.to_pylist(), object)[encoded.indices.to_numpy()])
