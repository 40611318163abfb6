"""A server that forks for each request, and whose children end with os._exit."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from support.programs import (
    lost,
    need,
    only_session,
    ring_files,
    run,
    run_program,
    sessions,
    wait_for,
    write_program,
)
from support.running_daemon import running_daemon

import aco

SERVER = """
    import socket, socketserver

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with aco.trace("request"):
                for _ in range(int(os.environ.get("SPANS", 1))):
                    with aco.span("model"):
                        pass
            self.request.sendall(b".")

    def ring_bytes():
        total = 0
        for entry in os.scandir(os.environ["ACO_RING_DIR"]):
            try:
                total += entry.stat().st_blocks * 512
            except FileNotFoundError:
                pass
        return total

    if os.environ.get("PARENT_TRACES") == "True":
        with aco.trace("warm up"):
            pass
    most_bytes = most_files = 0
    with socketserver.ForkingTCPServer(("127.0.0.1", 0), Handler) as server:
        for _ in range(int(os.environ["REQUESTS"])):
            with socket.create_connection(server.server_address) as client:
                server.handle_request()
                assert client.recv(1) == b"."
            server.collect_children()
            most_bytes = max(most_bytes, ring_bytes())
            most_files = max(most_files, len(os.listdir(os.environ["ACO_RING_DIR"])))
    print(most_bytes, most_files)
"""


@pytest.fixture
def in_128_mb():
    """A command prefix. Either version of cgroups will do."""
    for tree, limit in (("memory", "memory.limit_in_bytes"), ("", "memory.max")):
        group = Path("/sys/fs/cgroup", tree, f"aco-test-{os.getpid()}")
        if not os.access(group.parent / "cgroup.procs", os.W_OK):
            continue
        group.mkdir()
        try:
            need((group / limit).exists(), "the memory controller")
            (group / limit).write_text(str(128 * 10**6))
            yield ["sh", "-c", f'echo $$ > "{group}/cgroup.procs" && exec "$@"', "sh"]
        finally:
            # aco-probes ends a moment after the process that it served.
            wait_for(lambda own=group: not (own / "cgroup.procs").read_text())
            group.rmdir()
        return
    need(False, "root, and cgroups")


def serve(prefix=(), **variables):
    """Returns the most ring files that there were at once."""
    result = run([*prefix, *write_program(SERVER)], **variables)
    most_bytes, most_files = map(int, result.stdout.split())
    assert (most_bytes <= 48 * 10**6, result.stderr) == (True, "")
    return most_files


def requests_in(folders):
    names = [aco.open(folder).table("steps")["name"].to_pylist() for folder in folders]
    return sum(own.count("request") for own in names)


@pytest.mark.parametrize("parent_traces", [False, True])
def test_it_fits_in_128_mb_and_loses_no_step(in_128_mb, parent_traces):
    assert serve(in_128_mb, REQUESTS=150, PARENT_TRACES=parent_traces) < 100
    summary = only_session().summary()
    assert (summary.steps.by_name["request"].count, summary.spans.count) == (150, 150)
    assert (summary.completeness.dropped, ring_files()) == (0, [])


def test_the_ledgers_of_ended_children_keep_to_the_size_cap_and_their_steps_are_counted():
    serve(REQUESTS=400, ACO_MAX_SIZE="1MB", ACO_SAMPLE_HZ=0, PARENT_TRACES=True)
    spool = sessions()[0] / "spool"
    # 1 MB holds 122 children of 8 KB. As many again may have come since the last eviction.
    assert len(list(spool.glob("*.ledger"))) < 250
    # As if whoever evicted this one had been killed just before it unlinked the file.
    evicted = json.loads((spool / "evicted").read_text())["latest"][0]
    shutil.copy(spool / "p0.ledger", spool / f"p{evicted}.ledger")
    session = only_session()
    step_ids = session.table("steps")["step_id"].to_pylist()
    assert len(set(step_ids)) == len(step_ids) > 50
    assert lost(session)["steps"] == {"size_cap_or_damage": 401 - len(step_ids)}
    assert all(
        process["pid"]
        for process in json.loads((spool / "../session.json").read_text())["processes"]
    )


def test_an_evicted_ledger_s_reasons_for_its_losses_are_kept():
    run_program(
        """
        import json, pathlib
        error = '"error": ' + json.dumps('no "room"')
        with aco.trace():
            pass
        for number in range(200):
            if not os.fork():
                with aco.trace():
                    pass
                sys.exit()
            os.wait()
            if number == 0:
                [ledger] = pathlib.Path("sessions").glob("*/*/spool/p1.ledger")
                text = ledger.read_text().replace('"names_full": false', '"names_full": true')
                ledger.write_text(text.replace('"error": null', error))
        """,
        ACO_MAX_SIZE="1MB",
        ACO_SAMPLE_HZ=0,
    )
    assert not (sessions()[0] / "spool/p1.ledger").exists()
    evicted = json.loads((sessions()[0] / "spool/evicted").read_text())
    assert (evicted["names_full"], evicted["error"]) == (True, 'no "room"')


def test_children_that_each_use_much_of_their_rings_leave_no_more():
    serve(REQUESTS=16, SPANS=100_000, ACO_SAMPLE_HZ=0)
    assert only_session().table("spans").num_rows == 1_600_000


def test_the_daemon_gets_the_steps_of_children_that_end_before_its_welcome():
    with running_daemon(gpu_hz=0) as daemon:
        daemon.process.send_signal(signal.SIGSTOP)
        serve(REQUESTS=20, ACO_SOCKET=daemon.socket, ACO_SERVICE="forking")
        daemon.process.send_signal(signal.SIGCONT)
        daemon.wait_for_steps("forking", 20)
        assert daemon.status().incidents == []
        daemon.stop()
        assert (requests_in(daemon.sessions("rolling")), requests_in(sessions())) == (20, 0)


@pytest.mark.parametrize("stopped", [False, True])
def test_with_a_daemon_each_step_is_stored_once(in_128_mb, stopped):
    with running_daemon(gpu_hz=0) as daemon:
        daemon.process.send_signal(signal.SIGSTOP if stopped else signal.SIGCONT)
        assert serve(in_128_mb, REQUESTS=150, ACO_SOCKET=daemon.socket, ACO_SERVICE="s") < 100
        daemon.process.send_signal(signal.SIGCONT)
        daemon.status()
        daemon.stop()
        assert requests_in([*daemon.sessions("rolling"), *sessions()]) == 150


def test_the_session_gets_its_environment_though_no_child_lives_long_enough():
    run(
        write_program("""
        import glob
        deadline = time.monotonic() + 60
        while not glob.glob("sessions/*/*/env.json") and time.monotonic() < deadline:
            if os.fork() == 0:
                with aco.trace():
                    pass
                os._exit(0)
            os.wait()
            time.sleep(0.02)
        """)
    )
    assert (sessions()[0] / "env.json").exists()
