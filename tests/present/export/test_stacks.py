"""`aco export` of Python stacks."""

import json
from pathlib import Path

import pytest
from support.programs import aco_error, aco_json
from support.timelines import row, session_of

from aco.errors import AcoError
from aco.jobs.export import choose_format, export

MS = 10**6
STACKS = [
    {
        "stack_id": 1,
        "functions": ["redact", "handle"],
        "files": ["a;b.py", "app.py"],
        "lines": [31, 9],
    },
    {
        "stack_id": 2,
        "functions": ["fetch", "handle"],
        "files": ["db.py", "app.py"],
        "lines": [5, 10],
    },
]


def sample(start_ms, end_ms, stack_id, state="running"):
    times = {"start_ns": start_ms * MS, "end_ns": end_ms * MS}
    return times | {"stack_id": stack_id, "state": state, "role": "step", "pid": 7, "tid": 8}


@pytest.fixture
def session():
    samples = [sample(0, 10, 1), sample(10, 30, 1), sample(30, 35, 2, "waiting"), sample(35, 36, 1)]
    return session_of(0, stacks=STACKS, stack_samples=[*samples, sample(40, 90, 2, "awaiting")])


def exported(session, name, from_ns=None, to_ns=None):
    path = Path(name)
    export(session, path, choose_format(None, path), from_ns, to_ns, lambda *_: None)
    return path.read_text()


def test_folded_stacks_add_up_in_microseconds_and_keep_their_separator(session):
    assert exported(session, "out.folded").splitlines() == [
        "handle (app.py:9);redact (a_b.py:31) 31000",
        "handle (app.py:10);fetch (db.py:5) 5000",
        "(awaiting);handle (app.py:10);fetch (db.py:5) 50000",
    ]


def test_a_window_keeps_only_its_samples(session):
    assert exported(session, "out.folded", 31 * MS, 34 * MS).endswith("fetch (db.py:5) 5000\n")
    with pytest.raises(AcoError, match="no stack was sampled in that window"):
        exported(session, "out.folded", 37 * MS, 38 * MS)


def test_speedscope_has_the_samples_in_order_and_what_was_awaited_apart(session):
    printed = aco_json("export", session.path, "-o", "out.json", "--format", "speedscope")
    document = json.loads(Path("out.json").read_text())
    frames = [(frame["name"], frame["line"]) for frame in document["shared"]["frames"]]
    ran, awaited = document["profiles"]
    redact, fetch = [("handle", 9), ("redact", 31)], [("handle", 10), ("fetch", 5)]
    assert [[frames[n] for n in stack] for stack in ran["samples"]] == [redact, fetch, redact]
    assert (ran["weights"], ran["endValue"]) == ([30 * MS, 5 * MS, MS], 36 * MS)
    assert (awaited["name"], awaited["weights"]) == ("process 7 (awaiting)", [50 * MS])
    assert printed["stack_samples"] == 5


def test_a_session_without_stacks_says_so_and_writes_nothing():
    session = session_of(steps=[row("request", 0, 5)])
    assert "no Python stacks" in aco_error("export", session.path, "-o", "out.folded")
    assert not Path("out.folded").exists()
