"""PyTorch's legacy profiler, and any Chrome trace of a tool that aco does not know.

src/cpp/import/traces/any_chrome.cpp reads the events.
"""

from aco.ingest.input_file import InputFile
from aco.ingest.readers.json.native import read_rows
from aco.ingest.readers.json.signs import is_chrome_trace
from aco.ingest.reading import Format, JsonSigns, Reading

_LEGACY_SIGNS = JsonSigns({"pid": '"(?:CPU|CUDA) functions"'})


def _read_legacy(file: InputFile, reading: Reading) -> None:
    read_rows(reading, "torch-legacy")
    if reading.left_out["CUDA functions"]:
        reading.warn("is from the legacy profiler, which records no kernels; use torch.profiler")
    else:
        reading.covers("kernels", "copies")


def _read(file: InputFile, reading: Reading) -> None:
    read_rows(reading, "chrome")
    if not (any(reading.rows.values()) or reading.left_out):
        raise file.error(
            "is empty: it holds no events", "Record it again, and let the profiler finish writing."
        )
    # Merging ignores this unless the times are those of the wall clock.
    reading.facts.wall_offset_ns = 0


FORMATS = [
    Format("torch-legacy-json", "torch-legacy", _LEGACY_SIGNS, _read_legacy, clock="capture"),
    Format("chrome-json", "chrome", is_chrome_trace, _read, clock="capture"),
]
