"""A session's requests as columns: the steps that gave tokens, or that say they are requests."""

from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.open_ages import read_open_ages
from aco.arrays.columns import in_phase, sums
from aco.arrays.integers import NULL, integers, otherwise, with_columns
from aco.store.attributes import attribute_numbers, attribute_rows, attribute_texts
from aco.store.bundle import Bundle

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
_KEYS = (*_NUMBERS, "request_id", "finish_reason", "phase")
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
        return Requests(*(getattr(self, own.name)[kept] for own in fields(self)))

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
    tokens = bundle.table("tokens", columns)
    return tokens.filter(pc.field("count") > 0)


def whole_numbers(rows: pa.Table, key: str, step_ids: np.ndarray) -> np.ndarray:
    """A count or a time for each step, from `attribute_rows`. NULL if it is none, or negative."""
    values = attribute_numbers(rows, key, step_ids)
    is_sound = (values >= 0) & (values < _LARGEST)
    return np.where(is_sound, np.where(is_sound, values, 0).astype(np.int64), NULL)


def read_requests(bundle: Bundle, tokens: pa.Table | None = None) -> Requests:
    """Read the requests, open ones too. Times that no attribute gives come from their tokens."""
    tokens = read_tokens(bundle) if tokens is None else tokens
    rows = attribute_rows(bundle, _KEYS)
    steps = _request_steps(bundle, rows, tokens)
    ids, starts = integers(steps, "step_id"), integers(steps, "start_ns")
    numbers = {key: whole_numbers(rows, key, ids) for key in _NUMBERS}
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
        request_id=_request_ids(rows, ids),
        finish_reason=_texts(attribute_texts(rows, "finish_reason", ids)),
        **numbers,
    )


def engine_step_ids(rows: pa.Table) -> np.ndarray:
    """The steps whose attribute `phase` is one of an engine's. `rows` is `attribute_rows`."""
    has_phase = (pc.field("key") == "phase") & pc.field("text_value").isin(list(PHASES))
    return integers(rows.filter(has_phase), "step_id")


def _request_steps(bundle: Bundle, rows: pa.Table, tokens: pa.Table) -> pa.Table:
    signed = integers(rows.filter(pc.field("key").isin(list(_SIGNS))), "step_id")
    signed = signed[~np.isin(signed, engine_step_ids(rows))]
    ids = pc.unique(pa.array(np.append(signed, integers(tokens, "step_id"))))
    if len(ids) == 0:
        return _STEPS.empty_table()
    is_request = pc.field("step_id").isin(ids)
    ended = in_phase(bundle.table("steps", [*_STEPS.names[:-1], "phase"]), "timed")
    ended, unended = ended.filter(is_request), read_open_ages(bundle).filter(is_request)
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
    owners = pc.index_in(tokens["step_id"], pa.array(step_ids, pa.int64())).fill_null(-1).to_numpy()
    tokens, owners = tokens.filter(owners >= 0), owners[owners >= 0]
    times, counts, positions = (integers(tokens, key) for key in ("start_ns", "count", "position"))
    first_ns, last_ns, total = (np.full(len(step_ids), NULL) for _ in range(3))
    is_first = positions == 0
    first_ns[owners[is_first]] = times[is_first]
    np.maximum.at(last_ns, owners, times)
    np.maximum.at(total, owners, positions + counts)
    first_tokens = np.maximum(sums(owners[is_first], counts[is_first], len(step_ids)), 1)
    return [first_ns, last_ns, first_tokens, total]


def _between(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    is_known = (earlier != NULL) & (later != NULL)
    return np.where(is_known, np.maximum(later - earlier, 0), NULL)


def _texts(column: pa.ChunkedArray) -> np.ndarray:
    return np.array(column.to_pylist(), object)


def _request_ids(rows: pa.Table, step_ids: np.ndarray) -> np.ndarray:
    """Each request's id as text. A program may have given a number."""
    own = rows.filter(pc.field("key") == "request_id")
    ids = pc.coalesce(own["text_value"].cast(pa.string()), own["int_value"].cast(pa.string()))
    return _texts(ids.take(pc.index_in(pa.array(step_ids, pa.int64()), own["step_id"])))
