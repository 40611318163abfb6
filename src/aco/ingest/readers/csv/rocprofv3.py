"""rocprofv3's CSV files, and those that `rocpd convert` makes of its database."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.ingest.input_file import InputFile
from aco.ingest.readers.annotations import add_ranges
from aco.ingest.readers.copy_kinds import copy_kinds
from aco.ingest.readers.csv import amd_columns
from aco.ingest.readers.csv.amd_columns import TIMED
from aco.ingest.readers.pci import pci_address
from aco.ingest.readers.run_names import rocprofv3_run
from aco.ingest.reading import Format, Reading
from aco.ingest.text.csv import Dialect, find_header, keys_of, read_rows, refuse_if_unreadable
from aco.ingest.text.numbers import matches, only
from aco.ingest.text.rows import TextRows
from aco.store.conform import constant

_MAX_PID = 1 << 22


def _add_kernels(rows: TextRows) -> None:
    rows.reading.add("kernels", rows.whole(amd_columns.dispatches(rows), *TIMED))


def _add_calls(rows: TextRows) -> None:
    is_marker = pc.starts_with(pc.utf8_upper(rows.text("domain")), "MARKER_CORE").fill_null(False)
    columns = amd_columns.api_calls(rows) | {"is_marker": is_marker}
    # A range may be pushed without a message.
    columns["name"] = pc.if_else(is_marker, columns["name"].fill_null(""), columns["name"])
    events = rows.whole(columns, "name", *TIMED)
    markers = events.filter(pc.field("is_marker")).select(["name", *TIMED, "pid", "tid"])
    is_instant = pc.field("start_ns") == pc.field("end_ns")
    calls = events.filter(~pc.field("is_marker")).drop_columns("is_marker")
    rows.reading.add_any("runtime_calls", calls)
    rows.reading.add_any("marks", markers.filter(is_instant))
    add_ranges(rows.reading, markers.filter(~is_instant))


def _add_copies(rows: TextRows) -> None:
    names = rows.text("direction")
    kinds = copy_kinds(names)
    source = amd_columns.agent(rows, "sourceagentid")
    target = amd_columns.agent(rows, "destinationagentid")
    between_gpus = pc.and_(pc.equal(kinds, "device_to_device"), pc.not_equal(source, target))
    device = pc.if_else(pc.equal(kinds, "host_to_device").fill_null(False), target, source)
    columns = {
        "name": names,
        **amd_columns.interval(rows),
        **amd_columns.host_thread(rows),
        "kind": pc.if_else(between_gpus.fill_null(False), "peer_to_peer", kinds),
        "size_bytes": rows.integers("bytes", "size"),
        "device": only(pc.not_equal(kinds, "host_to_host").fill_null(True), device),
        "stream": rows.integers("streamid"),
        "correlation_id": rows.identifiers("correlationid"),
    }
    rows.reading.add("copies", rows.whole(columns, "name", *TIMED))


def _add_devices(rows: TextRows) -> None:
    places = zip(rows.integers("domain"), rows.integers("locationid"), strict=True)
    addresses = [pci_address(domain.as_py(), location.as_py()) for domain, location in places]
    columns = {
        "device": rows.integers("logicalnodeid", "nodeid"),
        "vendor": constant("amd", rows.count),
        "name": rows.text("productname"),
        "architecture": rows.text("name"),
        "pci_address": pa.array(addresses, pa.string()),
        "compute_units": rows.identifiers("cucount"),
        "warp_size": rows.identifiers("wavefrontsize"),
        "memory_bytes": rows.identifiers("localmemsize"),
        "max_sclk_mhz": rows.identifiers("maxengineclkfcompute"),
        "is_gpu": matches(rows.text("agenttype"), "(?i)^gpu$"),
    }
    gpus = rows.whole(columns, "device").filter(pc.field("is_gpu")).drop_columns("is_gpu")
    # rocpd lists the agents once for each process.
    rows.reading.add("devices", gpus.group_by(gpus.column_names, use_threads=False).aggregate([]))


def _leave_out(what: str) -> Callable[[TextRows], None]:
    def count(rows: TextRows) -> None:
        if rows.count:
            rows.reading.left_out[what] += rows.count

    return count


# For each kind of file: the keys that identify its header, and the function that reads it.
_FILE_KINDS: list[tuple[str, Callable[[TextRows], None]]] = [
    ("agentid kernelname starttimestamp endtimestamp", _add_kernels),
    ("kind kernelname starttimestamp endtimestamp", _add_kernels),
    ("domain function threadid starttimestamp endtimestamp", _add_calls),
    ("direction starttimestamp endtimestamp", _add_copies),
    ("nodeid agenttype", _add_devices),
    ("kind allocflags", _leave_out("scratch memory events")),
    ("kind allocationsize", _leave_out("memory allocations")),
    ("kind kerneldispatchcount", _leave_out("graph launch summaries")),
    ("kind eventhandle", _leave_out("HIP events")),
    ("sampletimestamp execmask", _leave_out("PC samples")),
    ("countername countervalue timestamp", _leave_out("streamed counter samples")),
]


def _reader_for(labels: Sequence[str]) -> Callable[[TextRows], None] | None:
    if _is_counter_header(labels):
        return None
    keys = keys_of(labels)
    return next((add for marks, add in _FILE_KINDS if keys.issuperset(marks.split())), None)


def _is_counter_header(labels: Sequence[str]) -> bool:
    keys = keys_of(labels)
    return keys >= {"countername", "countervalue", "kernelname"} and "timestamp" not in keys


_TRACE = Dialect(lambda labels: _reader_for(labels) is not None, ("function", "kernelname"))
_COUNTERS = Dialect(_is_counter_header, ("kernelname",))


def _read_trace(file: InputFile, reading: Reading) -> None:
    _note_pid(file, reading)
    for rows in read_rows(reading, _TRACE):
        if add := _reader_for(rows.labels):
            add(rows)
    refuse_if_unreadable(reading)


def _read_counters(file: InputFile, reading: Reading) -> None:
    _note_pid(file, reading)
    dispatches = _Dispatches()
    for rows in read_rows(reading, _COUNTERS):
        kernels = amd_columns.dispatches(rows)
        counters = amd_columns.counters_of(kernels)
        counters |= {"name": rows.text("countername"), "value": rows.reals("countervalue")}
        reading.add("kernel_counters", rows.whole(counters, "name", "value"))
        if rows.has(*amd_columns.START):
            timed = pa.table(kernels).filter(
                pc.field("start_ns").is_valid() & pc.field("end_ns").is_valid()
            )
            reading.add("kernels", dispatches.unseen(timed))
    refuse_if_unreadable(reading)


class _Dispatches:
    """Remembers the dispatches seen so far, in 8 bytes each, so that each gives one kernel.

    A dispatch has a row for each counter, anywhere in the file.
    """

    def __init__(self) -> None:
        self._seen: dict[int, np.ndarray] = {}

    def unseen(self, kernels: pa.Table) -> pa.Table:
        """Return the first row of each dispatch that has not been seen before."""
        ids = pc.coalesce(kernels["dispatch_id"], kernels["start_ns"]).to_numpy()
        pids = kernels["pid"].fill_null(0).to_numpy()
        keep = np.zeros(kernels.num_rows, bool)
        for pid in np.unique(pids).tolist():
            places = np.flatnonzero(pids == pid)
            found, first = np.unique(ids[places], return_index=True)
            seen = self._seen.get(pid, found[:0])
            slots = np.searchsorted(seen, found)
            is_new = slots == np.searchsorted(seen, found, side="right")
            self._seen[pid] = np.insert(seen, slots[is_new], found[is_new])
            keep[places[first[is_new]]] = True
        return kernels.filter(keep)


def _note_pid(file: InputFile, reading: Reading) -> None:
    """Take the pid from the file's name, which by default starts with it."""
    run = rocprofv3_run(file.name)
    if run.isdecimal() and 0 < int(run) <= _MAX_PID:
        reading.facts.pid = int(run)


FORMATS = [
    Format(
        "rocprofv3-csv",
        "rocprofv3",
        lambda file: find_header(file, _TRACE) is not None,
        _read_trace,
        precision=30,
        run_name=rocprofv3_run,
    ),
    # Collecting counters slows kernels and runs them one at a time, so a trace's times are
    # preferred.
    Format(
        "rocprofv3-counter-csv",
        "rocprofv3",
        lambda file: find_header(file, _COUNTERS) is not None,
        _read_counters,
        precision=15,
        run_name=rocprofv3_run,
    ),
]
