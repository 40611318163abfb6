"""A table that is read into narrow types keeps every value."""

import pyarrow as pa
from support.pieces import in_small_pieces
from support.timelines import row, session_of

from aco.api.session import bundle_of
from aco.store.narrow import gathered, read_narrow

COLUMNS = ["name", "start_ns", "step_id", "items", "failed", "error", "rank", "pid"]


def test_a_column_with_as_many_names_as_its_type_has_values_can_be_joined():
    bundle = bundle_of(session_of(steps=[row(f"s{n}", n, n) for n in range(128)]))
    narrow = read_narrow(bundle, "steps", ["name"])
    assert pa.concat_tables([narrow, narrow]).unify_dictionaries()["name"][-1].as_py() == "s127"


def test_values_that_outgrow_a_type_or_turn_null_in_a_later_piece_are_kept():
    ids = [1, -128, 127, 128, None, -(2**31) - 1, 2**63 - 1]
    steps = [
        row(f"s{n // 3}", n, 9, step_id=own, items=n if n > 3 else None, failed=n % 2 == 0 or None)
        for n, own in enumerate(ids)
    ]
    bundle = in_small_pieces(bundle_of(session_of(steps=steps)), 2)
    narrow = read_narrow(bundle, "steps", COLUMNS)
    assert narrow.to_pylist() == [{name: own.get(name) for name in COLUMNS} for own in steps]
    assert [narrow[name].type for name in ("pid", "start_ns")] == [pa.int8(), pa.int64()]
    # A live session can grow between counting its rows and reading them.
    empty = bundle.table("steps", COLUMNS)[:0]
    assert gathered(bundle.pieces("steps", COLUMNS), 1, empty).to_pylist() == narrow.to_pylist()
