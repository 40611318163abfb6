"""Clients that send nonsense, are other users, or live in containers."""

import fcntl
import json
import os
import random
import signal
import socket
import struct
import tempfile
from contextlib import contextmanager, suppress

import pytest
from support.engines import SOCKET, WatchedEngine, client, daemon, stored
from support.programs import need, ring_files, rows, wait_for

import aco
from aco._native import probes_obstacle
from aco.daemon.engine.types import Died, Joined, Outlier
from aco.store.metadata import now_ns

# From docs/internals/engine.md.
HELLO, OFFER, TERMS, REFUSAL, TAKEN, STORED = 1, 2, 4, 5, 6, 7
PAGE_BYTES, SERVED_BY, NAME_BYTES, TOKEN = 3072, 4520, 4232, 77
NOBODY = 65534


class Impostor:
    """Speaks the protocol over rings whose content the test chooses."""

    def __init__(self, pages=64):
        self.pages_at = 2 * 65536 + (2 << 20)
        self.rings = open(tempfile.mkstemp(dir=os.environ["ACO_RING_DIR"])[0], "r+b", 0)  # noqa: SIM115
        self.rings.truncate(self.pages_at + pages * PAGE_BYTES)
        self.put(0, b"ACORING1" + struct.pack("<Q", pages))
        self.put(SERVED_BY, struct.pack("<Q", TOKEN))
        fcntl.lockf(self.rings, fcntl.LOCK_EX, 1)
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(60)
        self.socket.connect(SOCKET)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.rings.close()
        self.socket.close()

    def put(self, offset, data):
        os.pwrite(self.rings.fileno(), data, offset)

    def send(self, kind, body, files=(), version=1):
        message = struct.pack("<4sHHI", b"ACOW", version, kind, len(body)) + body
        socket.send_fds(self.socket, [message], files)

    def receive(self):
        _, _, kind, size = struct.unpack("<4sHHI", self.socket.recv(12, socket.MSG_WAITALL))
        return kind, self.socket.recv(size, socket.MSG_WAITALL) if size else b""

    def hello(self, greeting=b"{}", file=None, version=1):
        body = struct.pack("<QQqQq", TOKEN, 0, os.getpid(), id(self), now_ns()) + greeting
        self.send(HELLO, body, [(file or self.rings).fileno()], version)
        return self.receive()

    def offer(self, runs, batch=1):
        runs = b"".join(struct.pack("<QqII", offset, 1, *rest) for offset, *rest in runs)
        self.send(OFFER, struct.pack("<Q", batch) + bytes(34 * 8) + runs)
        kind, body = self.receive()
        return self.receive() if kind == TAKEN else (kind, body)


@pytest.fixture
def engine():
    """It still serves an honest client afterwards."""
    with WatchedEngine() as engine:
        yield engine
        before = stored("lake")[0][2]
        with client(ACO_SERVICE="honest") as program:
            program("steps(3); served()")
        assert stored("lake")[0][2] == before + 3


def test_what_is_not_the_protocol_is_refused_and_counted(engine):
    with Impostor() as noise, Impostor() as newer, Impostor() as early:
        noise.socket.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert noise.receive()[0] == early.offer([])[0] == REFUSAL
        assert b"speaks version 3 of the protocol" in newer.hello(version=3)[1]
    assert engine.status().refused == {"malformed": 2, "version": 1}


def test_only_a_whole_arena_in_shared_memory_is_taken(engine):
    reader, writer = os.pipe()
    with Impostor() as one, open(reader) as pipe, open(writer):
        assert b"not on a tmpfs" in one.hello(file=pipe)[1]
    with Impostor() as one, open(f"/proc/self/fd/{one.rings.fileno()}") as read_only:
        assert one.hello(file=read_only)[0] == REFUSAL
    with Impostor() as one:
        one.put(8, struct.pack("<Q", 1 << 40))
        assert b"damaged" in one.hello()[1]


@pytest.mark.parametrize(
    "run_",
    [(64 * PAGE_BYTES, 0, 1), (2**64 - 40, 0, 1), (40, 0, 76), (0, 0, 2**32 - 1), (0, 99, 1)],
)
def test_a_run_outside_its_page_ends_the_connection(run_):
    with WatchedEngine(), Impostor() as one:
        assert one.hello()[0] == TERMS
        assert one.offer([(0, 0, 76)])[0] == STORED
        assert one.offer([run_], 2) == (REFUSAL, b"its rings are damaged")


def test_rings_that_shrink_are_survived(engine):
    with Impostor() as offering, Impostor() as dying:
        for one in (offering, dying):
            one.hello()
            one.rings.truncate(5000)
        assert offering.offer([(0, 0, 10)])[0] == REFUSAL
    wait_for(lambda: not engine.status().processes)


def test_garbage_in_the_rings_gives_sessions_that_open(engine):
    chance = random.Random(0)
    words = [0, 1, 2, 5, 2**63, 2**64 - 1, 2**63 - 1, now_ns(), now_ns() - 10**6, 1 << 32 | 1]
    greeting = json.dumps({"title": 3, "labels": {"model": "../\ud800" + "x" * 999, "a": "b"}})
    with Impostor() as one:
        one.hello(greeting.encode())
        one.put(NAME_BYTES, struct.pack("<I", 2**32 - 1))
        one.put(2 * 65536, struct.pack("<I4s", 3, b"\xff\n\0") + chance.randbytes(4096))
        one.put(one.pages_at, struct.pack("<24576Q", *chance.choices(words, k=24576)))
        runs = [(page * PAGE_BYTES, page % 16, 16) for page in range(64)]
        assert one.offer(runs)[0] == STORED
        one.put(SERVED_BY + 64, chance.randbytes(65536 + 4096))
    died = engine.next(Died)
    assert died.process.labels["model"] == "../?" + "x" * 196
    assert (died.process.title, set(died.process.labels)) == (None, {"host", "model"})
    assert engine.status().dropped["invalid"] > 0
    for session in (engine.capture(died.process), aco.open(engine.open_sessions()[0])):
        steps = rows(session, "steps")
        assert steps
        assert all(0 <= step["start_ns"] <= step["end_ns"] <= now_ns() for step in steps)


def test_a_user_has_only_so_many_connections():
    with WatchedEngine(user_connections=2) as engine, Impostor() as one, Impostor() as two:
        assert one.hello()[0] == two.hello()[0] == TERMS
        with Impostor() as third:
            assert third.receive() == (REFUSAL, b"its user has too many connections")
        assert engine.status().refused == {"connections": 1}


@contextmanager
def slow_to_close():
    """A socket whose last close waits for a reader, until the block ends."""
    with socket.create_server(("127.0.0.1", 0)) as reader:
        writer = socket.create_connection(reader.getsockname())
        writer.setblocking(False)
        with suppress(BlockingIOError):
            while writer.send(bytes(65536)):
                pass
        writer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
        yield writer


@pytest.mark.parametrize("connections", [1, 256])
def test_a_descriptor_that_is_slow_to_close_holds_up_nobody_else(connections):
    with daemon(user_connections=connections) as process, Impostor() as honest:
        assert honest.hello()[0] == TERMS
        # Stopped, so that the last copy of the descriptor is the daemon's.
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        with slow_to_close() as slow, Impostor() as sender:
            sender.send(HELLO, b"", [sender.rings.fileno(), slow.fileno()])
            slow.close()
            process.send_signal(signal.SIGCONT)
            assert sender.receive()[0] == REFUSAL
            assert honest.offer([(0, 0, 1)])[0] == STORED


def test_names_beyond_the_limit_share_a_rollup_for_each_pattern_of_the_sla():
    patterns = ("request", "GET /*/x*y", "GET *")
    with WatchedEngine(step_patterns=patterns) as engine, client() as program:
        program("[steps(1, f'user {number}') for number in range(1100)]")
        program("steps(3); steps(4, 'GET /a/xby'); steps(5, 'GET /a/xb'); served()")
        counts = {rollup.name: rollup.count for rollup in engine.take_rollups()}
        program("steps(2, 'later'); served()")
        assert [rollup.name for rollup in engine.take_rollups()] == ["later"]
    assert len(counts) == 1024 + 4
    assert [counts[name] for name in ("(other names)", *patterns)] == [76, 3, 4, 5]


def test_a_flood_of_names_hides_no_outlier():
    with WatchedEngine(outlier_min_ns=200_000_000) as engine, client() as program:
        program("[steps(1, f'early {number}') for number in range(1500)]; steps(50)")
        program("[steps(1, f'late {number}') for number in range(1500)]; served()")
        program("t = aco.begin('request'); time.sleep(0.25); t.end(); served()")
        assert engine.next(Outlier).name == "request"


# Modules are loaded first, since that user may be unable to read them.
AS_NOBODY = f"""
import aco.collect.recorders, pathlib
from aco.collect.daemon_client import ask_for_bytes
os.setgid({NOBODY}); os.setuid({NOBODY})
"""


@pytest.fixture
def public_folder(monkeypatch):
    need(os.geteuid() == 0, "root, to run a client as another user")
    with tempfile.TemporaryDirectory() as folder:
        for path in (folder, os.environ["ACO_RING_DIR"]):
            os.chmod(path, 0o1777)
        monkeypatch.chdir(folder)
        yield


def test_users_have_their_own_sessions_and_see_nothing_of_each_other(public_folder):
    need(not probes_obstacle(), "the eBPF probes")
    pin = "os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})\n"
    spin = "end = time.monotonic() + 0.5\\nwhile time.monotonic() < end: steps(1); sum(range(9999))"
    with (
        WatchedEngine(probes=True) as engine,
        client(pin) as mine,
        client(pin + AS_NOBODY, ACO_OUT="theirs") as theirs,
    ):
        mine("steps(1, 'secret'); served()")
        my_session, own = mine("answer = aco.flush()"), engine.next(Joined).process
        theirs("steps(1); served()")
        other = engine.next(Joined).process
        mine.tell(f"exec('{spin}')")
        theirs(f"exec('{spin}')")
        can_read = (
            f"[os.access(f'{{p}}/session.json', os.R_OK) for p in (aco.flush(), {my_session!r})]"
        )
        assert (
            theirs(f"answer = {can_read}, os.access(aco.flush(), os.W_OK)")
            == "([True, False], False)"
        )
        snapshot = "ask_for_bytes({'engine': 'snapshot', 'key': %d}, 'socket', 60)"
        assert (
            theirs(f"answer = len({snapshot % own.key}), len({snapshot % other.key}) > 0")
            == "(0, True)"
        )
        for_them, for_root = engine.capture(own, other, uid=NOBODY), engine.capture(own, other)
    assert (other.uid, other.pid) == (NOBODY, theirs.process.pid)
    for table in ("steps", "system_events", "thread_events", "os_events"):
        assert {row["pid"] for row in rows(for_them, table)} == {other.pid}
    assert {row["source"] for row in rows(for_them, "thread_events")} == {"bpf"}
    waits = rows(for_them, "os_events")
    assert {wait["other_pid"] for wait in waits} <= {None, 0, other.pid}
    assert "(another user)" in {wait["other_name"] for wait in waits}
    assert {wait["other_pid"] for wait in rows(for_root, "os_events")} - {None, 0, other.pid}


def test_a_client_in_a_container_gets_the_host_s_ids_and_is_recovered(engine):
    private = 'mount -t tmpfs tmpfs "$ACO_RING_DIR" && "$@"; exit'
    unshare = [
        "unshare",
        *([] if os.geteuid() == 0 else ["-r"]),
        "-mpf",
        "--mount-proc",
        "--kill-child",
    ]
    need(os.system(" ".join([*unshare, "true"])) == 0, "permission to make namespaces")
    with client(wrap=[*unshare, "sh", "-c", private, "sh"]) as program:
        inner_pid = int(program("steps(5); served(); time.sleep(0.3); answer = os.getpid()"))
        assert ring_files() == []
        program.tell("steps(6); os.kill(os.getpid(), 9)")
        process = engine.next(Died).process
    incident = engine.capture(process)
    steps = rows(incident, "steps")
    assert (inner_pid < 10 < process.pid, len(steps)) == (True, 11)
    assert {(step["pid"], step["tid"]) for step in steps} == {(process.pid, process.pid)}
    assert process.pid in {row["tid"] for row in rows(incident, "thread_events")}
