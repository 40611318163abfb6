"""Triton Inference Server's trace files. src/cpp/import/traces/triton.cpp reads the records."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import pyarrow as pa

from aco._traces import Reader
from aco.ingest.input_file import InputFile
from aco.ingest.readers.attributes import attribute_rows
from aco.ingest.readers.json.native import batches, conclude
from aco.ingest.reading import Format, JsonSigns, Reading

_SIGNS = JsonSigns(
    {
        "name": '"(?:REQUEST_START|QUEUE_START|HTTP_RECV_START|GRPC_WAITREAD_END|queue start)"',
        "activity": '"TENSOR_(?:QUEUE|BACKEND)_',
    },
    is_chrome_trace=False,
)
# GRPC_WAITREAD_START is when the server began to wait, which can be long before the request came.
_STARTS = ("HTTP_RECV_START", "GRPC_WAITREAD_END", "REQUEST_START")
_ENDS = ("HTTP_SEND_END", "GRPC_SEND_END", "REQUEST_END")
_PARTS = {
    "receive": ("HTTP_RECV_START", "HTTP_RECV_END"),
    "queue": ("QUEUE_START", "COMPUTE_START"),
    "compute input": ("COMPUTE_START", "COMPUTE_INPUT_END"),
    "compute infer": ("COMPUTE_INPUT_END", "COMPUTE_OUTPUT_START"),
    "compute output": ("COMPUTE_OUTPUT_START", "COMPUTE_END"),
    "send": ("HTTP_SEND_START", "HTTP_SEND_END"),
    "send (gRPC)": ("GRPC_SEND_START", "GRPC_SEND_END"),
}
_COMPUTE = ("COMPUTE_START", "COMPUTE_END")
_LATEST_NS = 1 << 62
_DEEPEST = 64
_SPANS = pa.schema(
    [("name", pa.string())] + [(n, pa.int64()) for n in ("start_ns", "end_ns", "step_id")]
)
_ATTRIBUTES = {
    "request_id": pa.string(),
    **dict.fromkeys(("model_version", "queue_ns", "compute_ns"), pa.int64()),
}


@dataclass
class _Request:
    model: str | None = None
    model_version: int | None = None
    request_id: str | None = None
    parent_id: int | None = None
    times_ns: dict[str, int] = field(default_factory=dict)

    def between(self, start: str, end: str) -> tuple[int, int] | None:
        known = start in self.times_ns and end in self.times_ns
        return (self.times_ns[start], self.times_ns[end]) if known else None


def _read(file: InputFile, reading: Reading) -> None:
    reader = Reader("triton")
    requests: defaultdict[int, _Request] = defaultdict(_Request)
    for table, rows in batches(file, reader):
        for key, *cells in zip(*rows.to_pydict().values(), strict=True):
            request = requests[key]
            if table == "requests":
                request.parent_id, request.model, request.model_version, request.request_id = cells
            elif cells[0] and 0 < (cells[1] or 0) < _LATEST_NS:
                request.times_ns[_timestamp_name(cells[0])] = cells[1]
    _add(reading, requests)
    conclude(reading, reader)
    if not reading.rows["steps"] and requests:
        raise file.error(
            "is Triton's trace, but has no request with a start and an end",
            "Start the server with `--trace-config level=TIMESTAMPS`.",
        )


@cache
def _timestamp_name(name: str) -> str:
    """Versions before 20.06 write `request handler start` and `grpc wait/read end`."""
    return name.upper().replace(" HANDLER", "").replace("/", "").replace(" ", "_")


def _add(reading: Reading, requests: dict[int, _Request]) -> None:
    """Add a step for each request. The models of an ensemble are spans in it."""
    families = defaultdict(list)
    for key, request in requests.items():
        families[_root(key, requests)].append(request)
    steps, spans = [], []
    for key, family in families.items():
        request, times_ns = requests[key], requests[key].times_ns
        starts = [times_ns[name] for name in _STARTS if name in times_ns]
        ends = [times_ns[name] for name in _ENDS if name in times_ns]
        if not (starts and ends):
            reading.left_out["requests without a start or an end"] += 1
            continue
        # A model that calls others has their time inside its own.
        timed = [request] if request.between(*_COMPUTE) else family
        steps.append(
            {
                "name": request.model or "request",
                "start_ns": min(starts),
                "end_ns": max(ends),
                "step_id": key,
                "request_id": request.request_id or str(key),
                "model_version": request.model_version,
                "queue_ns": _total_ns(timed, *_PARTS["queue"]),
                "compute_ns": _total_ns(timed, *_COMPUTE),
            }
        )
        spans += [span for each in family for span in _spans(each, key, each is request)]
    table = pa.Table.from_pylist(steps, pa.schema([*_SPANS, *_ATTRIBUTES.items()]))
    reading.add("steps", table.select(_SPANS.names))
    reading.add_any("spans", pa.Table.from_pylist(spans, _SPANS))
    reading.add_any("attributes", attribute_rows(table, {key: table[key] for key in _ATTRIBUTES}))


def _root(key: int, requests: dict[int, _Request]) -> int:
    for _ in range(_DEEPEST):
        if (parent := requests[key].parent_id) is None or parent not in requests:
            break
        key = parent
    return key


def _total_ns(requests: list[_Request], start: str, end: str) -> int | None:
    periods = [period for request in requests if (period := request.between(start, end))]
    total_ns = sum(last - first for first, last in periods)
    return total_ns if periods and 0 <= total_ns < _LATEST_NS else None


def _spans(request: _Request, step_id: int, is_root: bool) -> Iterator[dict[str, object]]:
    parts = _PARTS if "COMPUTE_INPUT_END" in request.times_ns else _PARTS | {"compute": _COMPUTE}
    for part, edges in parts.items():
        if period := request.between(*edges):
            name = part if is_root else f"{request.model}: {part}"
            yield {"name": name, "start_ns": period[0], "end_ns": period[1], "step_id": step_id}


def _run_name(file_name: str) -> str:
    """With `log-frequency`, Triton writes `trace.json.0`, `trace.json.1` and so on."""
    return re.sub(r"\.\d+$", "", file_name)


FORMATS = [Format("triton-json", "triton", _SIGNS, _read, run_name=_run_name)]
