"""The registry of the formats that `aco import` reads."""

from collections.abc import Iterable, Iterator
from importlib import import_module

from aco.ingest.input_file import InputFile
from aco.ingest.readers.json.signs import json_format_of
from aco.ingest.reading import Format

# Modules of aco.ingest.readers, each with a list named FORMATS. The first format that recognises a
# file reads it, so those with the surest signs come first.
_READERS = [
    "xla",
    "json.trtexec",
    "json.triton",
    "json.rocprofv3",
    "json.onnxruntime",
    "json.rocprof_legacy",
    "json.kineto",  # After those above, whose files can show its signs too.
    "json.rpd",
    "sqlite",
    "csv.ncu",
    "csv.rocprofv3",  # Before rocprof, whose files have some of the same columns.
    "csv.rocprof",
    "csv.rocprof_compute",
    "csv.nsys",
    "csv.statistics",
    "csv.missing_columns",
    "smi.dcgmi",
    "smi.nvidia_pmon",
    "smi.rocm_smi",
    "smi.amd_smi",
    "smi.nvidia_smi",
    "perfetto",
    "json.chrome",
]


def formats(readers: Iterable[str] = _READERS) -> Iterator[Format]:
    """Yield the formats in their order. Each reader is imported only when its turn comes."""
    for name in readers:
        yield from import_module(f"aco.ingest.readers.{name}").FORMATS


def format_of(file: InputFile) -> Format | None:
    """Recognise the file's format from its content."""
    # Only these have formats with JsonSigns.
    of_json = formats(name for name in _READERS if name.startswith(("json.", "xla")))
    others = (each for each in formats() if callable(each.recognise) and each.recognise(file))
    return json_format_of(file, of_json) or next(others, None)
