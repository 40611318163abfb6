"""Reading the attributes of steps and spans, and choosing steps by them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.columns import by_text
from aco.arrays.ids import IdIndex, IdSet
from aco.arrays.integers import NULL, batches, integers
from aco.errors import SettingError
from aco.store.bundle import Bundle
from aco.store.conform import conform
from aco.store.schema import TABLES

Value: TypeAlias = str | int | float | bool
Ids: TypeAlias = Iterable[int] | np.ndarray
# A boolean is in `int_value` too, so it comes first.
_VALUES = ("bool_value", "text_value", "int_value", "float_value")
_COLUMNS = ["start_ns", "step_id", "span_id", "key", *_VALUES]
_COLUMN_OF_TYPE = {pa.string(): "text_value", pa.int64(): "int_value", pa.bool_(): "bool_value"}
# The columns of `steps` that a condition can name, as if they were attributes.
STEP_COLUMNS = ("name", "items", "step_id", "pid", "failed", "error")


def attribute_rows(
    bundle: Bundle, keys: Iterable[str] | None = None, step_ids: np.ndarray | None = None
) -> pa.Table:
    """The rows of `attributes` that belong to steps: all, or those of some keys or some steps."""
    wanted = pc.field("span_id").is_null()
    if step_ids is not None:
        wanted &= pc.field("step_id").isin(pa.array(step_ids, pa.int64()))
    return _rows(bundle, wanted, None if keys is None else ("key", _with_keys(keys)))


def keys_among(bundle: Bundle, keys: Iterable[str]) -> set[str]:
    """Those of the keys that any step or span has."""
    found = set()
    for piece in bundle.pieces("attributes", ["key"]):
        found.update(pc.unique(piece["key"]).to_pylist())
    return found & set(keys)


def step_attributes(bundle: Bundle, step_ids: Ids) -> dict[int, dict[str, Value]]:
    """Each of these steps' attributes, open steps' too. A step without any maps to {}."""
    return _by_owner(bundle, "step_id", step_ids, pc.field("span_id").is_null())


def span_attributes(bundle: Bundle, span_ids: Ids) -> dict[int, dict[str, Value]]:
    """As `step_attributes`, for spans."""
    return _by_owner(bundle, "span_id", span_ids, pc.scalar(True))


def read_numbers(bundle: Bundle, key: str, step_ids: np.ndarray) -> np.ndarray:
    """As `attribute_numbers`, but it reads the table itself, a piece at a time."""
    found = np.full(len(step_ids), np.nan)
    for places, rows in _of_each_step(bundle, key, step_ids, ["float_value", "int_value"]):
        found[places] = _numbers(rows)
    return found


def read_texts(
    bundle: Bundle, key: str, step_ids: np.ndarray, numbers_too: bool = False
) -> np.ndarray:
    """One key's text for each step, or None. With `numbers_too`, an integer is spelled out."""
    found, columns = np.full(len(step_ids), None), ["text_value", *["int_value"] * numbers_too]
    for places, rows in _of_each_step(bundle, key, step_ids, columns):
        texts = pc.coalesce(*(rows[name].cast(pa.string()) for name in columns))
        encoded = texts.combine_chunks().dictionary_encode("encode")
        found[places] = np.array(encoded.dictionary.to_pylist(), object)[encoded.indices.to_numpy()]
    return found


def read_labels(
    bundle: Bundle, key: str, step_ids: np.ndarray, most: int
) -> tuple[np.ndarray, list[str]]:
    """One key's texts, and for each step the index of its own, or the number of texts for none.

    If the steps have more than `most` different ones, which is under 128, none has any.
    """
    found, codes = np.full(len(step_ids), -1, np.int8), dict[str, int]()
    for places, rows in _of_each_step(bundle, key, step_ids, ["text_value"]):
        texts = rows["text_value"].cast(pa.string()).combine_chunks().dictionary_encode()
        own = [codes.setdefault(text, len(codes)) for text in texts.dictionary.to_pylist()]
        if len(codes) > most:
            return np.zeros(len(step_ids), np.int8), []
        found[places] = np.array([*own, -1])[texts.indices.fill_null(-1).to_numpy()]
    names = sorted(codes, key=lambda text: int((found == codes[text]).argmax()))
    return np.array([*map(names.index, codes), len(names)], np.int8)[found], names


def _of_each_step(
    bundle: Bundle, key: str, step_ids: np.ndarray, columns: list[str]
) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """Places in `step_ids`, and for each the first row that gives that step this key."""
    index, is_seen = IdIndex(step_ids), np.zeros(len(step_ids) + 1, bool)
    is_seen[-1], has_repeats = True, index.has_repeats
    only = _pieces_passing(bundle, "key", _with_keys([key])) if len(step_ids) else set()
    for piece in bundle.pieces("attributes", ["step_id", "span_id", "key", *columns], only):
        own = np.flatnonzero(
            by_text(piece, "key", key.__eq__) & (integers(piece, "span_id") == NULL)
        )
        ids = integers(piece, "step_id")[own]
        places = index.rows_of(ids)
        is_new = ~is_seen[places]
        own, ids, places = own[is_new], ids[is_new], places[is_new]
        is_seen[places], firsts = True, IdIndex(ids)
        if has_repeats:
            for batch in batches(len(step_ids)):
                found = firsts.rows_of(step_ids[batch])
                yield np.flatnonzero(found >= 0) + batch.start, piece.take(own[found[found >= 0]])
        else:
            yield places, piece.select(columns).take(own[firsts.rows_of(ids)])


def attribute_numbers(rows: pa.Table, key: str, step_ids: np.ndarray) -> np.ndarray:
    """One key's value for each step, as floats with NaN for none. `rows` is `attribute_rows`."""
    return _numbers(_aligned(rows, key, step_ids, ["float_value", "int_value"]))


def _numbers(rows: pa.Table) -> np.ndarray:
    numbers = pc.coalesce(rows["float_value"], rows["int_value"].cast(pa.float64(), safe=False))
    return np.asarray(numbers.to_numpy(), np.float64)


def attribute_texts(rows: pa.Table, key: str, step_ids: np.ndarray) -> pa.ChunkedArray:
    """One key's text for each step, or null. `rows` is `attribute_rows`."""
    return _aligned(rows, key, step_ids, ["text_value"])["text_value"].cast(pa.string())


def parse_conditions(conditions: Iterable[str]) -> dict[str, Value]:
    """Turns each `KEY=VALUE` into an entry for `matching_steps`."""
    where: dict[str, Value] = {}
    for condition in conditions:
        key, equals, value = condition.partition("=")
        if not key or not equals:
            raise SettingError(f"{condition!r} is not a condition", "Give KEY=VALUE.")
        if where.setdefault(key, value) != value:
            raise SettingError(f"{key} cannot have two values at once", "Give each key once.")
    return where


def matching_steps(bundle: Bundle, where: Mapping[str, Value]) -> np.ndarray:
    """The ids of the steps that meet every condition, by their own attributes or their spans'.

    A value that is given as text also matches the number or boolean that it spells.
    """
    found = np.empty(0, np.int64)
    for place, (key, value) in enumerate(where.items()):
        ids = steps_with(bundle, key, value)
        found = np.intersect1d(found, ids) if place else ids
    return found


def steps_with(bundle: Bundle, key: str, value: Value) -> np.ndarray:
    """The sorted ids of the steps that meet one condition."""
    forms = _forms(value)
    has_value = pc.scalar(False)
    for column, form in forms.items():
        has_value |= pc.field(column) == form
    has_key = (pc.field("key") == _printable(key)) & pc.field("step_id").is_valid()
    ids = [integers(_rows(bundle, has_key & has_value), "step_id")]
    for table in ("steps", "open_steps"):
        if key in STEP_COLUMNS and key in (schema := TABLES[table].schema).names:
            wanted = forms.get(_COLUMN_OF_TYPE[schema.field(key).type])
            if wanted is not None:
                rows = bundle.table(table, list({key, "step_id"}))
                ids.append(integers(rows.filter(pc.field(key) == wanted), "step_id"))
    return np.unique(np.concatenate(ids))


def _forms(value: Value) -> dict[str, Value]:
    """The value as each column of `attributes` that can hold it would."""
    text = str(value).lower() if isinstance(value, bool | np.bool_) else str(value)
    forms: dict[str, Value] = {"text_value": _printable(text)}
    if text.lower() in ("true", "false"):
        forms["bool_value"] = text.lower() == "true"
    with suppress(ValueError):
        if abs(int(text)) < 2**63:
            forms["int_value"] = int(text)
    with suppress(ValueError):
        forms["float_value"] = number = float(text)
        if number.is_integer() and abs(number) < 2**53:
            forms.setdefault("int_value", int(number))
    return forms


def _printable(text: str) -> str:
    """The text as the recorder stores it. A lone surrogate has no UTF-8 form."""
    return text.encode(errors="backslashreplace").decode()


def _among(ids: Ids) -> Callable[[pa.Table], np.ndarray]:
    known = IdSet([np.fromiter(ids, np.int64)])
    return lambda rows: known.holds(integers(rows, rows.column_names[0]))


def _with_keys(keys: Iterable[str]) -> Callable[[pa.Table], np.ndarray]:
    return partial(by_text, column="key", test=set(keys).__contains__)


def _pieces_passing(
    bundle: Bundle, column: str, test: Callable[[pa.Table], np.ndarray]
) -> set[int]:
    """The numbers of the pieces in which any row passes a test of one column."""
    pieces = enumerate(bundle.pieces("attributes", [column]))
    return {number for number, piece in pieces if test(piece).any()}


def _rows(
    bundle: Bundle,
    wanted: pc.Expression,
    sieve: tuple[str, Callable[[pa.Table], np.ndarray]] | None = None,
) -> pa.Table:
    """`sieve` is a column and a further test of it. Pieces in which no row passes are not read."""
    kept, only = [], _pieces_passing(bundle, *sieve) if sieve else None
    for piece in bundle.pieces("attributes", _COLUMNS, only):
        own = (piece.filter(sieve[1](piece.select([sieve[0]]))) if sieve else piece).filter(wanted)
        # The rows that are kept would hold on to all the piece's texts, which may all differ.
        texts = own["text_value"].cast(pa.string()).dictionary_encode()
        kept.append(own.set_column(_COLUMNS.index("text_value"), "text_value", texts))
    return pa.concat_tables(kept) if kept else conform("attributes", pa.table({}), _COLUMNS)


def _by_owner(
    bundle: Bundle, column: str, ids: Ids, wanted: pc.Expression
) -> dict[int, dict[str, Value]]:
    owners = [int(each) for each in ids]
    rows = _rows(bundle, wanted, (column, _among(owners)))
    found: defaultdict[int, dict[str, Value]] = defaultdict(dict)
    for row in rows.take(np.argsort(integers(rows, "start_ns"), kind="stable")).to_pylist():
        if values := [row[name] for name in _VALUES if row[name] is not None]:
            found[row[column]][row["key"]] = values[0]
    return {owner: found[owner] for owner in owners}


def _aligned(rows: pa.Table, key: str, step_ids: np.ndarray, columns: list[str]) -> pa.Table:
    own = rows.select(["step_id", *columns]).filter(pc.equal(rows["key"], key))
    places = pc.index_in(pa.array(step_ids, pa.int64()), own["step_id"].combine_chunks())
    return own.select(columns).take(places)
