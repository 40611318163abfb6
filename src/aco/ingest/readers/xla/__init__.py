"""The profiles of JAX, XLA and TensorFlow: xplane.pb, trace.json.gz, and the older timeline."""

import re
from collections.abc import Iterator

import pyarrow as pa

from aco._traces import Reader
from aco.ingest.input_file import InputFile
from aco.ingest.readers.json.native import batches, conclude
from aco.ingest.readers.xla.events import as_events
from aco.ingest.readers.xla.planes import add_planes
from aco.ingest.readers.xla.timeline import add_timeline
from aco.ingest.readers.xla.xplane import Space, is_xspace
from aco.ingest.reading import Format, JsonSigns, Reading

_TRACE_SIGNS = JsonSigns(
    {
        "name": r'"(?:[^" ]{1,200} )?/(?:host:CPU|device:(?:GPU|TPU):\d+)[^"]{0,40}"',
        "hlo_op|kernel_details": '"',
    }
)
_TIMELINE_SIGNS = JsonSigns({"name": r'"/(?:job|device|gpu|cpu|host):[^"]{1,200} Compute"'})
_HOST_IN_NAME = re.compile(r"(.+)\.(xplane\.pb|trace\.json)")
# Unless TF_PROFILER_TRACE_VIEWER_MAX_EVENTS says otherwise, the JSON stops at this many events.
_MOST_JSON_EVENTS = 1_000_000


def _host(file_name: str) -> str | None:
    found = _HOST_IN_NAME.fullmatch(file_name)
    return found[1] if found else None


def _read_xplane(file: InputFile, reading: Reading) -> None:
    reading.facts.host = _host(file.name)
    space = Space(reading)
    add_planes(reading, space.events(), space.devices, space.instructions)


def _json_events(reading: Reading, reader: Reader) -> Iterator[pa.Table]:
    count = 0
    for _, rows in batches(reading.file, reader):
        count += rows.num_rows
        yield rows
    if count == _MOST_JSON_EVENTS:
        reading.warn(f"stops at {_MOST_JSON_EVENTS:,} events; the .xplane.pb has them all")


def _read_trace(file: InputFile, reading: Reading) -> None:
    reading.facts.host = _host(file.name)
    reader = Reader("xla")
    add_planes(reading, _json_events(reading, reader), {}, {})
    conclude(reading, reader)


def _read_timeline(file: InputFile, reading: Reading) -> None:
    reader = Reader("xla")
    add_timeline(reading, as_events(file, (rows for _, rows in batches(file, reader))))
    conclude(reading, reader)


def _run_name(file_name: str) -> str:
    return _host(file_name) or file_name


FORMATS = [
    Format("xplane", "xla", is_xspace, _read_xplane, 40, "capture", _run_name, True),
    # Before the next, whose signs its lanes can show too.
    Format("tensorflow-timeline", "tensorflow", _TIMELINE_SIGNS, _read_timeline, clock="wall"),
    Format("xla-json", "xla", _TRACE_SIGNS, _read_trace, 30, "capture", _run_name, True),
]
