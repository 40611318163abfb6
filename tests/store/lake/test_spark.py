"""DuckDB and a real standalone Spark cluster agree. Run by `make test-spark`."""

import json
import os
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from support.lakes import AWKWARD, add_attributes_and_span_rollups, make_daemon_lake, make_session
from support.manual import blocks
from support.programs import ACO, run
from support.servers import BUCKET, LOOPBACK, aws_variables, s3_server, spark_cluster
from support.synthetic_lake import score, write_lake

import aco
from aco.api.lake import open_lake
from aco.errors import AcoError
from aco.jobs.fleet import survey_fleet
from aco.jobs.upload import upload
from aco.store.bundle import write_table
from aco.store.schema import TABLES

pytestmark = pytest.mark.full
QUERIES = [block.text for block in blocks("docs/sql.md") if block.language == "sql"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    with s3_server(tmp_path_factory.mktemp("s3")) as port, pytest.MonkeyPatch.context() as patch:
        variables = aws_variables(port) | {"SPARK_LOCAL_IP": LOOPBACK}
        variables |= {"PYSPARK_PYTHON": sys.executable, "XDG_CACHE_HOME": str(folder)}
        # Short-lived JVMs spend most of their time compiling.
        variables |= {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
        for name, value in variables.items():
            patch.setenv(name, value)
        with spark_cluster(folder, variables) as master:
            yield master, folder


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    root = tmp_path_factory.mktemp("lake") / "it's a [lake] of 100%+"
    planted = write_lake(root, hosts=10, days=4, models=1)
    folder = make_session(root, step=AWKWARD, host=AWKWARD)
    timed = {"name": [AWKWARD], "start_ns": [1], "end_ns": [5], "step_id": [1]}
    for table in ("steps", "spans", "kernels"):
        write_table(folder, table, pa.table(timed))
    add_attributes_and_span_rollups(root)
    return root, planted


def rows(table):
    """Engines may round the last digit of a mean differently."""
    return [
        {key: pytest.approx(own, rel=1e-12) if isinstance(own, float) else own for key, own in row}
        for row in map(dict.items, table.to_pylist())
    ]


class TestInOneSession:
    @pytest.fixture(scope="class")
    @classmethod
    def spark(cls, cluster):
        from pyspark.sql import SparkSession

        settings = {"spark.ui.enabled": "false", "spark.driver.host": LOOPBACK}
        settings |= {"spark.driver.bindAddress": LOOPBACK, "spark.sql.shuffle.partitions": "2"}
        with SparkSession.builder.master(cluster[0]).config(map=settings).getOrCreate() as session:
            yield session

    def test_the_fleet_is_the_same_and_both_workers_take_part(self, spark, cluster, lake):
        root, planted = lake
        expected = survey_fleet(open_lake(root))
        assert survey_fleet(open_lake(root), engine="spark").to_dict() == expected.to_dict()
        assert "throttled GPU" in score(expected, planted)[0]
        for worker in ("worker-0", "worker-1"):
            logs = (cluster[1] / worker).glob("*/*/stderr")
            assert any("Finished task" in log.read_text() for log in logs), worker

    @pytest.mark.parametrize("query", QUERIES, ids=lambda query: query.split()[1])
    def test_a_documented_query_gives_equal_rows(self, spark, lake, query):
        expected = aco.sql(query, lake[0])
        assert expected.num_rows
        assert aco.sql(query, lake[0], engine="spark").to_pylist() == rows(expected)
        assert spark.catalog.listTables() == []

    def test_each_row_of_a_daemon_s_lake_counts_once(self, spark):
        shutil.rmtree(make_daemon_lake("daemon")[0])
        query = """SELECT (SELECT count(*) FROM steps), (SELECT sum(count) FROM session_steps),
            (SELECT sum(calls) FROM kernel_groups), (SELECT count(*) FROM gpu_events),
            (SELECT count(*) FROM spans JOIN steps USING (session_id, step_id))"""
        found = aco.sql(query, "daemon", engine="spark")
        assert [column[0].as_py() for column in found.columns] == [60, 60, 60, 60, 30]

    def test_a_bucket_gives_equal_rows(self, spark, lake):
        address = f"s3://{BUCKET}/spark"
        upload(lake[0], address)
        query = """SELECT host, name, count(*) AS n, sum(end_ns - start_ns) AS ns, max(pid) AS pid
                   FROM steps GROUP BY host, name ORDER BY host, name"""
        expected = aco.sql(query, lake[0]).to_pylist()
        assert aco.sql(query, address, engine="spark").to_pylist() == expected

    def test_names_stay_text_and_faults_are_named(self, spark, capfd):
        folders = [make_session("sessions", hour, step=AWKWARD) for hour in range(2)]
        for folder in folders:
            write_table(folder, "marks", pa.table({"name": [AWKWARD]}))
        Path(folders[1], TABLES["marks"].file).write_bytes(os.urandom(99))
        query = "SELECT name FROM marks WHERE name = ?"
        assert aco.sql(query, parameters=[AWKWARD], engine="spark")["name"].to_pylist() == [AWKWARD]
        assert f"skipped {folders[1]}" in capfd.readouterr().err
        assert aco.sql("SELECT * FROM kernels", engine="spark").num_rows == 0
        assert aco.sql("SELECT * FROM session_gpus", engine="spark").num_rows == 0
        with pytest.raises(AcoError, match="Did you mean steps"):
            aco.sql("SELECT * FROM step", engine="spark")
        with pytest.raises(AcoError, match="nme"):
            aco.sql("SELECT nme FROM steps", engine="spark")


def test_the_command_runs_on_the_cluster(cluster, lake):
    query = "SELECT count(*) AS n FROM steps"
    on_spark = run([*ACO, "sql", query, lake[0], "--json", "--engine", cluster[0]], timeout=900)
    assert json.loads(on_spark.stdout) == aco.sql(query, lake[0]).to_pylist()
