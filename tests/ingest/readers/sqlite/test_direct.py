import pyarrow as pa
import pytest
from support import corpus
from support.built_databases import build, rows

from aco.ingest.input_file import InputFile
from aco.ingest.readers.sqlite import direct
from aco.ingest.readers.sqlite.connection import connected
from aco.ingest.readers.sqlite.database import Database

COUNT = 1500


def read(tmp_path, odd_row):
    """The rows of a table that is large enough to be read directly, and whether all were."""
    values = [(number, f"name {number % 3}", number / 2) for number in range(COUNT)]
    values[1200] = odd_row
    file = InputFile(build({"events": rows("a b c", *values)}), tmp_path, lambda count: None)
    with connected(file) as (connection, queries):
        database = Database(connection, queries, lambda share: None)
        batches = database.batches("events", {"a": "t.a"}, texts={"b": "t.b"}, reals={"c": "t.c"})
        found = [tuple(row.values()) for row in pa.concat_tables(batches).to_pylist()]
    assert found[:1200] + found[1201:] == values[:1200] + values[1201:]
    return found[1200], not queries.has_given_up


@pytest.mark.parametrize(
    ("stored", "expected", "is_direct"),
    [
        ((None, None, None), (None, None, None), True),
        (("-12", 7, 3), (-12, "7", 3.0), True),
        (("", "", -0.0), (None, "", 0.0), True),
        ((2**63 - 1, b"a\xff", 1e300), (2**63 - 1, "a\ufffd", 1e300), True),
        ((b"blob", "a", 1.0), (None, "a", 1.0), False),
        ((1, "a", "2.5"), (1, "a", 2.5), False),
    ],
)
def test_each_row_is_read_once_whatever_its_types(tmp_path, stored, expected, is_direct):
    assert read(tmp_path, stored) == (expected, is_direct)


def test_without_a_library_the_rows_are_the_same(monkeypatch):
    path = corpus.path("nsys/2gpu_before.sqlite")
    with_library = corpus.read(path)
    monkeypatch.setattr(direct, "_LIBRARY", b"libabsent.so")
    without = corpus.read(path)
    for table in ("kernels", "runtime_calls", "spans"):
        assert (
            corpus.table(with_library, table).to_pydict()
            == corpus.table(without, table).to_pydict()
        )
