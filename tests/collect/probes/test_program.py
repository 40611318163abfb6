"""aco-probes, the process that runs a program's probes, is no trouble to that program."""

import subprocess

import pytest
from support.probing import HELPERS, need_probes, os_collector, probe_programs, total
from support.programs import only_session, rows, run, wait_for, write_program

pytestmark = pytest.mark.usefixtures("probes")


@pytest.fixture
def probes():
    need_probes()


def test_it_is_no_child_of_the_program_and_holds_none_of_its_pipes():
    source = """
    reader, writer = os.pipe2(0)
    with aco.record():
        os.close(writer)
        assert os.read(reader, 1) == b""
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            print("no child")
    """
    assert run(write_program(HELPERS + source)).stdout == "no child\n"
    assert os_collector(only_session()).state == "on"


def test_if_it_is_killed_the_program_goes_on_with_proc():
    source = """
    with aco.record():
        print(flush=True)
        input()
        time.sleep(0.4)
        touch(1000)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(write_program(HELPERS + source), **pipes) as process:
        process.stdout.readline()
        [program] = probe_programs(process.pid)
        program.kill()
        wait_for(lambda: not probe_programs(process.pid))
        process.stdin.write(b"\n")
    session = only_session()
    assert (process.returncode, os_collector(session).state) == (0, "degraded")
    assert "aco-probes has ended" in os_collector(session).reason
    assert total(session, "minor_faults", source="proc") >= 1000


def test_a_container_s_first_process_does_not_record_it():
    source = """
    with aco.record():
        time.sleep(0.15)
    """
    run(["unshare", "--pid", "--fork", "--mount-proc", *write_program(HELPERS + source)])
    found = {(row["source"], row["pid"]) for row in rows(only_session(), "thread_events")}
    assert found == {("bpf", 1)}


def test_it_gets_capabilities_that_exec_would_take_away():
    # As if they had come from the interpreter's file. CAP_DAC_OVERRIDE keeps the files readable.
    source = """
    import ctypes
    libc = ctypes.CDLL(None)
    libc.prctl(8, 1, 0, 0, 0)  # PR_SET_KEEPCAPS
    os.setresuid(65534, 65534, 65534)
    low, high = 1 << 1, 1 << 38 - 32 | 1 << 39 - 32
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    sets = (ctypes.c_uint32 * 6)(low, low, 0, high, high, 0)
    assert libc.capset(header, sets) == 0
    from aco._native import load_probes
    print(*load_probes(False, False, 60 * 10**9))
    """
    assert run(write_program(HELPERS + source)).stdout == "ready \n"
