"""rocprofv3's Perfetto output. src/cpp/import/perfetto reads the packets."""

import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from aco._traces import LimitError, PerfettoReader, starts_a_perfetto_trace
from aco.ingest import limits
from aco.ingest.input_file import InputFile
from aco.ingest.read_ahead import read_ahead
from aco.ingest.readers.annotations import add_ranges
from aco.ingest.readers.run_names import rocprofv3_run
from aco.ingest.reading import Format, Reading

_CHUNK_BYTES = 1 << 20
# Matches a first packet of zlib data, which may be too large to fit in the file's head.
_COMPRESSED_START = re.compile(rb"\n[\x80-\xff]{1,3}[\0-\x7f]\x92\x03[\x80-\xff]{1,3}[\0-\x7f]\x78")


class _State(NamedTuple):
    """What the native reader has met so far."""

    packets: int
    packet_bytes: int
    damaged_packets: int
    # The slices that gave rows, and those that began and have not ended.
    slices: int
    unfinished_slices: int
    # Why the bytes do not end with a whole packet, and whether more bytes cannot mend that.
    problem: str | None
    is_broken: bool
    notes: dict[str, str]
    left_out: dict[str, int]


def looks_like_trace(head: bytes) -> bool:
    """Check whether these first bytes of a file parse as Perfetto packets."""
    return bool(_COMPRESSED_START.match(head)) or starts_a_perfetto_trace(head)


def _read(file: InputFile, reading: Reading) -> None:
    reader = PerfettoReader()
    for table, rows in read_ahead(_batches(file, reader)):
        if table == "spans":
            add_ranges(reading, rows)
        else:
            reading.add(table, rows)
    _conclude(reading, _State(*reader.state()))


def _batches(file: InputFile, reader: PerfettoReader) -> Iterator[tuple[str, pa.Table]]:
    try:
        for tables in _fed(file, reader):
            state = _State(*reader.state())
            if limits.are_too_many("packets", state.packets, state.packet_bytes):
                raise file.past_limit(limits.too_many("packets"))
            for name, columns in tables.items():
                yield name, pa.table(columns)
    except LimitError as error:
        raise file.past_limit(str(error)) from None


def _fed(file: InputFile, reader: PerfettoReader) -> Iterator[dict[str, Any]]:
    """Feed the file to the reader, with each compressed packet replaced by those inside it."""
    unpacked_bytes = 0
    for chunk in file.binary_chunks():
        yield reader.feed(chunk, False)
        while (compressed := reader.compressed())[0]:
            # All of it is unpacked first, so that a packet past the limit is refused quickly.
            pieces, is_whole = _unpacked(file, *compressed, unpacked_bytes)
            unpacked_bytes += sum(map(len, pieces))
            for piece in pieces:
                yield reader.feed(piece, True)
            reader.end_unpacked(is_whole)
            yield reader.feed(b"", False)
        if _State(*reader.state()).is_broken:
            break
    yield reader.finish()


def _unpacked(
    file: InputFile, compression: str | None, packed: bytes, earlier_bytes: int
) -> tuple[list[bytes], bool]:
    """The pieces of a compressed packet, and whether they are all of it."""
    pieces, size_bytes = [], 0
    try:
        for piece in _inflated(packed) if compression == "zlib" else _from_zstd(packed):
            pieces.append(piece)
            size_bytes += len(piece)
            if limits.expands_too_far(earlier_bytes + size_bytes, file.size_bytes):
                raise file.past_limit(limits.EXPANDS_TOO_FAR)
            if size_bytes > limits.FREE_UNPACKED_BYTES:
                raise file.past_limit(
                    "has a packet that unpacks to more than the limit of "
                    f"{limits.FREE_UNPACKED_BYTES >> 20} MiB"
                )
    except (zlib.error, OSError):
        return pieces, False
    return pieces, True


def _inflated(packed: bytes) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    while piece := stream.decompress(packed, _CHUNK_BYTES):
        yield piece
        packed = stream.unconsumed_tail
    if not stream.eof:
        raise zlib.error("it is cut off")


def _from_zstd(packed: bytes) -> Iterator[bytes]:
    with pa.CompressedInputStream(pa.BufferReader(packed), "zstd") as stream:
        while piece := stream.read(_CHUNK_BYTES):
            yield piece


def _conclude(reading: Reading, state: _State) -> None:
    problem = state.problem
    if problem is None and state.damaged_packets:
        problem = f"has {state.damaged_packets} damaged packets"
    if problem and not state.slices:
        raise reading.file.error(
            f"is a Perfetto trace that {problem}, and none of its events can be read",
            "Copy or record it again.",
        )
    if not state.slices:
        raise reading.file.error(
            "is a Perfetto trace with none of rocprofv3's events",
            "Only rocprofv3's Perfetto traces can be read. Import the profiler's own output, or "
            "record with `rocprofv3 --runtime-trace --output-format rocpd -- PROGRAM`.",
        )
    if "agents_by_type" in state.notes:
        reading.warn(
            "numbers its GPUs by type (--agent-index type-relative), not by logical node id"
        )
    if problem:
        reading.warn(f"{problem}; the events that could be read are kept")
    elif "lost_data" in state.notes:
        reading.warn("lacks events, as Perfetto's buffer was full; raise --perfetto-buffer-size")
    else:
        reading.covers("kernels", "copies")
    reading.unreadable += state.damaged_packets + state.unfinished_slices
    reading.left_out.update(state.left_out)
    offset = state.notes.get("wall_offset_ns")
    if offset and abs(int(offset)) < 1 << 62:
        reading.facts.wall_offset_ns = int(offset)


FORMATS = [
    Format(
        "rocprofv3-pftrace",
        "rocprofv3",
        lambda file: looks_like_trace(file.binary_head),
        _read,
        precision=20,
        run_name=rocprofv3_run,
    )
]
