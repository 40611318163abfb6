"""The daemon's engine and its clients, for tests and benchmarks."""

import os
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import aco
from aco.api.session import bundle_of
from aco.daemon.engine.engine import Engine
from aco.daemon.engine.types import EngineOptions
from aco.spool.assemble import assemble
from aco.store.metadata import Incident, now_ns
from support.programs import PATIENCE_S, read_line, sessions, wait_for, write_program

# Short, since a socket's path has at most 107 bytes.
SOCKET = "socket"
# Does what each line of its input says, and then answers with a line.
OBEDIENT = """
def steps(count, name="request"):
    for _ in range(count):
        with aco.trace(name, items=2), aco.span("part"):
            pass

def served():
    # There is no session until some thread has begun a step.
    deadline = time.monotonic() + 240
    while not (session := aco.flush()) or "lake" not in session.parts:
        assert time.monotonic() < deadline, "the daemon did not take the session"
        time.sleep(0.01)

for line in sys.stdin:
    answer = None
    exec(line)
    print(answer, flush=True)
"""
_numbers = count()
_DAEMON = """
import json, signal, sys
from pathlib import Path
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
from aco.daemon.engine.engine import Engine, EngineOptions
with Engine(EngineOptions(Path("lake"), "socket", **eval(sys.argv[1]))) as engine:
    print(flush=True)
    signal.sigwait([signal.SIGTERM])
    print(json.dumps({"records": engine.status().records, "dropped": engine.status().dropped}))
"""


def socket_path():
    return os.path.abspath(SOCKET)


class WatchedEngine(Engine):
    """Remembers its events."""

    def __init__(self, **options):
        self.given, self.seen = {"probes": False} | options, []
        super().__init__(self.options())

    def options(self, **changes):
        return EngineOptions(Path("lake"), socket_path(), **self.given | changes)

    def close(self):
        self.seen += super().close()

    def all(self, kind):
        self.seen += self.events(0)
        return [event for event in self.seen if isinstance(event, kind)]

    def next(self, kind):
        event = wait_for(lambda: self.all(kind))[0]
        self.seen.remove(event)
        return event

    def capture(self, *processes, uid=None):
        incident = Incident("capture", "a test asked", now_ns())
        keys = [process.key for process in processes]
        return aco.open(self.freeze(keys, incident, os.geteuid() if uid is None else uid))


@contextmanager
def running(command, **arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **arguments) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def daemon(**options):
    """An engine in a process of its own, which can be stopped and killed."""
    with running([sys.executable, "-c", _DAEMON, repr({"probes": False} | options)]) as process:
        assert read_line(process.stdout) == "\n"
        yield process


class Client:
    def __init__(self, process):
        self.process = process

    def tell(self, line):
        print(line, file=self.process.stdin, flush=True)

    def __call__(self, line):
        self.tell(line)
        answer = read_line(self.process.stdout)
        assert answer, "the client has ended"
        return answer.strip()

    def end(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE_S) == 0


@contextmanager
def client(setup="", wrap=(), **variables):
    command = [*wrap, *write_program(setup + OBEDIENT, f"client{next(_numbers)}.py")]
    given = {name: str(value) for name, value in variables.items()}
    usual = {"ACO_SOCKET": socket_path(), "ACO_PROBES": "0"}
    with running(command, env=os.environ | usual | given) as process:
        yield Client(process)


def stored(*roots):
    """The `items` of every step in those folders, and the count of steps that were dropped."""
    items, dropped = Counter(), 0
    for root in roots:
        for folder in sessions(root):
            bundle = assemble(folder)[0]
            items.update(bundle.table("steps", ["items"])["items"].to_pylist())
            dropped += sum(bundle.metadata.dropped.get("steps", {}).values())
    return items, dropped


def metadata_of(session):
    return bundle_of(session).metadata
