"""The tables' declarations, in Python and in C++, agree with each other."""

from typing import get_args

import pyarrow as pa
import pytest

from aco._engine import record_layouts
from aco.present.web.timeline import _SHADES
from aco.spool.segments import FOLDED
from aco.store.schema import SPOOLED, TABLES
from aco.store.table_spec import PROCESS, Colour, Counters, Slices, TableSpec

LAYOUTS = record_layouts()
# The first becomes `bool_value` and counts of losses. The second is for the daemon's sums.
UNSTORED = {("attributes", "flags"), ("stack_samples", "step_name")}
# The columns that each type of field can fill. A flag is stored as an integer.
FITS = {
    "int64": {pa.int64()},
    "int32": {pa.int64(), pa.bool_()},
    "double": {pa.float64()},
    "string": {pa.string()},
}


def test_every_kind_of_record_has_a_spooled_table_and_the_reverse():
    # The assembly makes open_steps from step_begins, rollups from steps, and metadata from notes.
    records = LAYOUTS.keys() - FOLDED.keys() - {"step_begins", "notes"}
    assert records == SPOOLED.keys() - {"open_steps", "rollups", "span_rollups", "stacks"}
    assert FOLDED.keys() <= LAYOUTS.keys()


@pytest.mark.parametrize("table", sorted(LAYOUTS.keys() & TABLES.keys()))
def test_every_field_of_a_record_has_a_column_of_its_type(table):
    columns = {column.name: column.type for column in TABLES[table].schema}
    misfits = {
        field: (kind, columns.get(field))
        for field, kind in LAYOUTS[table].items()
        if columns.get(field) not in FITS[kind] and (table, field) not in UNSTORED
    }
    assert misfits == {}


@pytest.mark.parametrize("table", sorted(LAYOUTS))
def test_a_record_has_the_field_types_that_the_daemon_assumes(table):
    """The daemon finds these fields by name, and rewrites them in place."""
    assumed = dict.fromkeys(("start_ns", "end_ns", "step_id", "span_id", "parent_id"), "int64")
    assumed |= {"tid": "int32"} | dict.fromkeys(("name", "kind", "subject"), "string")
    fields = LAYOUTS[table]
    assert {name: fields.get(name, kind) for name, kind in assumed.items()} == assumed


def test_no_two_tables_share_a_file():
    assert len({spec.file for spec in TABLES.values()}) == len(TABLES)


def test_the_report_has_shades_for_every_colour():
    assert _SHADES.keys() == set(get_args(Colour))


@pytest.mark.parametrize(
    ("columns", "drawn", "problem"),
    [
        ("start_ns end_ns pid", [Slices("waits")], "tid"),
        ("start_ns pid tid", [Slices("waits")], "end_ns"),
        ("start_ns end_ns pid", [Counters(PROCESS, levels=("depth",))], "depth"),
    ],
)
def test_a_table_cannot_be_drawn_from_a_column_that_it_lacks(columns, drawn, problem):
    fields = [pa.field(name, pa.int64()) for name in columns.split()]
    with pytest.raises(ValueError, match=rf"waits.parquet .* lacks: \['{problem}'\]"):
        TableSpec("trace/waits.parquet", fields, spooled=None, drawn=drawn)
