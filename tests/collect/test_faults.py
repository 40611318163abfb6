"""The host program survives everything, and every record is kept or counted."""

import json
import os
import shutil
import signal
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from support.programs import (
    ACO,
    aco_json,
    only_session,
    ring_files,
    rows,
    run,
    run_program,
    sessions,
    wait_for,
    with_tmpfs,
    write_program,
)

import aco
from aco.spool.assemble import assemble, peek
from aco.store.metadata import update_metadata

HELPERS = """
    def resident_mib():
        return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20

    def emit(steps, spans, pause=0):
        for _ in range(steps):
            with aco.trace():
                for _ in range(spans):
                    with aco.span("x"):
                        pass
            if pause:
                time.sleep(pause)
"""


def run_with_helpers(source, status=0, **variables):
    return run_program(HELPERS + "    " + source, status, **variables)


def accounted_for(session):
    summary = session.summary()
    return session.table("steps").num_rows + summary.spans.count + summary.completeness.dropped


def kill_after(steps):
    source = f"emit({steps}, 2); step = aco.begin('cut'); os.kill(os.getpid(), signal.SIGKILL)"
    run_with_helpers(source, -signal.SIGKILL)


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
        ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        ("os._exit(7)", 7),
        ("os.execvp('true', ['true'])", 0),
    ],
)
def test_every_finished_step_survives_a_sudden_end(ending, status):
    run_with_helpers(f"emit(5000, 2); step = aco.begin('cut'); {ending}", status)
    [path] = sessions()
    summary = aco_json("show", path)
    assert (summary["steps"]["count"], summary["spans"]["count"]) == (5000, 10000)
    assert (summary["completeness"]["status"], summary["completeness"]["dropped"]) == (
        "interrupted",
        0,
    )
    assert [step["name"] for step in rows(aco.open(path), "open_steps")] == ["cut"]
    assert ring_files() == []


@pytest.mark.parametrize("read", [peek, lambda folder: assemble(folder)[0]])
def test_a_session_that_is_read_while_its_process_dies_has_every_step(read):
    # The kernel takes a while to free that memory, and only then lets go of the rings.
    command = write_program("""
        weights = b"w" * (64 << 20)
        for _ in range(50):
            with aco.trace():
                pass
        print(flush=True)
        time.sleep(300)
    """)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        [folder] = sessions()
        program.kill()
        found = read(folder)
    assert (found.metadata.status, found.table("steps").num_rows) == ("interrupted", 50)


@pytest.mark.parametrize(
    ("last", "status"), [("pass", "complete"), ("step = aco.begin()", "interrupted")]
)
def test_a_killed_worker_is_worth_a_note_only_if_a_step_was_open(last, status):
    source = f"""emit(1, 0)
    if os.fork() == 0:
        emit(3, 0); {last}; os.kill(os.getpid(), signal.SIGKILL)
    os.wait()"""
    run_with_helpers(source)
    session = only_session()
    found = session.summary().completeness
    assert (found.status, session.table("steps").num_rows) == (status, 4)
    assert any("ended abruptly" in own for own in found.warnings) == (status == "interrupted")


def test_a_first_process_that_is_killed_interrupts_nothing_if_the_command_ends_well():
    run_with_helpers("emit(3, 0); os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL)
    [folder] = sessions()
    assert peek(folder).metadata.status == "interrupted"
    update_metadata(folder, exit_status=0)
    metadata = peek(folder).metadata
    assert (metadata.status, metadata.warnings) == ("complete", [])


@pytest.mark.parametrize("busy_s", [0, 0.01, 0.05, 0.2])
def test_a_kill_under_load_keeps_every_step_that_was_acknowledged(busy_s):
    Path("finished").write_bytes(bytes(8))
    command = write_program("""
        import itertools, mmap
        finished = memoryview(mmap.mmap(os.open("finished", os.O_RDWR), 8)).cast("q")
        for count in itertools.count(1):
            with aco.trace(items=count):
                sum(range(300))
            finished[0] = count
    """)
    with subprocess.Popen(command) as program:
        wait_for(lambda: any(Path("finished").read_bytes()))
        with pytest.raises(subprocess.TimeoutExpired):
            program.wait(busy_s)
        program.kill()
    [acknowledged] = struct.unpack("q", Path("finished").read_bytes())
    stored = sorted(only_session().table("steps")["items"].to_pylist())
    assert stored in (list(range(1, acknowledged + 1)), list(range(1, acknowledged + 2)))


def test_the_next_recorder_recovers_and_removes_a_dead_process_s_rings():
    kill_after(100)
    [dead], [rings] = sessions(), ring_files()
    run_program("with aco.trace(): pass", ACO_OUT="later")
    assert not rings.exists()
    assert aco.open(dead).summary().steps.count == 100


def test_rings_go_though_their_recovery_was_killed_just_before_removing_them():
    kill_after(100)
    [dead], [rings] = sessions(), ring_files()
    kept = rings.with_name("kept")
    kept.hardlink_to(rings)
    run_program("with aco.trace(): pass", ACO_OUT="later")
    assert not rings.exists()
    kept.rename(rings)
    assert (aco.open(dead).summary().steps.count, ring_files()) == (100, [])


def test_a_copy_of_a_killed_session_is_whole_and_leaves_the_original_whole():
    kill_after(100)
    [original] = sessions()
    shutil.copytree(original, "copy")
    assert aco.open("copy").summary().steps.count == 100
    assert aco.open(original).summary().steps.count == 100


def test_rings_whose_session_has_moved_shrink_and_wait_for_it():
    kill_after(100)
    shutil.move(sessions()[0], "moved")
    run_program("with aco.trace(): pass")
    [rings] = ring_files()
    assert rings.stat().st_blocks * 512 < 1 << 20
    assert (aco.open("moved").summary().steps.count, ring_files()) == (100, [])


def test_a_session_whose_rings_are_gone_says_so():
    kill_after(100)
    ring_files()[0].unlink()
    completeness = only_session().summary().completeness
    assert completeness.status == "interrupted"
    assert "may be missing" in completeness.warnings[0]


def test_a_read_only_session_is_assembled_in_memory():
    kill_after(100)
    [path] = sessions()
    script = 'mount --bind sessions sessions && mount -o remount,bind,ro sessions && exec "$@"'
    command = with_tmpfs("unused", "4k", ["sh", "-c", script, "sh", *ACO, "show", "--json", path])
    assert json.loads(run(command).stdout)["steps"]["count"] == 100
    assert not list(path.rglob("*.parquet"))
    assert aco.open(path).summary().steps.count == 100


def test_the_program_s_signal_handlers_and_mask_are_left_alone():
    result = run_program("""
        def signals():
            lines = open("/proc/self/status").read().splitlines()
            # glibc takes the two signals below SIGRTMIN when a first thread starts.
            kinds = ("SigBlk", "SigIgn", "SigCgt")
            masks = [line.split()[1] for line in lines if line.startswith(kinds)]
            return [int(mask, 16) & ~(3 << 31) for mask in masks]
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        before = signals()
        with aco.trace():
            print(signals() == before)
        # Blocked only now: if a thread of aco's could take it, it would kill the process.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(0.1)
        print(signal.sigwait([signal.SIGUSR1]).name)
    """)
    assert result.stdout == "True\nSIGUSR1\n"


def test_ten_thousand_blocks_leak_nothing_with_gc_off():
    result = run_with_helpers("""
    import gc
    gc.disable()
    aco.start()
    emit(1, 1)
    time.sleep(0.3)
    count = lambda name: len(os.listdir(f"/proc/self/{name}"))
    before = resident_mib(), count("fd"), count("task")
    emit(10_000, 1)
    aco.flush()
    print(resident_mib() - before[0] < 5, count("fd") - before[1], count("task") - before[2])
    """)
    assert result.stdout == "True 0 0\n"


def test_a_tiny_ring_counts_exactly_what_it_lost():
    result = run_with_helpers("emit(100, 20_000)", ACO_RING_SIZE="192KiB")
    [warning] = result.stderr.splitlines()
    assert "ACO_RING_SIZE" in warning
    session = only_session()
    completeness = session.summary().completeness
    assert completeness.dropped == completeness.dropped_by_table["spans"]["rings_full"] > 0
    assert completeness.collectors["steps"].state == "degraded"
    assert (accounted_for(session), session.summary().steps.count) == (100 + 2_000_000, 100)


def test_the_size_cap_drops_the_oldest_and_counts_it():
    result = run_with_helpers("emit(200, 5000, pause=0.003)", ACO_MAX_SIZE="1MiB")
    [path] = sessions()
    assert sum(file.stat().st_size for file in path.glob("spool/*.segment")) < 1.3 * 2**20
    session = aco.open(path)
    assert session.summary().completeness.dropped_by_table["spans"]["size_cap_or_damage"] > 0
    assert accounted_for(session) == 200 + 1_000_000
    assert max(session.table("spans")["span_id"].to_pylist()) == 200 + 1_000_000
    assert len(result.stderr.splitlines()) <= 1


def test_a_damaged_frame_costs_only_its_own_records_and_they_are_counted():
    run_with_helpers("\n    for _ in range(5): emit(10, 9); aco.flush()", ACO_SAMPLE_HZ=0, ACO_GC=0)
    [segment] = sessions()[0].glob("spool/*.segment")
    content, frames, start = bytearray(segment.read_bytes()), [], 0
    while start < len(content):
        magic, checksum, version, size = struct.unpack_from("<4sIII", content, start)
        end = start + 24 + size
        assert (magic, version, checksum) == (b"ACOF", 1, zlib.crc32(content[start + 8 : end]))
        frames.append(start)
        start = end
    content[frames[-3] + 40] ^= 1
    segment.write_bytes(content[:-5])
    session = only_session()
    assert (accounted_for(session), session.summary().completeness.dropped) == (500, 200)


@pytest.fixture
def stalling_disk():
    source = Path(__file__).with_name("stall_writes.c")
    run(["cc", "-shared", "-fPIC", source, "-o", "stall.so"])
    return {"LD_PRELOAD": Path("stall.so").absolute()}


def test_a_stalled_writer_holds_up_neither_the_block_nor_its_end(stalling_disk):
    # The stall is lifted only after the block has been left, so a wait would never end.
    result = run_with_helpers(
        """
    with aco.record() as recording:
        open("stall", "w").close()
        emit(1000, 1000)
    os.remove("stall")
    print(recording.session.summary().completeness.status)
    """,
        **stalling_disk,
    )
    assert result.stdout == "complete\n"
    assert accounted_for(only_session()) == 1000 + 1_000_000
    assert only_session().summary().steps.count == 1000


def test_a_stalled_writer_does_not_hold_up_the_exit(stalling_disk):
    run_with_helpers("open('stall', 'w').close(); emit(1000, 1); sys.exit(5)", 5, **stalling_disk)
    assert only_session().summary().steps.count == 1000


def test_a_full_disk_costs_one_warning_and_recording_resumes_with_room():
    command = write_program(
        HELPERS
        + """
    import shutil
    emit(10, 9); aco.flush()
    with open("disk/filler", "wb", buffering=0) as filler:
        filler.write(bytes(1 << 20))
    emit(100, 999, pause=0.001); aco.flush()
    os.remove("disk/filler")
    with aco.trace("resumed"):
        pass
    shutil.copytree(aco.flush(), "saved")
    """
    )
    result = run(with_tmpfs("disk", "256k", command), ACO_OUT="disk")
    [warning] = result.stderr.splitlines()
    assert "No space left on device" in warning
    session = aco.open("saved")
    assert session.summary().completeness.dropped_by_table["spans"]["write_failed"] > 0
    assert accounted_for(session) == 100 + 100_000 + 1
    assert "resumed" in session.summary().steps.by_name


@pytest.mark.parametrize("block", ["aco.trace()", "aco.record('disk'), aco.trace('t')"])
def test_a_disk_that_is_full_from_the_start_costs_one_warning(block):
    command = write_program(f"""
        open("disk/filler", "wb", buffering=0).write(bytes(1 << 20))
        with {block}, aco.span("s"):
            print("served")
    """)
    result = run(with_tmpfs("disk", "16k", command), ACO_OUT="disk")
    [warning] = result.stderr.splitlines()
    assert (result.stdout, "No space left" in warning) == ("served\n", True)


def test_an_unwritable_folder_costs_one_warning():
    result = run_with_helpers("emit(100, 5); print(aco.flush())", ACO_OUT="/proc/nowhere")
    [warning] = result.stderr.splitlines()
    assert (result.stdout, "/proc/nowhere" in warning) == ("None\n", True)


@pytest.mark.parametrize(("size", "warnings"), [("16m", 0), ("64k", 1)])
def test_small_shared_memory_never_becomes_a_bus_error(size, warnings):
    command = write_program(
        HELPERS
        + """
    aco.start()
    open("shm/filler", "wb", buffering=0).write(bytes(20 << 20))
    for index in range(20_000):
        with aco.span(f"{index:>100}"):
            pass
    """
    )
    result = run(with_tmpfs("shm", size, command), ACO_RING_DIR="shm")
    assert result.stderr.count("ACO_RING_DIR") == warnings
    assert accounted_for(only_session()) == 20_000


def test_ten_thousand_short_lived_threads_reuse_the_rings():
    result = run_with_helpers("""
    import threading
    aco.start()
    emit(1, 1)
    before = resident_mib()
    for _ in range(10_000):
        thread = threading.Thread(target=emit, args=(1, 1))
        thread.start()
        thread.join()
    print(resident_mib() - before < 5)
    """)
    assert (result.stdout, len(result.stderr.splitlines()) <= 1) == ("True\n", True)
    assert accounted_for(only_session()) == 20_002


def test_a_million_distinct_names_stay_within_the_stated_bound():
    result = run_with_helpers(
        """
    aco.start()
    with aco.trace("request"):
        before = resident_mib()
        for index in range(1_000_000):
            with aco.span(f"request {index}"):
                pass
    print(resident_mib() - before < 8)
    """,
        ACO_RING_SIZE="64MiB",
    )
    [warning] = result.stderr.splitlines()
    assert (result.stdout, "too many distinct names" in warning) == ("True\n", True)
    summary = only_session().summary()
    assert summary.spans.count == 1_000_000
    overflow = summary.spans.top[0]
    assert (overflow.name, overflow.calls) == ("(too many names)", 1_000_000 - 32_767)
    assert "(too many names)" not in summary.completeness.collectors


def test_a_program_that_closes_every_descriptor_keeps_its_new_files_and_its_session():
    run_with_helpers("""
    emit(10, 1)
    time.sleep(0.15)
    os.closerange(3, 1024)
    files = [open(f"file{index}", "w") for index in range(40)]
    emit(10, 1, pause=0.05)
    aco.flush()
    for file in files:
        file.write("mine")
        file.close()
    """)
    assert {path.read_text() for path in Path().glob("file*")} == {"mine"}
    session = only_session()
    assert session.summary().steps.count == 20
    assert rows(session, "system_events")[-1]["start_ns"] > rows(session, "steps")[10]["start_ns"]


def test_a_limit_on_file_size_is_respected():
    result = run_with_helpers("""
    import resource
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    emit(100, 999, pause=0.001)
    """)
    assert "cannot reserve rings" in result.stderr
    assert accounted_for(only_session()) == 100_000
    assert os.listdir(os.environ["ACO_RING_DIR"]) == []
