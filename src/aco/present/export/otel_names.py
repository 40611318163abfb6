"""The attributes of a step in OpenTelemetry, under its conventions' names where it has one."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.serving.section import measure_serving
from aco.analyze.summary import Summary
from aco.analyze.time_lost.accounts import open_accounts
from aco.analyze.time_lost.slowest import slowest_steps
from aco.arrays.grouped import Grouped
from aco.arrays.integers import NULL, integers, otherwise, with_columns
from aco.present.timeline.attributes import VALUES, last_values
from aco.present.words.serving import parts_line
from aco.present.words.time_lost import why_slow
from aco.store.bundle import Bundle

# Rows with a key and a value, in order of owner, and the owner of each.
Attributes = tuple[pa.Table, Grouped]
# The column that marks a value as a list of one.
IS_LIST = "is_list"

# Explaining a step takes a pass over all the others, so a long session has fewer explained.
_FEWEST_EXPLAINED, _MOST_EXPLAINED, _STEPS_IN_ALL_PASSES = 10, 200, 2_000_000
_HTTP_STATUS, _MODEL = "http.response.status_code", "gen_ai.request.model"
_TYPES = dict(zip(VALUES, (pa.bool_(), pa.string(), pa.int64(), pa.float64()), strict=True))
_ROWS = pa.schema({"owner": pa.int64(), "key": pa.string(), **_TYPES, IS_LIST: pa.bool_()})
_GEN_AI = {
    "request_id": "gen_ai.response.id",
    "prompt_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
}


def span_attributes(stored: pa.Table, owners: Grouped, taken: Iterable[str]) -> Attributes:
    """The spans' own attributes, without those whose keys are `taken`."""
    return _final([_owned(stored, owners)], owners.count, taken)


def step_attributes(
    steps: pa.Table,
    stored: Attributes,
    tokens: Attributes,
    causes: Mapping[int, Mapping[str, Any]],
    labels: Mapping[str, str],
    taken: Iterable[str],
) -> Attributes:
    """The steps' own attributes, those that the GenAI or HTTP conventions name, and causes."""
    count, ids = steps.num_rows, integers(steps, "step_id")
    own, _ = _final([*_of_tokens(*tokens), _owned(*stored)], count, ())
    statuses = _renamed(own, "status", _HTTP_STATUS)
    codes = integers(statuses, "int_value")
    explained = [
        {"owner": row, "key": key, "text_value" if isinstance(value, str) else "int_value": value}
        for row in np.flatnonzero(np.isin(ids, list(causes))).tolist()
        for key, value in causes[int(ids[row])].items()
    ]
    parts = [own, _of_requests(own, labels), statuses.filter((codes >= 100) & (codes < 600))]
    return _final([*parts, pa.Table.from_pylist(explained, _ROWS)], count, taken)


def _of_requests(own: pa.Table, labels: Mapping[str, str]) -> pa.Table:
    """The GenAI attributes of the steps that have tokens."""
    has_tokens = pc.is_in(own["key"], pa.array(["prompt_tokens", "output_tokens"]))
    requests = np.unique(integers(own.filter(has_tokens), "owner"))
    own = own.filter(np.isin(integers(own, "owner"), requests))
    parts = [_renamed(own, key, name) for key, name in _GEN_AI.items()]
    if model := labels.get("model", "").encode(errors="backslashreplace").decode():
        parts.append(_rows(requests, _MODEL, text_value=pa.repeat(model, len(requests))))
    parts.append(_renamed(own, "model", _MODEL))
    first = _renamed(own, "ttft_ns", "gen_ai.response.time_to_first_chunk", "int_value")
    seconds = integers(first, "int_value") / 1e9
    parts.append(_rows(integers(first, "owner"), first["key"], float_value=seconds))
    reasons = _renamed(own, "finish_reason", "gen_ai.response.finish_reasons", "text_value")
    parts.append(with_columns(reasons, **{IS_LIST: pa.repeat(True, reasons.num_rows)}))
    return pa.concat_tables(parts)


def is_http(attributes: Attributes) -> np.ndarray:
    rows, owners = attributes
    return np.asarray(owners.sums(np.asarray(pc.equal(rows["key"], _HTTP_STATUS))) > 0)


def callers_of(attributes: Attributes) -> list[pa.Array]:
    """For each step as a `traceparent`: the span that was current, and then its caller's."""
    rows, owners = attributes

    def texts(key: str) -> pa.Array:
        own = np.flatnonzero(np.asarray(pc.equal(rows["key"], key)))
        places = np.full(owners.count, -1)
        places[owners.codes[own]] = own
        return rows["text_value"].take(pa.array(places, mask=places < 0)).combine_chunks()

    current = pc.binary_join_element_wise("00", texts("trace_id"), texts("span_id"), "", "-")
    return [current, texts("traceparent")]


def _of_tokens(tokens: pa.Table, owners: Grouped) -> list[pa.Table]:
    """What `t.token()` recorded for each step, under the names of vLLM's attributes."""
    counts = owners.sums(otherwise(integers(tokens, "count"), 0))
    steps = np.flatnonzero(owners.counts)
    is_first = (integers(tokens, "position") == 0) & (integers(tokens, "gap_ns") != NULL)
    return [
        _rows(steps, "output_tokens", int_value=counts[steps]),
        _rows(owners.codes[is_first], "ttft_ns", int_value=tokens["gap_ns"].filter(is_first)),
    ]


def _rows(owners: np.ndarray, key: Any, **values: Any) -> pa.Table:
    keys = pa.repeat(key, len(owners)) if isinstance(key, str) else key
    given = {"owner": np.ascontiguousarray(owners), "key": keys, **values}
    columns = [given.get(own.name, pa.nulls(len(owners), own.type)) for own in _ROWS]
    return pa.table(columns, schema=_ROWS)


def _owned(stored: pa.Table, owners: Grouped) -> pa.Table:
    return _rows(owners.codes, stored["key"], **{name: stored[name] for name in VALUES})


def _renamed(rows: pa.Table, key: str, name: str, having: str = "key") -> pa.Table:
    """The rows of one key that have a value in that column, under another name."""
    rows = rows.filter(pc.and_(pc.equal(rows["key"], key), rows[having].is_valid()))
    return with_columns(rows, key=pa.repeat(name, rows.num_rows))


def _final(parts: list[pa.Table], count: int, taken: Iterable[str]) -> Attributes:
    """Of rows with one owner and key, the last holds."""
    rows = pa.concat_tables(parts)
    rows = rows.filter(pc.invert(pc.is_in(rows["key"], pa.array(list(taken), pa.string()))))
    return last_values(rows, Grouped(integers(rows, "owner"), count))


def causes_of(bundle: Bundle, summary: Summary | None) -> dict[int, dict[str, Any]]:
    """Why each slow step was slow, by its id: the summary's few, or without one up to 200."""
    if summary:
        steps = summary.forensics.slowest_steps if summary.forensics else []
        requests = summary.serving.slowest_requests if summary.serving else []
    else:
        affordable = _STEPS_IN_ALL_PASSES // max(bundle.row_count("steps"), 1)
        count = min(max(affordable, _FEWEST_EXPLAINED), _MOST_EXPLAINED)
        accounts = open_accounts(bundle)
        serving = measure_serving(bundle, accounts, dict, shown=count)
        steps = slowest_steps(accounts, count) if accounts else []
        requests = serving.slowest_requests if serving else []
    found: dict[int, dict[str, Any]] = {}
    for step in steps:
        if step.step_id is not None:
            found[step.step_id] = {
                "aco.cause": step.cause,
                "aco.explanation": why_slow(step),
                "aco.usual_ns": step.median_ns,
            }
            for place in step.code[:1]:
                found[step.step_id] |= {
                    "code.function.name": place.function,
                    "code.file.path": place.file,
                    "code.line.number": place.line,
                }
    for request in requests:
        if request.cause:
            found[request.step_id] = found.get(request.step_id, {}) | {
                "aco.cause": request.cause,
                "aco.explanation": parts_line(request),
                "aco.usual_ns": request.usual_ns,
            }
    return found
