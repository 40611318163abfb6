"""Feeding a JSON trace to the native parser, and reporting the damage that it found."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from aco._traces import LimitError, Reader
from aco.ingest.input_file import InputFile
from aco.ingest.read_ahead import read_ahead
from aco.ingest.reading import Reading

# A call to the parser gives up the GIL, and may have to wait for it afterwards.
_BYTES_A_CALL = 2 << 20


def batches(file: InputFile, reader: Reader, prefix: bytes = b"") -> Iterator[tuple[str, pa.Table]]:
    """Parse the file, twice if the dialect asks, and yield each batch with its table's name.

    `prefix` is fed before the file's own text.
    """
    try:
        while True:
            for tables in _one_pass(file, reader, prefix):
                for name, columns in tables.items():
                    yield name, pa.table(columns)
            if not reader.wants_another_pass:
                return
    except LimitError as error:
        raise file.past_limit(str(error)) from None


def _one_pass(file: InputFile, reader: Reader, prefix: bytes) -> Iterator[dict[str, Any]]:
    yield reader.feed(prefix)
    if file.is_plain_text:
        with file.path.open("rb", buffering=0) as stream:
            blank_bytes = 0
            for start in range(0, file.size_bytes, _BYTES_A_CALL):
                end = min(start + _BYTES_A_CALL, file.size_bytes)
                tables, is_blank = reader.feed_file(stream.fileno(), start, end)
                blank_bytes = blank_bytes + end - start if is_blank else 0
                file.check_blanks(blank_bytes)
                file.report_position(end)
                yield tables
    else:
        yield from map(reader.feed, read_ahead(file.chunks()))
    yield reader.finish()


def conclude(reading: Reading, reader: Reader, *, is_fragment: bool = False) -> None:
    """Copy the parser's counts into `reading`, and warn of damage.

    Call it after adding the rows. It raises AcoError if a damaged file gave no event.
    """
    file = reading.file
    reading.unreadable += reader.unreadable
    reading.left_out.update(reader.left_out)
    reading.facts.holds_environment = reader.holds_environment

    if is_fragment:
        damage = "is a fragment of a trace"
    elif reader.stray_text_at is not None:
        damage = f"has text that is not JSON at byte {reader.stray_text_at:,}"
    elif reader.cut_off:
        damage = "is cut off"
    else:
        damage = None
    has_events = any(count for table, count in reading.rows.items() if table != "devices")
    if not has_events and (damage or reader.unreadable):
        raise file.error(
            f"{damage or 'is damaged'} and holds no whole event",
            "Copy the file again, or record the trace again and let the profiler finish.",
        )
    # A broken gzip stream has its own warning.
    if damage and not file.damage:
        reading.warn(f"{damage}; its whole events were read")
    if reader.repaired:
        events = "1 event" if reader.repaired == 1 else f"{reader.repaired:,} events"
        reading.warn(f"has {events} with a stray quote, a control byte or bad UTF-8, now repaired")
    if "too_many_flows" in reader.notes:
        reading.warn("has more launches than can be linked to their kernels; the last are not")


def read_rows(reading: Reading, dialect: str) -> dict[str, str]:
    """Add all the file's rows, and return the parser's notes about the run."""
    reader = Reader(dialect)
    for table, rows in read_ahead(batches(reading.file, reader)):
        reading.add(table, rows)
    conclude(reading, reader)
    return reader.notes
