"""Reading the attributes of steps and spans, and choosing steps by them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import integers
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


def attribute_rows(bundle: Bundle, keys: Iterable[str] | None = None) -> pa.Table:
    """The rows of `attributes` that belong to steps, with any key or one of `keys`."""
    wanted = pc.field("span_id").is_null()
    if keys is not None:
        wanted &= pc.field("key").isin(pa.array(list(keys), pa.string()))
    return _rows(bundle, wanted)


def step_attributes(bundle: Bundle, step_ids: Ids) -> dict[int, dict[str, Value]]:
    """Each of these steps' attributes, open steps' too. A step without any maps to {}."""
    return _by_owner(bundle, "step_id", step_ids, pc.field("span_id").is_null())


def span_attributes(bundle: Bundle, span_ids: Ids) -> dict[int, dict[str, Value]]:
    """As `step_attributes`, for spans."""
    return _by_owner(bundle, "span_id", span_ids, pc.scalar(True))


def attribute_numbers(rows: pa.Table, key: str, step_ids: np.ndarray) -> np.ndarray:
    """One key's value for each step, as floats with NaN for none. `rows` is `attribute_rows`."""
    own = _aligned(rows, key, step_ids)
    numbers = pc.coalesce(own["float_value"], own["int_value"].cast(pa.float64(), safe=False))
    return np.asarray(numbers.to_numpy(), np.float64)


def attribute_texts(rows: pa.Table, key: str, step_ids: np.ndarray) -> pa.ChunkedArray:
    """One key's text for each step, or null. `rows` is `attribute_rows`."""
    return _aligned(rows, key, step_ids)["text_value"].cast(pa.string())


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


def _rows(bundle: Bundle, wanted: pc.Expression) -> pa.Table:
    pieces = [piece.filter(wanted) for piece in bundle.pieces("attributes", _COLUMNS)]
    return pa.concat_tables(pieces) if pieces else conform("attributes", pa.table({}), _COLUMNS)


def _by_owner(
    bundle: Bundle, column: str, ids: Ids, wanted: pc.Expression
) -> dict[int, dict[str, Value]]:
    owners = [int(each) for each in ids]
    rows = _rows(bundle, wanted & pc.field(column).isin(pa.array(owners, pa.int64())))
    found: defaultdict[int, dict[str, Value]] = defaultdict(dict)
    for row in rows.take(np.argsort(integers(rows, "start_ns"), kind="stable")).to_pylist():
        if values := [row[name] for name in _VALUES if row[name] is not None]:
            found[row[column]][row["key"]] = values[0]
    return {owner: found[owner] for owner in owners}


def _aligned(rows: pa.Table, key: str, step_ids: np.ndarray) -> pa.Table:
    own = rows.filter(pc.field("key") == key)
    return own.take(pc.index_in(pa.array(step_ids, pa.int64()), own["step_id"].combine_chunks()))
