"""What a listing needs of a session that is recording. Each segment is read for it only once.

A segment's tally is a few small tables: a histogram for each step name, the kernels' totals, and
the GPUs' samples. Tallies are saved, and merge exactly.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.columns import durations_ns, total
from aco.spool.outcome import with_state
from aco.spool.rollups import Rollups
from aco.spool.segments import ProcessSpool, open_segment
from aco.spool.state import ProcessFiles, opened, spooled_bytes
from aco.store.bundle import Bundle
from aco.store.conform import conform, constant
from aco.store.kinds import policy_of
from aco.store.saved import Saved, file_state
from aco.store.schema import SPOOLED, TABLES

# A smaller spool is quick to read whole.
_FEWEST_BYTES = 1 << 20
# With more steps, their durations are not kept, only the histograms.
_MOST_DURATIONS = 500_000
_READ = {"steps", "step_buckets", "step_device_times", "step_device_buckets"}
_READ |= {"kernels", "gpu_events", "devices"}
_SAVED_AS = "tallies"

# The rows of all segments by table. Each table has a column `segment`, with the segment's key.
_Tallies = dict[str, pa.Table]


def tally(folder: Path, read_only: bool) -> tuple[Bundle, pa.Table] | None:
    """A long session that is recording, with roll-ups for its steps and statistics for its kernels.

    Also returns the steps' names and times, each as if it began at 0, unless there are too many.
    For any other session, it returns None.
    """
    with opened(folder, read_only=True) as (metadata, files):
        # Tallies know nothing of a benchmark's phases, or of rows that the daemon has too.
        if (
            not files
            or all(own.ledger.state != "running" for own in files)
            or policy_of(metadata.kind).benchmarked
            or any(own.ledger.state == "recovered" and own.ledger.daemon_session for own in files)
            or spooled_bytes(files) < _FEWEST_BYTES
        ):
            return None
        tallies = _up_to_date(Saved(folder, metadata.end_ns, read_only), files, metadata.end_ns)
    durations = conform("steps", tallies.get("durations", pa.table({})), ["name", "end_ns"])
    steps = durations.append_column("start_ns", constant(0, durations.num_rows))
    held = {name: pa.table({}) for name in SPOOLED} | {
        name: rows for name, rows in tallies.items() if name in TABLES
    }
    held["devices"] = _latest_descriptions(held["devices"])
    parts = [ProcessSpool(own.folder, own.ledger) for own in files]
    return Bundle(folder, with_state(metadata, parts), held), steps


def forget_tallies(folder: Path) -> None:
    Saved(folder, None).forget(_SAVED_AS)


def _up_to_date(saved: Saved, files: list[ProcessFiles], end_ns: int | None) -> _Tallies:
    """Tallies the segments that are new or have grown, and drops those that are gone."""
    before = _parsed(saved.read(_SAVED_AS) or b"")
    known = before["segments"].to_pydict() if before else {"segment": [], "last_batch": []}
    last_batches = dict(zip(known["segment"], known["last_batch"], strict=True))
    pieces: defaultdict[str, list[pa.Table]] = defaultdict(list)
    keys, steps = [], 0
    for own in files:
        after_batch = 0
        for path in own.segments():
            state = ascii((str(path), file_state(path), after_batch)).encode()
            key = int.from_bytes(hashlib.blake2b(state, digest_size=8).digest(), signed=True)
            if key not in last_batches:
                part = _OneSegment(own.folder, own.ledger, path=path, last_batch=after_batch)
                for name, rows in _tally_of(part, None if own.ledger.by_daemon else end_ns):
                    steps += rows.num_rows if name == "durations" else 0
                    if name != "durations" or steps <= _MOST_DURATIONS:
                        pieces[name].append(rows.append_column("segment", constant(key, len(rows))))
                last_batches[key] = part.last_batch
            keys.append(key)
            after_batch = last_batches[key]
    if keys == known["segment"]:
        return before
    for name, rows in before.items():
        pieces[name].insert(0, rows.filter(pc.is_in(rows["segment"], pa.array(keys, pa.int64()))))
    tallies = {name: pa.concat_tables(own).combine_chunks() for name, own in pieces.items()}
    tallies["segments"] = pa.table({"segment": keys, "last_batch": [*map(last_batches.get, keys)]})
    if "rollups" in tallies and (total(tallies["rollups"], "count") or 0) > _MOST_DURATIONS:
        tallies.pop("durations", None)
    saved.write(_SAVED_AS, _serialized(tallies))
    return tallies


@dataclass(kw_only=True)
class _OneSegment(ProcessSpool):
    path: Path
    # That of the segments before it, until it has been read.
    last_batch: int

    def decoded(self) -> Iterator[dict[str, pa.Table]]:
        segment = open_segment(self.path, self.last_batch)
        self.last_batch = segment.last_batch
        yield {name: pa.table(segment.read(name)) for name in segment.row_counts().keys() & _READ}


def _tally_of(part: _OneSegment, end_ns: int | None) -> Iterator[tuple[str, pa.Table]]:
    rollups = Rollups(interval_ns=np.iinfo(np.int64).max)
    for name, rows in rollups.observe(part.rows(end_ns)):
        if name == "steps":
            yield "durations", pa.table({"name": rows["name"], "end_ns": durations_ns(rows)})
        elif name == "kernels":
            yield "statistics", conform("statistics", _totals(rows))
        elif name in ("gpu_events", "devices"):
            yield name, conform(name, rows)
    if (rows := rollups.rows()).num_rows:
        yield "rollups", conform("rollups", rows)


def _totals(kernels: pa.Table) -> pa.Table:
    times = pa.table({"name": kernels["name"], "ns": durations_ns(kernels)})
    totals = times.group_by("name").aggregate([("ns", "count"), ("ns", "sum")])
    totals = totals.rename_columns({"ns_count": "calls", "ns_sum": "total_ns"})
    return totals.append_column("kind", constant("kernel", totals.num_rows))


def _latest_descriptions(devices: pa.Table) -> pa.Table:
    keys = ("pid", *TABLES["devices"].identified_by)
    latest = {tuple(map(row.get, keys)): row for row in devices.to_pylist()}
    return pa.Table.from_pylist(list(latest.values()))


def _serialized(tallies: _Tallies) -> bytes:
    """Each table as an Arrow stream, one after another, with its name in its schema."""
    sink = pa.BufferOutputStream()
    for name, rows in tallies.items():
        with pa.ipc.new_stream(sink, rows.schema.with_metadata({"table": name})) as stream:
            stream.write_table(rows)
    return bytes(sink.getvalue())


def _parsed(contents: bytes) -> _Tallies:
    # Copied, since one of Arrow's threads could release it as Python exits.
    copy = pa.BufferOutputStream()
    copy.write(contents)
    source, tallies = pa.BufferReader(copy.getvalue()), {}
    while source.tell() < len(contents):
        rows = pa.ipc.open_stream(source).read_all()
        tallies[rows.schema.metadata[b"table"].decode()] = rows.replace_schema_metadata()
    return tallies
