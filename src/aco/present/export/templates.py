"""Encoding many rows at once, as protobuf or JSON.

A template says how to write one row: it is constant bytes, an instruction that reads columns, or a
sequence of templates. src/cpp/export/rows.hpp follows it for each row.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco._traces import encode_rows
from aco.arrays.grouped import Grouped
from aco.present.timeline.columns import used_texts

VARINT, FIXED_64, DELIMITED, FIXED_32 = 0, 1, 2, 5


class Operation(IntEnum):
    NOTHING = 0
    VARINT = auto()
    FIXED = auto()
    DECIMAL = auto()
    MICROSECONDS = auto()
    HEXADECIMAL = auto()
    COPY = auto()
    JSON_STRING = auto()
    OPEN_SIZED = auto()
    CLOSE_SIZED = auto()
    COMMA = auto()
    WHEN = auto()


@dataclass(frozen=True)
class Instruction:
    operation: Operation
    operands: tuple[Any, ...] = ()


Template: TypeAlias = "bytes | Instruction | Sequence[Template]"
Write: TypeAlias = Callable[[bytes], object]

OPEN_SIZED, CLOSE_SIZED = Instruction(Operation.OPEN_SIZED), Instruction(Operation.CLOSE_SIZED)
# A comma, unless it would come first, or after a comma or the start of an object or list.
COMMA = Instruction(Operation.COMMA)


def write_rows(
    write: Write, tables: Sequence[tuple[int, Template]], order: np.ndarray | None = None
) -> None:
    """Each table is a number of rows and their template. `order` counts through all the tables."""
    order = np.arange(sum(rows for rows, _ in tables)) if order is None else _whole(order)
    encode_rows([(rows, _compiled(own)) for rows, own in tables], order, write, None)


def encoded(rows: int, *template: Template) -> pa.Array:
    """The rows as a binary column."""
    chunks, offsets = list[bytes](), np.zeros(rows + 1, np.int64)
    encode_rows([(rows, _compiled(template))], np.arange(rows), chunks.append, offsets[1:])
    buffers = [None, *map(pa.py_buffer, (offsets, b"".join(chunks)))]
    return pa.Array.from_buffers(pa.large_binary(), rows, buffers)


def constant_bytes(*template: Template) -> bytes:
    """The bytes of a template whose columns have one row."""
    return bytes(encoded(1, template)[0].as_py())


def _compiled(template: Template) -> list[tuple[Any, ...]]:
    """The instructions, each with the constant bytes that come before it."""
    found: list[tuple[Any, ...]] = []
    prefix = b""
    for part in _flattened(template):
        if isinstance(part, bytes):
            prefix += part
            continue
        if part.operation == Operation.WHEN:
            inner = _compiled(part.operands[1])
            found += [(prefix, part.operation, part.operands[0], len(inner)), *inner]
        else:
            found.append((prefix, part.operation, *part.operands))
        prefix = b""
    return found + [(prefix, Operation.NOTHING)] * bool(prefix)


def _flattened(template: Template) -> Iterator[bytes | Instruction]:
    if isinstance(template, bytes | Instruction):
        yield template
    else:
        for part in template:
            yield from _flattened(part)


def _whole(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, np.int64)


def when(flags: np.ndarray, *template: Template) -> Template:
    if not flags.any():
        return b""
    return template if flags.all() else Instruction(Operation.WHEN, (flags.copy(), template))


def when_known(column: pa.Array, *template: Template) -> Template:
    return when(np.asarray(column.is_valid()), template) if column.null_count else template


def plain(column: pa.Array) -> np.ndarray:
    """A column of numbers or booleans, with zeros for its nulls."""
    zero = pa.scalar(0).cast(column.type)
    return np.asarray(column.fill_null(zero) if column.null_count else column)


def varint(values: np.ndarray | int) -> Template:
    if isinstance(values, int):
        more = varint(values >> 7) if values >> 7 else b""
        return bytes([values & 0x7F | 0x80 * bool(more)]), more
    return Instruction(Operation.VARINT, (_whole(values),))


def fixed(values: np.ndarray) -> Template:
    """Eight bytes: a double or an integer, by the type of `values`."""
    kind = np.float64 if values.dtype.kind == "f" else np.int64
    return Instruction(Operation.FIXED, (np.ascontiguousarray(values, kind),))


def decimal(values: np.ndarray) -> Template:
    return Instruction(Operation.DECIMAL, (_whole(values),))


def microseconds(values_ns: np.ndarray) -> Template:
    return Instruction(Operation.MICROSECONDS, (_whole(values_ns),))


def hexadecimal(values: np.ndarray) -> Template:
    return Instruction(Operation.HEXADECIMAL, (_whole(values),))


def tag(number: int, kind: int) -> Template:
    return varint(number << 3 | kind)


def integer_field(number: int, values: np.ndarray | int) -> Template:
    return tag(number, VARINT), varint(values)


def fixed_field(number: int, values: np.ndarray) -> Template:
    return tag(number, FIXED_64), fixed(values)


def sized_field(number: int, *template: Template) -> Template:
    """A message, a string or bytes."""
    return tag(number, DELIMITED), OPEN_SIZED, template, CLOSE_SIZED


def _offsets_and_data(column: pa.Array) -> tuple[np.ndarray, pa.Buffer | bytes]:
    _, offsets, data = (column := column.cast(pa.large_binary())).buffers()
    return np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset), data or b""


def copied(column: pa.Array, rows: np.ndarray | None = None) -> Template:
    """The bytes of a column of text, plain or dictionary-encoded, or of those of its `rows`."""
    if pa.types.is_dictionary(column.type):
        return copied(*used_texts(column))
    offsets, data = _offsets_and_data(column)
    ranges = (offsets[:-1], offsets[1:]) if rows is None else (offsets[rows], offsets[1:][rows])
    return Instruction(Operation.COPY, (*ranges, data))


def each_of(owners: Grouped, *template: Template, skipped_bytes: int = 0) -> Template:
    """For each group, all its rows of the template's columns. They must be in order of group."""
    if len(owners.codes) == 0:
        return b""
    offsets, data = _offsets_and_data(encoded(len(owners.codes), template))
    starts, ends = offsets[owners.bounds[:-1]], offsets[owners.bounds[1:]]
    return Instruction(Operation.COPY, (np.minimum(starts + skipped_bytes, ends), ends, data))


def each_in_json(owners: Grouped, *template: Template) -> Template:
    """As `each_of`, for members or items that start with COMMA."""
    # Whether a group's first row needs its comma is known only where the group is copied to.
    first = when(np.arange(len(owners.codes)) == 0, b",")
    return when(owners.counts > 0, COMMA, each_of(owners, first, template, skipped_bytes=1))


def json_string(column: pa.Array) -> Template:
    if pa.types.is_dictionary(column.type):
        values, rows = used_texts(column)
        return copied(encoded(len(values), json_string(values)), rows)
    offsets, data = _offsets_and_data(column)
    return Instruction(Operation.JSON_STRING, (offsets[:-1], offsets[1:], data))


def json_number(column: pa.Array) -> Template:
    """A column of floats. It writes nothing for one that is not finite."""
    # Arrow gives large whole numbers an exponent, which Perfetto does not read exactly.
    is_whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**62))
    wholes = pc.if_else(is_whole, column, None).cast(pa.int64())
    others = pc.if_else(pc.and_not(pc.is_finite(column), is_whole), column, None)
    texts = others.cast(pa.string()).fill_null("")
    return when_known(wholes, decimal(plain(wholes))), copied(texts)


def json_boolean(values: np.ndarray) -> Template:
    return when(values, b"true"), when(~values, b"false")
