"""The recorded traces that the importer is checked against, and their expected values."""

import json
import os
from functools import cache
from pathlib import Path

import pyarrow as pa

from aco.ingest.formats import format_of
from aco.ingest.input_file import InputFile
from aco.ingest.reading import Reading
from aco.store.conform import conform
from support.programs import need

ROOT = Path(os.environ.get("ACO_SHARED", Path(__file__).parents[3] / "shared")).resolve() / "corpus"


@cache
def _expected():
    index = ROOT / "expected.json"
    entries = json.loads(index.read_text()) if index.exists() else {}
    return {name: entry for name, entry in entries.items() if not name.startswith("_")}


def names(*formats):
    """The files of formats that start with one of these, for `parametrize`."""
    return [name for name, entry in _expected().items() if entry["format"].startswith(formats)]


def path(name):
    need((ROOT / name).exists(), "the trace corpus (set ACO_SHARED)")
    return ROOT / name


def expected(name):
    path(name)
    return _expected()[name]


def read(file):
    """Runs the file's reader alone. Scratch files go to the test's own folder."""
    scratch = Path.cwd()
    opened = InputFile(Path(file), scratch, lambda count: None)
    reading = Reading(opened, format_of(opened), scratch)
    reading.format.read(opened, reading)
    return reading


def table(reading, name):
    pieces = [conform(name, piece) for piece in reading.pieces(name)]
    return pa.concat_tables(pieces or [conform(name, pa.table({}))])


def kernel_totals(kernels):
    """With the keys of expected.json, and computed without aco's analysis."""
    rows = kernels.select(["start_ns", "end_ns", "name"]).to_pylist()
    intervals = sorted((row["start_ns"], row["end_ns"]) for row in rows)
    busy, reached = 0, None
    for start, end in intervals:
        reached = start if reached is None else max(reached, start)
        busy += max(end - reached, 0)
        reached = max(reached, end)
    return {
        "kernel_count": len(rows),
        "kernel_sum_ns": sum(end - start for start, end in intervals),
        "busy_ns": busy,
        "span_ns": reached - intervals[0][0] if rows else 0,
        "first_start_ns": intervals[0][0] if rows else None,
        "distinct_kernel_names": len({row["name"] for row in rows}),
    }
