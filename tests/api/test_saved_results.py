import json
import os
import shutil
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support.programs import need, only_session, run, run_program

import aco
from aco.analyze.summary import summarize
from aco.api import result_files, saved_summary
from aco.api.session import bundle_of, peek_session, saved_of
from aco.cli.show import show
from aco.spool import state
from aco.store import saved
from aco.store.calibration_path import calibration_path
from aco.store.metadata import read_metadata, update_metadata
from aco.store.schema import TABLES

STORED = Path(__file__).parent.parent / "formats/v1"
FOLDERS = sorted(path.parent for path in STORED.rglob("session.json"))


@pytest.fixture(autouse=True)
def analyses(monkeypatch, tmp_path):
    """Has an item for each time that a summary was computed."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    calls = []
    for module, name in ((saved_summary, "summarize"), (result_files, "analyze")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda one, real=real: calls.append(1) or real(one))
    return calls


@pytest.fixture
def folder():
    with aco.record(probes=False) as recording:
        for _ in range(3):
            with aco.trace("request"), aco.span("model"):
                pass
    recording.session.summary()
    return recording.path


@pytest.mark.parametrize("stored", FOLDERS, ids=lambda path: path.name)
def test_a_saved_summary_equals_a_new_one(stored, analyses):
    shutil.copytree(stored, "copy")
    aco.open("copy").summary()
    again = aco.open("copy")
    assert (again.summary(), len(analyses)) == (summarize(bundle_of(again)), 1)


def test_a_table_or_the_metadata_that_changed_is_noticed(folder):
    steps = folder / TABLES["steps"].file
    before = aco.open(folder)
    pq.write_table(pq.read_table(steps)[:2], steps)
    assert aco.open(folder).summary().steps.count == 2
    update_metadata(folder, title="renamed")
    # It has the old metadata, so what it computes must not be taken for the present summary.
    before.summary()
    assert aco.open(folder).summary().title == "renamed"
    steps.unlink()
    assert aco.open(folder).summary().steps.count == 0


def test_a_calibration_other_code_or_damage_has_it_computed_again(folder, analyses, monkeypatch):
    def computed_again():
        analyses.clear()
        counts = [aco.open(folder).summary().steps.count for _ in range(2)]
        return counts == [3, 3] and len(analyses) == 1

    assert not computed_again()
    Path(calibration_path()).parent.mkdir(parents=True)
    Path(calibration_path()).write_text("{}")
    assert computed_again()
    monkeypatch.setattr(saved, "_code_state", lambda: "an upgrade")
    assert computed_again()
    file = folder / ".saved-summary"
    file.write_bytes(file.read_bytes().replace(b'"count": 3', b'"count": 4'))
    assert computed_again()
    file.unlink()
    os.mkfifo(file)
    assert computed_again()


def test_a_process_that_outlives_an_upgrade_saves_nothing_for_the_new_code(tmp_path, monkeypatch):
    def as_process_loaded_at(time_ns):
        monkeypatch.setattr(saved, "_LOADED_NS", time_ns)
        monkeypatch.setattr(saved, "_code_state", cache(saved._code_state.__wrapped__))
        return saved.Saved(tmp_path, None)

    (library := tmp_path / "upgraded.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(saved, "_LIBRARIES", ["upgraded"])
    upgraded_ns = library.stat().st_ctime_ns
    as_process_loaded_at(upgraded_ns - 1).write("summary", b"old")
    assert as_process_loaded_at(upgraded_ns + 10**9).read("summary") is None
    as_process_loaded_at(upgraded_ns + 10**9).write("summary", b"new")
    assert as_process_loaded_at(upgraded_ns + 10**10).read("summary") == b"new"


def test_what_comes_with_a_session_or_from_another_user_is_not_trusted(folder):
    false = replace(aco.open(folder).summary(), title="false")
    saved_of(aco.open(folder)).write("summary", json.dumps(false.to_dict()).encode())
    assert aco.open(folder).summary() == false
    shutil.copytree(folder, "copy")
    assert aco.open("copy").summary().title != "false"
    need(os.geteuid() == 0, "root")
    os.chown(folder / ".saved-summary", 65534, 65534)
    assert aco.open(folder).summary().title != "false"


def test_a_session_that_must_not_change_has_its_summary_in_the_user_s_cache(analyses):
    shutil.copytree(next(path for path in FOLDERS if (path / "spool").is_dir()), "copy")
    files = sorted(Path("copy").rglob("*"))
    first, second = (peek_session(Path("copy").absolute()).summary() for _ in range(2))
    assert (first, len(analyses), sorted(Path("copy").rglob("*"))) == (second, 1, files)
    assert first == aco.open("copy").summary()


def test_a_session_that_is_recording_is_never_saved(recording, analyses):
    for count in (1, 2):
        with aco.trace():
            pass
        assert recording.session.summary().steps.count == count
    assert not list(recording.path.glob(".saved*"))


def test_a_process_that_joins_a_crowded_spool_is_noticed(monkeypatch):
    monkeypatch.setattr(state, "_MANY_FILES", 0)
    run_program("with aco.trace(): pass")
    folder = only_session().path
    before = read_metadata(folder).spool_digest
    assert [state.present_digest(folder) for _ in range(2)] == [before, before]
    assert (folder / ".saved-digest").exists()
    shutil.copy(folder / "spool/p0.ledger", folder / "spool/p1.ledger")
    assert (
        state.present_digest(folder) == bundle_of(aco.open(folder)).metadata.spool_digest != before
    )


def test_show_prints_the_same_again_and_fits_another_width(folder, capsys, monkeypatch):
    def shown(width, as_json=False):
        monkeypatch.setenv("COLUMNS", str(width))
        show(folder, None, as_json)
        return capsys.readouterr().out

    wide, narrow = shown(200), shown(30)
    assert wide != narrow
    assert (shown(30), shown(200), shown(200)) == (narrow, wide, wide)
    assert shown(80, True) == json.dumps(aco.open(folder).summary().to_dict(), indent=2) + "\n"


@pytest.mark.full
def test_show_again_loads_no_table_library_until_a_worker_adds_to_the_session():
    run_program("with aco.trace('parent'): pass")
    folder = only_session().path
    command = [sys.executable, "-X", "importtime", "-m", "aco", "show", folder]
    for flags in ([], ["--json"]):
        first, second = run([*command, *flags]), run([*command, *flags])
        assert first.stdout == second.stdout
        assert not {"numpy", "pyarrow"} & set(second.stderr.split())
    for file in list((folder / "spool").glob("p0*")):
        shutil.copy(file, file.with_name(file.name.replace("p0", "p1")))
    assert json.loads(run([*command, "--json"]).stdout)["steps"]["count"] == 2
