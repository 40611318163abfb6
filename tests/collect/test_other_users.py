"""A root process traces, and then it or its workers become another user."""

import os
import stat
import tempfile
from pathlib import Path

import pytest
from support.programs import (
    ACO,
    lost,
    need,
    only_session,
    ring_files,
    run,
    run_program,
    sessions,
    write_program,
)

from aco.spool import ledger
from aco.spool.assemble import peek

HELPERS = """
        # The interpreter's files may be out of the other user's reach.
        import aco.collect.recorders

        def steps(count, name="request"):
            for _ in range(count):
                with aco.trace(name), aco.span("model"):
                    pass

        def become_nobody():
            os.setgroups([]), os.setgid(65534), os.setuid(65534)

        def start_worker(work):
            if os.fork() == 0:
                become_nobody()
                work()
                sys.exit()

        def wait_for_workers(count):
            for _ in range(count):
                assert os.wait()[1] == 0
"""


@pytest.fixture(autouse=True)
def shared_rings(own_folders):
    need(os.geteuid() == 0, "root")
    Path(os.environ["ACO_RING_DIR"]).chmod(0o1777)  # As /dev/shm is.


@pytest.fixture(params=["closed to others", "readable"])
def out(request):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755 if request.param == "readable" else 0o700)
        yield folder


def counts(session):
    return {name: steps.count for name, steps in session.summary().steps.by_name.items()}


@pytest.mark.parametrize("ending", ["None", "os._exit(0)"])
def test_workers_record_into_the_master_s_session_which_stays_root_s_alone(out, ending):
    source = f"""
        steps(1, "warm up")
        for _ in range(2):
            start_worker(lambda: steps(100) or {ending})
        wait_for_workers(2)
    """
    assert run_program(HELPERS + source, ACO_OUT=out).stderr == ""
    for status in (path.stat() for path in Path(out).rglob("*")):
        assert (status.st_uid, status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)) == (0, 0)
    session = only_session(out)
    assert (counts(session), lost(session)) == ({"warm up": 1, "request": 200}, {})
    assert len(set(session.table("steps")["step_id"].to_pylist())) == 201


def test_workers_keep_to_the_size_cap():
    source = """
        steps(1, "warm up")
        start_worker(lambda: [(steps(5000), aco.flush()) for _ in range(40)])
        wait_for_workers(1)
    """
    run_program(HELPERS + source, ACO_MAX_SIZE="1MiB")
    assert sum(file.stat().st_size for file in sessions()[0].glob("spool/*.segment")) < 1.5 * 2**20
    summary = only_session().summary()
    recorded = only_session().table("steps").num_rows + summary.spans.count
    assert (recorded + summary.completeness.dropped, recorded > 10_000) == (400_002, True)


def test_workers_of_a_program_under_aco_record_are_recorded(out):
    source = """
        start_worker(lambda: steps(100))
        wait_for_workers(1)
    """
    run([*ACO, "record", "--out", out, "--", *write_program(HELPERS + source)], ACO_PROBES="false")
    assert counts(only_session(out)) == {"request": 100}


def test_a_process_that_gives_up_root_goes_on_recording_and_counts_its_workers_steps(out):
    source = """
        steps(1, "warm up")
        become_nobody()
        steps(100)
        if os.fork() == 0:
            steps(50, "worker")
            sys.exit()
        os.wait()
    """
    [warning] = run_program(HELPERS + source, ACO_OUT=out).stderr.splitlines()
    assert "Permission denied" in warning
    session = only_session(out)
    assert counts(session) == {"warm up": 1, "request": 100}
    assert lost(session) == {"steps": {"no_recorder": 50}}
    assert os.listdir(os.environ["ACO_RING_DIR"]) == []


def test_a_worker_goes_on_recording_when_the_master_has_ended():
    source = """
        steps(1, "warm up")
        ready, tell = os.pipe()
        master = os.getpid()
        def work():
            steps(1)
            os.write(tell, b".")
            while os.getppid() == master:
                time.sleep(0.01)
            steps(99)
        start_worker(work)
        os.read(ready, 1)
    """
    assert run_program(HELPERS + source).stderr == ""
    assert counts(only_session()) == {"warm up": 1, "request": 100}


LATE_WORKERS = """
        steps(1, "warm up")
        master = os.getpid()
        def work():
            while os.getppid() == master:
                time.sleep(0.01)
            {first}
            steps(50)
            {last}
        start_worker(work), start_worker(work)
"""


@pytest.mark.parametrize("last", ["", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_workers_that_first_trace_after_the_master_has_ended_join_its_session(out, last):
    source = HELPERS + LATE_WORKERS.format(first="", last=last)
    assert run_program(source, ACO_OUT=out).stderr == ""
    session = only_session(out)
    assert (counts(session), lost(session)) == ({"warm up": 1, "request": 100}, {})
    assert len(set(session.table("steps")["step_id"].to_pylist())) == 101
    assert ring_files() == []
    assert stat.S_IMODE((session.path / "spool/late").stat().st_mode) == 0o700


def test_a_look_at_the_session_opens_no_file_that_such_a_worker_names(out, monkeypatch):
    last = "os.kill(os.getpid(), signal.SIGKILL)"
    run_program(HELPERS + LATE_WORKERS.format(first="", last=last), ACO_OUT=out)
    opened = []
    monkeypatch.setattr(ledger, "arena_in_use", opened.append)
    [folder] = sessions(out)
    assert len(peek(folder).metadata.processes) == 3
    assert opened == []


@pytest.mark.parametrize("out", ["readable"], indirect=True)
def test_another_user_is_told_that_such_workers_may_be_missing(out):
    run_program(HELPERS + LATE_WORKERS.format(first="", last=""), ACO_OUT=out)
    [folder] = sessions(out)
    as_root = peek(folder).metadata
    os.seteuid(65534)
    try:
        as_nobody = peek(folder).metadata
    finally:
        os.seteuid(0)
    assert (len(as_root.processes), as_root.warnings) == (3, [])
    [warning] = as_nobody.warnings
    assert (len(as_nobody.processes), "may be missing; read this as root" in warning) == (1, True)


def test_such_workers_steps_are_counted_if_they_have_closed_their_descriptors(out):
    source = HELPERS + LATE_WORKERS.format(first="os.closerange(3, 1024)", last="")
    assert "recording is off" in run_program(source, ACO_OUT=out).stderr
    session = only_session(out)
    assert (counts(session), lost(session)) == ({"warm up": 1}, {"steps": {"no_recorder": 100}})
    assert ring_files() == []


def test_a_worker_is_given_no_file_but_those_of_the_spool():
    source = """
        import socket, struct
        def ask(folder, name, flags):
            # See spool/broker.cpp.
            [inherited] = [fd for fd in range(3, 100) if os.path.exists(f"/proc/self/fd/{fd}")
                           and os.readlink(f"/proc/self/fd/{fd}").startswith("socket:")]
            own, other = socket.socketpair()
            body = struct.pack("<ii", 0, flags) + f"{folder}\\0{name}".encode()
            with own, socket.socket(fileno=os.dup(inherited)) as master:
                with other:
                    header = struct.pack("<4sHHI", b"ACOW", 1, 3, len(body))
                    socket.send_fds(master, [header + body], [other.fileno()])
                return len(socket.recv_fds(own, 100, 1)[1])
        steps(1)
        spool = aco.flush() / "spool"
        start_worker(lambda: print([
            ask(spool, "p7.ledger", os.O_WRONLY | os.O_CREAT),
            ask(spool, "../env.json", os.O_RDONLY),
            ask(spool, "../session.json", os.O_WRONLY),
            ask(spool, "p0.ledger", os.O_WRONLY | os.O_TRUNC),
            ask(spool, "p/../../p7.ledger", os.O_WRONLY | os.O_CREAT),
            ask(spool.parent, "p7.ledger", os.O_WRONLY | os.O_CREAT),
        ]))
        wait_for_workers(1)
    """
    result = run_program(HELPERS + source, ACO_PROBES="false")
    assert result.stdout == "[1, 0, 0, 0, 0, 0]\n"
