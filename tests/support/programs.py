"""Helpers for tests in every folder."""

import fcntl
import json
import os
import select
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ACO = [sys.executable, "-m", "aco"]
# How long any one wait may last. It is reached only by a fault, so it allows for a very slow host.
PATIENCE_S = 300


def need(present, what):
    """Skips without it. Under CI=true, conftest.py turns every skip into a failure."""
    if not present:
        pytest.skip(f"needs {what}")


@contextmanager
def turn_at_the_scheduler():
    """Keeps tests that skew a CPU's shares apart from those in other workers that count on them."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def write_program(source, name="program.py"):
    """In the test's own folder, which is the working folder."""
    Path(name).write_text("import os, signal, sys, time\nimport aco\n" + textwrap.dedent(source))
    return [sys.executable, name]


def run(command, status=0, timeout=PATIENCE_S, **variables):
    result = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | {name: str(value) for name, value in variables.items()},
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert "internal error" not in result.stdout + result.stderr
    return result


def run_program(source, status=0, **variables):
    return run(write_program(source), status, **variables)


def aco_json(*arguments, status=0, **variables):
    command, *rest = arguments
    return json.loads(run([*ACO, command, "--json", *rest], status, **variables).stdout)


def aco_error(*arguments, status=2, **variables):
    """The one line that a failing command prints."""
    result = run([*ACO, *arguments], status, **variables)
    assert result.stdout == ""
    [line] = result.stderr.splitlines()
    return line


def sessions(root="sessions"):
    return sorted(path.parent for path in Path(root).absolute().glob("*/*/session.json"))


def only_session(root="sessions"):
    import aco

    [path] = sessions(root)
    return aco.open(path)


def rows(session, table):
    return session.table(table).sort_by("start_ns").to_pylist()


def lost(session):
    """Counts by table and cause, less the OS's events, of which a busy host always costs a few."""
    dropped = session.summary().completeness.dropped_by_table
    return {table: dropped[table] for table in dropped.keys() - {"os_events", "thread_events"}}


def paths(session):
    """Each span as "step/parent/span", with "-" for no step, sorted."""
    steps = {row["step_id"]: row["name"] for row in rows(session, "steps")}
    spans = {row["span_id"]: row for row in rows(session, "spans")}

    def path(span):
        if span["parent_id"] is None:
            return f"{'-' if span['step_id'] is None else steps[span['step_id']]}/{span['name']}"
        parent = spans[span["parent_id"]]
        assert parent["step_id"] == span["step_id"]
        return f"{path(parent)}/{span['name']}"

    return sorted(map(path, spans.values()))


def wait_for(condition, seconds=PATIENCE_S, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result


def read_line(pipe, seconds=PATIENCE_S):
    """As `pipe.readline()`, but fails if the line does not come in time."""
    deadline = time.monotonic() + seconds
    arrivals = select.poll()
    arrivals.register(pipe, select.POLLIN)
    os.set_blocking(pipe.fileno(), False)
    try:
        # Python's buffer may have the line already.
        line = pipe.readline()
        while line[-1:] not in ("\n", b"\n"):
            assert arrivals.poll(max(deadline - time.monotonic(), 0) * 1000), "timed out"
            if not (more := pipe.readline()):
                break
            line += more
        return line
    finally:
        os.set_blocking(pipe.fileno(), True)


def join(thread):
    thread.join(PATIENCE_S)
    assert not thread.is_alive(), "timed out"


def ring_files():
    return sorted(Path(os.environ["ACO_RING_DIR"]).iterdir())


def with_tmpfs(folder, size, command):
    """`command`, in a mount namespace of its own in which `folder` is a tmpfs of that size."""
    unshare = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    Path(folder).mkdir(exist_ok=True)
    script = f'mount -t tmpfs -o size={size} tmpfs "{folder}" && exec "$@"'
    prefix = [*unshare, "sh", "-c", script, "sh"]
    works = subprocess.run(["env", *prefix, "true"], capture_output=True).returncode == 0
    need(works, "permission to mount a tmpfs in a private namespace")
    return [*prefix, *command]
