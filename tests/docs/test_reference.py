"""What the manual names exists, and what is public is in the manual, under its own entry.

A name counts only in the table or row that is about its owner: a flag in a table headed by its
command, a column in its table's row, and a key in the row or table of the object that has it.
"""

import inspect
import re
import shlex
from dataclasses import fields, is_dataclass
from typing import get_args, get_type_hints

import pytest
import typer
import yaml
from support.lakes import make_session
from support.manual import PAGES, blocks, code_spans, tables
from support.programs import ROOT

import aco
from aco.analyze.summary import Summary
from aco.cli import app, collect
from aco.config.run_config import KNOBS, LabOptions, ModelConfig, RunConfig, RuntimeOptions
from aco.config.settings import Settings
from aco.daemon.config import Config
from aco.store.lake.views import INDEX_TABLES, LABELS
from aco.store.schema import TABLES

COMMANDS = {
    f"aco {name}": command
    for name, command in typer.main.get_command(app.app_of()).commands.items()
} | {"aco-collect": typer.main.get_command(collect.app)}
# Keys of the summary that the manual does not promise, by the part that has them.
UNDOCUMENTED = {
    "gpus": "device rank name pci_address",
    "system": "samples processes",
    "incident": "time_ns since_ns pid step_id step_name",
    "timeline": "with_stacks",
    "sources": "file format size_bytes rows host pid rank world_size versions with_stacks",
}


def code_in(cell):
    """The code spans of a table's cell. `grid_{x,y}` is two."""
    found = set()
    for span in re.findall(r"`([^`]+)`", cell):
        start, choices, end = re.fullmatch(r"([^{]*)(?:\{([\w,]+)\})?(.*)", span).groups("")
        found |= {start + choice + end for choice in choices.split(",")}
    return found


def rows_under(page, header):
    """The rows of the page's tables whose first header cell is `header`."""
    return [row for head, *rows in tables(page) if head[0] == header for row in rows]


def by_name(rows):
    """Each name in the first column, with its row's last cell."""
    return {name: row[-1] for row in rows for name in code_in(row[0])}


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text))


def flags_of(command):
    spellings = [[*own.opts, *own.secondary_opts] for own in COMMANDS[command].params]
    return flags_in(" ".join(flag for own in spellings for flag in own))


def page_of(command):
    """The page to which the list of commands links it."""
    text = (ROOT / "docs/commands.md").read_text()
    [page] = re.findall(rf"\[`{command}(?: [^`]*)?`\]\(([\w.-]+)", text)
    return f"docs/{page}"


def documented_flags(command):
    """Those in tables headed by the command. A row may link to the gate's or the lab's table."""
    own = [rows for head, *rows in tables(page_of(command)) if command in code_in(head[0])]
    cells = " ".join(row[0] for rows in own for row in rows)
    found = flags_in(cells)
    for group, page in re.findall(r"\[(\w+) flags\]\(([\w.-]+)", cells):
        for row in rows_under(f"docs/{page}", f"{group.title()} flag"):
            found |= flags_in(row[0])
    return found


def test_the_list_of_commands_is_complete():
    [(_, *rows), _] = tables("docs/commands.md")
    assert set(re.findall(r"\[`(aco[ -]\w+)", " ".join(row[0] for row in rows))) == set(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_own_table_has_exactly_its_flags(command):
    everywhere = set() if command == "aco-collect" else {"--json"}
    assert documented_flags(command) | everywhere == flags_of(command)


@pytest.mark.parametrize("page", PAGES)
def test_commands_that_are_named_exist_and_have_those_flags(page):
    """This covers the prose, and the blocks that `make test` does not run."""
    for text in [*code_spans(page), *(line for block in blocks(page) for line in block.commands)]:
        if found := re.match(r"(aco [a-z]\w*|aco-collect)(?: |$)", text):
            assert found[1] in COMMANDS, text
            own = shlex.join(shlex.split(text)).partition(" -- ")[0]
            assert flags_in(own) <= flags_of(found[1]) | {"--help"}, text


@pytest.mark.parametrize("page", PAGES)
def test_python_names_that_are_named_are_public(page):
    text = " ".join([*code_spans(page), *(b.text for b in blocks(page) if b.language == "python")])
    named = set(re.findall(r"(?<![\w/.-])aco\.(\w+)", text))
    if page not in ("docs/internals/architecture.md", "docs/compatibility.md"):
        assert named <= set(aco.__all__)


def test_each_public_call_has_a_row_with_its_arguments():
    page = "docs/python-api.md"
    calls = dict(re.findall(r"(\w+)\((.*)\)", "\n".join(by_name(rows_under(page, "Call")))))
    others = {"AcoError", "__version__"}
    assert set(calls) | others == set(aco.__all__)
    assert {f"aco.{name}" for name in others} <= set(code_spans(page))
    for name, arguments in calls.items():
        call = getattr(aco, name)
        real = inspect.signature(call if inspect.isfunction(call) else call.__call__).parameters
        assert re.findall(r"(?:^|, )\**(\w+)", arguments) == list(real), name


def test_each_setting_has_a_row_with_its_variable():
    listed = set(by_name(rows_under("docs/python-api.md", "Setting")))
    names = {field.name for field in fields(Settings)}
    variables = {f"ACO_{name.upper()}" for name in names} | {"ACO_HOST_ROOT", "ACO_DISABLE"}
    assert listed == names | variables


def test_each_key_of_the_daemons_file_has_a_row():
    assert set(by_name(rows_under("docs/daemon.md", "Key"))) == set(Config.model_fields)


def test_each_option_and_knob_of_the_lab_has_a_row():
    keys = {key for row in rows_under("docs/lab.md", "Lab flag") for key in code_in(row[1])}
    assert keys - {"lab: true", "lab: false"} == set(LabOptions.model_fields)
    assert set(by_name(rows_under("docs/lab.md", "Knob"))) == set(KNOBS)


def test_the_run_config_shows_each_key_at_its_own_level():
    [config] = [yaml.safe_load(b.text) for b in blocks("docs/run.md") if b.file == "models.yaml"]
    of_models = {key for model in config["models"] if isinstance(model, dict) for key in model}
    assert set(config) == set(RunConfig.model_fields)
    assert set(config["options"]) == set(RuntimeOptions.model_fields)
    assert of_models == set(ModelConfig.model_fields)


def columns_in(cell):
    """Code outside parentheses names a column, and a word in italics a group of columns."""
    groups = {row[0].lower(): row[1] for row in rows_under("docs/bundle.md", "Group")}
    cell = re.sub(r"\([^)]*\)", "", cell)
    return code_in(cell).union(*(columns_in(groups[own]) for own in re.findall(r"\*\w+\*", cell)))


def test_the_list_of_tables_is_complete():
    assert set(by_name(rows_under("docs/bundle.md", "Table"))) == set(TABLES)
    assert set(by_name(rows_under("docs/sql.md", "Table"))) == set(INDEX_TABLES)


@pytest.mark.parametrize("name", TABLES)
def test_a_tables_own_row_has_exactly_its_columns(name):
    cell = by_name(rows_under("docs/bundle.md", "Table"))[name]
    assert columns_in(cell) == set(TABLES[name].schema.names)


def test_each_tables_file_is_listed_in_its_folder():
    [layout] = [block.text for block in blocks("docs/bundle.md") if "session.json" in block.text]
    folders = {line.split()[0]: re.findall(r"[\w.]+", line) for line in layout.splitlines()}
    for table in TABLES.values():
        folder, file = table.file.split("/")
        assert file.removesuffix(".parquet") in folders[f"{folder}/"]


@pytest.mark.parametrize("name", INDEX_TABLES)
def test_an_index_tables_own_row_has_exactly_its_columns(name):
    columns = set(aco.sql(f"SELECT * FROM {name}", make_session("lake").parent).schema.names)
    if name == "sessions":
        text = (ROOT / "docs/lake.md").read_text().partition("for each of `sessions`:")[2]
        assert columns - set(LABELS) <= code_in(text)
    else:
        cell = by_name(rows_under("docs/sql.md", "Table"))[name]
        assert columns_in(cell) == columns - set(LABELS)


def keys_of(kind):
    """The JSON keys of a result, or of the items of a list of results, with their types."""
    if not is_dataclass(kind):
        return next(filter(None, map(keys_of, get_args(kind))), {})
    hints = get_type_hints(kind)
    return {field.name.rstrip("_"): hints[field.name] for field in fields(kind)}


def test_each_key_of_the_summary_has_a_row():
    assert set(by_name(rows_under("docs/metrics.md", "Key"))) == set(keys_of(Summary))


@pytest.mark.parametrize("part", keys_of(Summary))
def test_the_keys_of_a_part_of_the_summary_are_in_its_own_row_or_table(part):
    keys = set(keys_of(keys_of(Summary)[part])) - set(UNDOCUMENTED.get(part, "").split())
    if own_table := by_name(rows_under("docs/metrics.md", f"Key of `{part}`")):
        assert {key for key in own_table if "." not in key} == keys
    else:
        assert keys <= code_in(by_name(rows_under("docs/metrics.md", "Key"))[part])


def test_each_key_of_a_verdict_has_a_row():
    verdict = aco.compare([[10], [11], [12]], [[20], [21], [22]]).to_dict()
    assert set(by_name(rows_under("docs/regressions.md", "Key of a verdict"))) == set(verdict)
