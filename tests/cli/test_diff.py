"""`aco baseline`, `aco diff` and `aco run --baseline`."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from markdown_it import MarkdownIt
from support.faults.regressions import Regression, regressions, write_config
from support.lakes import make_session
from support.programs import ACO, aco_error, aco_json, run

import aco
from aco.cli.running import exit_with, new_app
from aco.govern.regression.gate import Gate
from aco.jobs.baseline import make_baseline
from aco.jobs.report import write_report
from aco.present.export.junit import verdict_junit
from aco.present.export.markdown import verdict_markdown
from aco.store.bundle import write_table
from aco.store.metadata import Metadata, write_metadata
from aco.store.schema import TABLES

MS = 10**6


def sessions(root, length_ms, count=3, name="request"):
    for number in range(count):
        folder = Path(root, f"{root}-{number}")
        write_metadata(folder, Metadata(folder.name, "import", "complete"))
        end_ns = round(length_ms * MS) + 1000 * number
        row = {"name": name, "start_ns": 0, "end_ns": end_ns, "step_id": 1, "span_id": 1}
        for table in ("steps", "spans"):
            write_table(folder, table, pa.Table.from_pylist([row], TABLES[table].schema))
    return Path(root)


@pytest.fixture
def baseline():
    make_baseline([sessions("base", 10)], Path("baseline.json"))
    return Path("baseline.json")


def test_a_regression_fails_the_gate_in_every_form():
    saved = aco_json("baseline", sessions("base", 10), "-o", "ci/baseline.json")
    assert [own["median_ns"] for own in saved["steps"]["request"]["runs"]] == [
        10e6,
        10.001e6,
        10.002e6,
    ]
    forms = ["--markdown", "comment.md", "--junit", "junit.xml"]
    shown = run([*ACO, "diff", "ci/baseline.json", sessions("new", 11), *forms], status=1).stdout
    assert shown.startswith("regression (medium): request +10.0%, median 10.0 ms -> 11.0 ms")
    assert "span slower" in shown
    assert "| +1.00 ms | +10.0% | span slower | request |" in Path("comment.md").read_text()
    assert (
        ElementTree.parse("junit.xml").find("testsuite/testcase/failure").get("type")
        == "regression"
    )
    regress = Path("new/new-2/regress")
    assert sorted(os.listdir(regress)) == ["baseline_ref.json", "diff.json", "verdict.json"]
    again = aco.compare(regress / "baseline_ref.json", "new/new-*")
    assert json.loads((regress / "verdict.json").read_text()) == again.to_dict()


def test_an_inconclusive_verdict_fails_only_where_one_is_required(baseline):
    one = sessions("new", 20, count=1)
    found = aco_json("diff", baseline, one, "--require-verdict", "--tolerance", "2.5%", status=4)
    assert (found["verdict"], found["tolerance_pct"]) == ("inconclusive", 2.5)
    verdict = aco.compare(baseline, one)
    assert Gate().exit_status(verdict) == 0
    assert ElementTree.fromstring(verdict_junit(verdict, Gate())).get("skipped") == "1"


@pytest.mark.full
def test_a_closed_pipe_does_not_turn_a_regression_or_a_breach_into_success(baseline):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*ACO, "diff", "--json", baseline, sessions("new", 12)]
    assert subprocess.run(command, stdout=writer).returncode == 1
    Path("sla.yaml").write_text("median: 1ms")
    command = [*ACO, "fleet", "--json", make_session("fleet", 0, [9 * MS] * 9), "--sla", "sla.yaml"]
    assert subprocess.run(command, stdout=writer).returncode == 1
    for command in (["show", "base/base-0"], ["show", "base/base-0", "--json"]):
        assert subprocess.run([*ACO, *command], stdout=writer).returncode == 0
    os.close(writer)


def test_a_fault_in_aco_does_not_read_as_a_regression(monkeypatch, capsys):
    app = new_app()
    app.command("fails")(lambda: {}["key"])
    monkeypatch.setattr(sys, "argv", ["aco"])
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    with pytest.raises(SystemExit, match="3"):
        exit_with(app, "aco")
    assert capsys.readouterr().err.startswith("aco: internal error: KeyError('key'). ")


def test_junit_has_a_case_for_a_step_name_that_the_new_side_lacks():
    base = [sessions("base", 10), sessions("other", 10, name="gone")]
    verdict = aco.compare(base, sessions("new", 10))
    for required, outcome in ((True, "failure"), (False, "skipped")):
        suites = ElementTree.fromstring(verdict_junit(verdict, Gate("low", required)))
        assert suites.find(f"*/testcase[@name='gone']/{outcome}") is not None


def test_a_report_goes_through_a_link_or_into_a_log_and_never_over_the_session():
    session = sessions("new", 10, count=1) / "new-0"
    Path("link").symlink_to("target")
    write_report(aco.open(session), Path("link"))
    assert Path("link").is_symlink()
    Path("log").write_text("before\n")
    Path("stdout").symlink_to("/proc/self/fd/1")
    with open("log", "a") as log:
        subprocess.run([*ACO, "report", session, "-o", "stdout"], stdout=log, check=True)
    assert Path("log").read_text() == "before\n" + Path("target").read_text()
    with pytest.raises(aco.AcoError, match="a part of the session"):
        write_report(aco.open(session), session / "session.json")


def test_a_session_that_is_named_twice_counts_once(baseline):
    one = sessions("new", 20, count=1)
    assert len(aco.compare(baseline, [one, one, aco.open(one)]).new.runs_ns) == 1


def test_names_cannot_become_markup():
    name = "<img src=x> a|b *c* [d](e) @everyone \x01"
    verdict = aco.compare(sessions("base", 1, name=name), sessions("new", 2, name=name))
    page = MarkdownIt("commonmark").enable("table").render(verdict_markdown(verdict))
    assert "&lt;img src=x&gt; a|b *c* [d](e) @\u200beveryone \\x01</td>" in page
    case = ElementTree.fromstring(verdict_junit(verdict, Gate())).find("*/testcase")
    assert case.get("name") == name.replace("\x01", "\\x01")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"schema_version": 1', '"schema_version": 2', "version 2.*Upgrade aco"),
        ('"median_ns": 10000000.0', '"median_ns": NaN', "NaN is not a time"),
        ('"median_ns": 10000000.0', '"median_ns": -1', "out of range"),
        ('"runs"', '"ruins"', "steps.request.runs: field required"),
        ('  "steps"', '<<<<<<< HEAD\n  "steps"', "damaged.*line 5"),
        ("aco-baseline", "trace", "neither a baseline nor a session"),
    ],
)
def test_a_bad_baseline_gets_a_message(baseline, old, new, message):
    baseline.write_text(baseline.read_text().replace(old, new))
    with pytest.raises(aco.AcoError, match=message):
        aco.compare(baseline, "base")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_that_windows_saved_means_the_same(baseline, encoding):
    baseline.write_text(baseline.read_text(), encoding, newline="\r\n")
    assert aco.compare(baseline, "base") == aco.compare("base", "base")


def test_a_failed_write_leaves_the_baseline_as_it_was(baseline):
    before = baseline.read_bytes()
    command = ["prlimit", "--fsize=100", *ACO, "baseline", sessions("new", 20), "-o", baseline]
    assert "cannot write baseline.json: File too large" in run(command, status=3).stderr
    assert baseline.read_bytes() == before
    assert not list(Path().glob(".*.tmp"))


def test_a_missing_baseline_is_found_before_anything_is_measured():
    assert "missing.json does not exist" in aco_error(
        "run", "model.onnx", "--baseline", "missing.json"
    )


@pytest.mark.full
def test_real_runs_name_what_changed_in_the_model_and_its_settings():
    base = aco_json("run", write_config(Path("base"), Regression(), 1, 5))["path"]
    make_baseline([Path(base)], Path("baseline.json"))
    assert Path("baseline.json").stat().st_size < 40_000

    known = regressions(1, 2)
    changed = Regression(
        model=known["a node inserted"].model, options=known["optimisation off"].options
    )
    config = write_config(Path("new"), changed, 1, 5)
    verdict = aco_json("run", config, "--baseline", "baseline.json")["verdict"]
    # Which is the larger depends on the machine.
    causes = {
        (cause["cause"], cause["subject"] == "block2/inserted") for cause in verdict["causes"]
    }
    assert {("node_added", True), ("lost_fusion", False)} <= causes
    assert sum(cause["ns"] for cause in verdict["causes"]) == verdict["delta_ns"]
    assert {
        "kind": "settings",
        "key": "options.graph_optimization",
        "base": "all",
        "new": "disable",
    } in verdict["differences"]


@pytest.mark.parametrize(
    ("file", "content", "reason"),
    [
        ("session.json", None, "half-written"),
        ("session.json", '{"format_version": 99}', "format version 99"),
        (TABLES["steps"].file, "PAR1", "is damaged"),
    ],
)
def test_a_bad_session_among_others_is_left_out_and_named(baseline, file, content, reason):
    bad, *_ = (make_session("new", hour, [12 * MS] * 3) for hour in range(4))
    (bad / file).unlink()
    if content:
        (bad / file).write_text(content)
    verdict = aco.compare(baseline, "new")
    assert (verdict.verdict, len(verdict.new.runs_ns)) == ("regression", 3)
    assert any(bad.name in warning and reason in warning for warning in verdict.warnings)
    with pytest.raises(aco.AcoError):
        aco.compare(baseline, bad)


def test_an_empty_folder_says_how_to_fill_it(baseline):
    os.mkdir("new")
    with pytest.raises(aco.AcoError, match="Fill it with"):
        aco.compare(baseline, "new")


def test_a_session_on_both_sides_is_pointed_out(baseline):
    assert aco.compare(baseline, "base/base-2").warnings[0].startswith("both sides hold base-2")


def test_arrays_keep_their_units_and_masks():
    base = [[2000] * 3] * 3
    for run_of_2_us in (np.array([2], "timedelta64[us]"), np.ma.masked_equal([2000, 9, 9], 9)):
        assert aco.compare(base, [run_of_2_us] * 3).delta_pct == 0
    assert "are they seconds" in aco.compare(base, [[0.01]]).warnings[0]
    for wrong in ({"request": base}, np.array(3), [[10**400]]):
        with pytest.raises(aco.AcoError, match="an array of latencies for each run"):
            aco.compare(base, wrong)
