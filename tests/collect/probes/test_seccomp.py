"""Under a seccomp filter the program lives, and has the probes where they are known to be safe."""

from pathlib import Path

import pytest
from support.probing import HELPERS, matching, need_probes, os_collector
from support.programs import only_session, run, with_tmpfs, write_program

# It goes on until the probes have loaded or failed, and fails if it sees a child of aco's.
TRACE = """
    signal.signal(signal.SIGCHLD, lambda *_: os._exit(9))
    with aco.trace():
        time.sleep(0.15)
    from aco._native import load_probes
    if json.loads((aco.flush() / "session.json").read_text())["with_probes"]:
        load_probes(False, False, 60 * 10**9)
        time.sleep(0.25)
"""
RECORD = """
    with aco.record(), aco.trace():
        time.sleep(0.01)
"""
# As in a container, the program's parent has the filter too.
UNDER_A_SHELL = ["sh", "-c", '"$@"; exit $?', "sh"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    library = tmp_path_factory.mktemp("seccomp") / "seccomp.so"
    run(["cc", "-shared", "-fPIC", Path(__file__).with_name("seccomp.c"), "-o", library])
    return library


@pytest.fixture
def filtered(library):
    need_probes()

    def run_it(source, prefix=(), at_start=True, **variables):
        variables |= {"FILTER_AT_START": 1} if at_start else {}
        command = [*prefix, *write_program(HELPERS + source)]
        result = run(command, LD_PRELOAD=library, **variables)
        session = only_session()
        assert session.table("steps").num_rows == 1
        return os_collector(session), result.stderr

    return run_it


@pytest.mark.parametrize("source", [TRACE, RECORD], ids=["trace", "record"])
def test_under_a_filter_of_its_own_it_makes_no_unusual_call_and_starts_no_process(filtered, source):
    calls = "bpf perf_event_open close_range capget execve wait4"
    collector, printed = filtered(source, KILL_FOR=calls)
    assert ("seccomp filter" in collector.reason, printed) == (True, "")


@pytest.mark.parametrize("call", ["bpf", "perf_event_open", "close_range"])
def test_a_filter_that_it_inherited_is_tried_in_another_process(filtered, call):
    collector, printed = filtered(TRACE, UNDER_A_SHELL, KILL_FOR=call)
    assert ("seccomp filter kills" in collector.reason, printed) == (True, "")
    assert not list(Path().glob("core*"))


def test_asking_for_the_probes_does_not_kill_the_program(filtered):
    _, printed = filtered(RECORD, KILL_FOR="bpf", ACO_PROBES="true")
    assert "seccomp filter kills" in printed


@pytest.mark.parametrize(("prefix", "probes"), [(UNDER_A_SHELL, "auto"), ([], "true")])
def test_a_filter_that_allows_the_probes_as_docker_s_does_gets_them(filtered, prefix, probes):
    collector, _ = filtered(RECORD, prefix, REFUSE="ptrace", ACO_PROBES=probes)
    assert collector.state == "on"


@pytest.mark.parametrize("after_s", [0, 0.01, 0.05, 0.5])
def test_a_filter_that_the_program_adds_at_any_moment_does_not_kill_it(filtered, after_s):
    source = f"""
    import ctypes
    with aco.trace():
        time.sleep({after_s})
        ctypes.CDLL(None).install_filter()
        time.sleep(0.4)
    """
    # The filter comes while the probes load, or while they are read without a pause.
    variables = {"at_start": False, "KILL_FOR": "bpf perf_event_open", "ACO_SAMPLE_HZ": 1000}
    assert filtered(source, **variables)[1] == ""


def test_probes_that_are_running_outlast_a_filter(filtered):
    source = """
    import ctypes
    with aco.record(), aco.trace():
        ctypes.CDLL(None).install_filter()
        touch(1000)
    """
    assert filtered(source, at_start=False, KILL_FOR="bpf")[0].state == "on"
    assert len(matching(only_session(), "os_events", name="minor_fault")) >= 1000


def test_rings_grow_without_madvise_and_a_full_tmpfs_raises_no_bus_error(library):
    command = write_program("""
        with aco.trace():
            for index in range(20_000):
                if index == 2000:
                    open("shm/filler", "wb", buffering=0).write(bytes(20 << 20))
                with aco.span(f"{index:>100}"):
                    pass
    """)
    variables = {"LD_PRELOAD": library, "FILTER_AT_START": 1, "REFUSE": "madvise"}
    run(with_tmpfs("shm", "16m", command), ACO_RING_DIR="shm", **variables)
    summary = only_session().summary()
    assert summary.spans.count >= 2000
    assert summary.spans.count + summary.steps.count + summary.completeness.dropped == 20_001
