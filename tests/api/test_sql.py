import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.lakes import AWKWARD, make_session
from support.programs import ACO, aco_error, aco_json, run

import aco
from aco.errors import AcoError
from aco.present.terminal.rows import write_rows
from aco.store.bundle import write_table
from aco.store.lake.views import NAMES
from aco.store.schema import TABLES


def test_a_session_and_a_lake_have_the_same_tables():
    folders = [make_session("sessions", hour, [hour + 1] * 2, host=f"h{hour}") for hour in range(3)]
    query = "SELECT host, sum(end_ns - start_ns) AS ns FROM steps GROUP BY host ORDER BY host"
    expected = [{"host": f"h{hour}", "ns": 2 * hour + 2} for hour in range(3)]
    assert aco.sql(query).to_pylist() == aco_json("sql", query, "sessions") == expected
    assert aco.sql(query).schema.field("ns").type == pa.int64()
    assert aco.sql(query, aco.open(folders[1])).to_pylist() == expected[1:2]
    assert aco.sql(query, "latest").to_pylist() == expected[2:]
    shown = aco.sql("SHOW TABLES", "latest")["name"].to_pylist()
    assert {name for name in shown if not name.startswith("aco_")} == set(NAMES)
    assert aco.sql("SELECT * FROM kernels").column_names[:3] == TABLES["kernels"].schema.names[:3]


def test_files_of_other_releases_may_lack_or_add_columns():
    folder = make_session("sessions")
    rows = {"name": ["a"], "start_ns": [1], "end_ns": [2], "novel": [3]}
    (folder / "trace").mkdir()
    pq.write_table(pa.table(rows), folder / TABLES["spans"].file)
    assert aco.sql("SELECT name, pid FROM spans").to_pylist() == [{"name": "a", "pid": None}]


def test_names_stay_text():
    root = "it's a [lake]*"
    make_session(root, step=AWKWARD, host=AWKWARD, model="")
    make_session(root, 1)
    query = "SELECT DISTINCT name, host, model, service FROM steps WHERE host = ? AND name = ?"
    assert aco.sql(query, root, parameters=[AWKWARD] * 2).to_pylist() == [
        {"name": AWKWARD, "host": AWKWARD, "model": "", "service": None}
    ]


@pytest.fixture
def one_damaged():
    """The index does not read spans, so only a query that opens the file finds it damaged."""
    folders = [make_session("sessions", 24 * day, host=f"h{day}") for day in range(3)]
    for folder in folders:
        write_table(folder, "spans", pa.table({"name": ["a"], "start_ns": [1], "end_ns": [2]}))
    (folders[2] / TABLES["spans"].file).write_bytes(b"not Parquet")
    return folders


@pytest.mark.parametrize(
    "condition", ["date < '2026-03-04'", "host IN ('h0', 'h1')", "host = 'h0' OR host = 'h1'"]
)
def test_a_filter_on_labels_leaves_other_files_unopened(one_damaged, condition, capfd):
    assert aco.sql(f"SELECT name FROM spans WHERE {condition}").num_rows == 2
    assert capfd.readouterr().err == ""


def test_a_session_with_a_damaged_table_is_skipped_and_named(one_damaged, capfd):
    assert aco.sql("SELECT host FROM spans ORDER BY 1")["host"].to_pylist() == ["h0", "h1"]
    assert f"skipped {one_damaged[2]}: trace/spans.parquet is damaged" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT * FROM step", "Did you mean steps?"),
        ("SELECT nme FROM steps", '"nme" not found'),
        ("SELEC 1", "syntax error"),
        (" ; ", "the query is empty"),
        ("SELECT name::INT FROM steps", "Could not convert"),
        ("SELECT * FROM words", "no table named 'words'"),
    ],
)
def test_a_bad_query_is_one_message(query, words):
    make_session("sessions")
    with pytest.raises(AcoError) as raised:
        aco.sql(query)
    assert words in str(raised.value)
    assert "\n" not in str(raised.value)


def test_no_extension_is_ever_downloaded():
    make_session("sessions")
    query = "SELECT current_setting('autoinstall_known_extensions') AS installs"
    assert aco.sql(query).to_pylist() == [{"installs": False}]


def written(table, format_name):
    stream = io.BytesIO()
    write_rows(table, format_name, stream)
    return stream.getvalue().decode()


def test_csv_holds_no_formula_and_leaves_numbers_alone():
    texts = ["=1+1", "+1", "-cmd", "@SUM(A1)", " =1", "\t=1", "a;=1", 'a,"b"\nc', "a-b=c"]
    table = pa.table({"=name": texts, "delta": [-1.5] * len(texts)})
    rows = list(csv.reader(io.StringIO(written(table, "csv"), newline="")))
    assert rows[0] == ["'=name", "delta"]
    safe = ["'=1+1", "'+1", "'-cmd", "'@SUM(A1)", "' =1", "'\t'=1", "a;'=1", *texts[-2:]]
    assert rows[1:] == [[text, "-1.5"] for text in safe]


def test_json_takes_every_type_and_keeps_integers_exact():
    make_session("sessions")
    query = """SELECT 9007199254740993 AS a, 'nan'::DOUBLE AS a, 1.50 AS d, DATE '2026-03-02' AS t,
               {'k': [1, NULL]} AS s, '\\xFF'::BLOB AS b, make_timestamp_ns(1) AS n, NULL AS z"""
    assert json.loads(written(aco.sql(query), "json")) == [
        {"a": 2**53 + 1, "a_1": None, "d": 1.5, "t": "2026-03-02", "s": {"k": [1, None]}}
        | {"b": "ff", "n": "1970-01-01 00:00:00.000000001", "z": None}
    ]
    assert json.loads(written(aco.sql("SELECT * FROM spans"), "json")) == []


def test_a_table_cannot_steer_the_terminal():
    lines = written(pa.table({"name": ["\x1b[2J", None], "n": [1, 200]}), "table").splitlines()
    assert lines == ["name       n", "-------  ---", "\\x1b[2J    1", "null     200"]


def test_the_ending_of_the_output_chooses_its_format():
    make_session("sessions")
    run([*ACO, "sql", "SELECT end_ns - start_ns AS ns FROM steps", "-o", "rows.parquet"])
    assert pq.read_table("rows.parquet")["ns"].to_pylist() == [10, 20, 30]
    assert "Give duckdb, spark or" in aco_error("sql", "SELECT 1", "--engine", "presto")


def test_parameters_may_come_from_numpy_but_must_be_a_list():
    folder = make_session("sessions")
    assert aco.sql("SELECT ? AS n", parameters=np.array([3])).to_pylist() == [{"n": 3}]
    for wrong in ("node-7", {"host": "node-7"}, 7):
        with pytest.raises(AcoError, match="Give a list"):
            aco.sql("SELECT ?", parameters=wrong)
    with pytest.raises(AcoError, match="Give one session"):
        aco.sql("SELECT 1", [folder])
