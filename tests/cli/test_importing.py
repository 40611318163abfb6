from pathlib import Path

import pytest

from aco.cli import import_, importing
from aco.cli.app import app_of


@pytest.mark.parametrize(
    "arguments",
    ["a", "a b --json", "--keep-raw a --out lake", "--out x --out ~/y a", "a --out --json"],
)
def test_plain_arguments_mean_what_they_do_to_typer(arguments, monkeypatch):
    calls = []
    for module in (import_, importing):
        monkeypatch.setattr(module, "run_import", lambda *given: calls.append(given))
    Path("a").touch()
    Path("b").mkdir()
    importing.plain_import(arguments.split())()
    app_of(["import"])(["import", *arguments.split()], standalone_mode=False)
    plain, by_typer = calls
    assert plain == by_typer


@pytest.mark.parametrize("arguments", ["", "--json", "a --out", "a -h", "a --out=x", "a absent"])
def test_other_arguments_are_left_to_typer(arguments):
    Path("a").touch()
    assert importing.plain_import(arguments.split()) is None
