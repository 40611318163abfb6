"""GPM counters, and Xid and ECC errors, from the stand-in for NVML to all that shows them."""

import json
import re
import signal
from itertools import pairwise
from pathlib import Path

import pytest
from support.programs import ACO, ROOT, only_session, rows, run, run_program, sessions, wait_for
from support.running_daemon import running_daemon
from support.standins.nvml import XID, build, send_events
from support.standins.sampling import use_host
from support.standins.sysfs import Host, metrics_table, write_files

import aco
from aco.dashboard.app import create_app
from aco.dashboard.catalog import Catalog

MIB = 1 << 20
# What the stand-in's GPU 0 gives, in the columns' units.
ACTIVITY = {
    "sm_active_pct": 81.5,
    "sm_occupancy_pct": 33,
    "tensor_active_pct": 47,
    "dram_active_pct": 62,
    "nvlink_rx_bytes_per_s": 2048 * MIB,
    "nvlink_tx_bytes_per_s": 1024 * MIB,
    "pcie_rx_bytes_per_s": 12 * MIB,
    "pcie_tx_bytes_per_s": 0,
}
HELPERS = """
import ctypes
from support.standins.nvml import *
nvml = ctypes.CDLL(os.environ.get("LIBRARY", "libnvidia-ml.so.1"))
def until(condition):
    deadline = time.monotonic() + 60
    while not condition(aco.open(aco.flush())):
        assert time.monotonic() < deadline
        time.sleep(0.05)
def until_rows(table, count=1):
    until(lambda session: session.table(table).num_rows >= count)
def until_state(name, *states):
    def is_so(session):
        found = json.loads((session.path / "session.json").read_text())["collectors"].get(name)
        return found and found["state"] in states
    until(is_so)
import json
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture(autouse=True)
def host(monkeypatch, library):
    write_files(Path("host"), {"dev/nvidiactl": ""})
    use_host(monkeypatch, Path("host").absolute())
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))


def errors_of(session):
    return [(own.device, own.kind, own.xid, own.count) for own in session.summary().gpu_errors]


@pytest.mark.full
def test_counters_and_errors_reach_the_summary_the_terminal_the_report_and_the_timeline():
    program = """
send_events(".", (0, XID, 74))
with aco.record():
    until_rows("gpu_activity", 9)
    send_events(".", *[(2, SINGLE_BIT, 0)] * 300, (1, XID, 31), (1, POWER_STATE, 0))
    until(lambda session: sum(session.table("gpu_errors")["count"].to_pylist()) == 301)
    # These come as the program ends.
    send_events(".", (1, XID, 31), (0, DOUBLE_BIT, 0))
assert nvml.standin_gpm_buffers() == 0
"""
    assert run_program(HELPERS + program).stderr == ""
    session = only_session()
    first = [row for row in rows(session, "gpu_activity") if row["device"] == 0]
    assert {name: first[0][name] for name in ACTIVITY} == ACTIVITY
    assert all(one["end_ns"] == other["start_ns"] for one, other in pairwise(first))

    summary = session.summary()
    assert {name: getattr(summary.gpus[0].activity, name) for name in ACTIVITY} == pytest.approx(
        ACTIVITY
    )
    second = summary.gpus[1].activity
    assert second.sm_active_pct == pytest.approx(61.5)
    assert (second.tensor_active_pct, second.nvlink_rx_bytes_per_s) == (None, None)
    assert "gpus.activity.tensor_active_pct" in summary.completeness.missing
    assert errors_of(session) == [
        (0, "ecc_uncorrected", None, 1),
        (1, "xid", 31, 2),
        (2, "ecc_corrected", None, 300),
    ]
    assert [own.severity for own in summary.gpu_errors] == ["serious", "application", "corrected"]

    shown = run([*ACO, "show", session.path], COLUMNS=120).stdout
    assert "GPU 1 (0000:c2:00.0): Xid 31: page fault in GPU memory, 2 times" in shown
    assert re.search(r"0 Stand-in H100 +8[12]% +33% +47% +62% +3.22 GB/s +12.6 MB/s", shown)
    run([*ACO, "report", session.path])
    page = (session.path / "report/report.html").read_text()
    for text in ("driver reported errors", "corrected by ECC", "Tensor cores active", "3.22 GB/s"):
        assert text in page
    run([*ACO, "export", session.path, "--format", "chrome", "-o", "trace.json"])
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    marks = [event["args"] for event in events if event.get("name") == "GPU error"]
    assert sum(mark["count"] for mark in marks if mark.get("xid") == 31) == 2
    drawn = [event for event in events if event.get("name") == "sm_active_pct"]
    assert {value for event in drawn for value in event["args"].values()} == {81.5, 61.5, 41.5}


@pytest.mark.parametrize(
    ("standin", "measured", "reason"),
    [
        ("mixed", [0, 1], "no GPM counters for the Stand-in L4"),
        ("vgpu", [], "GPU 0 (0000:c1:00.0) did not give its GPM counters (Unknown Error)"),
        ("old", [], "driver is too old"),
    ],
)
def test_activity_is_null_with_the_reason_where_a_gpu_lacks_it(standin, measured, reason):
    program = f"""
began = time.monotonic()
with aco.record():
    until_rows("gpu_events", 90)
    until_rows("gpu_activity", {len(measured)})
if {standin == "vgpu"}:
    assert nvml.standin_gpm_calls() <= 3 * (1 + time.monotonic() - began)
"""
    older = {"LIBRARY": build(Path.cwd(), "-DOLD_DRIVER")} if standin == "old" else {}
    assert run_program(HELPERS + program, NVML_STANDIN=standin, **older).stderr == ""
    summary = only_session().summary()
    assert [gpu.device for gpu in summary.gpus if gpu.activity] == measured
    assert reason in summary.completeness.missing["gpus.activity"]
    assert summary.gpu_errors == []


def test_on_amd_both_are_null_with_a_reason():
    Host("amd").add_gpu(metrics_table(9))
    program = 'with aco.record():\n    until_rows("gpu_events")'
    run_program(HELPERS + program, ACO_HOST_ROOT=Path("amd").absolute())
    summary = only_session().summary()
    assert (summary.gpus[0].activity, summary.gpu_errors) == (None, None)
    assert all(
        "NVIDIA" in summary.completeness.missing[key] for key in ("gpus.activity", "gpu_errors")
    )


def test_counters_come_back_after_a_passing_fault_and_no_interval_spans_it():
    program = """
with aco.record():
    until_rows("gpu_activity")
    open("denied", "w").close()
    until_state("gpu_activity", "degraded")
    print(denied_ns := time.clock_gettime_ns(time.CLOCK_BOOTTIME))
    os.remove("denied")
    until(lambda session: max(session.table("gpu_activity")["end_ns"].to_pylist()) > denied_ns)
"""
    denied_ns = int(run_program(HELPERS + program, CUDA_VISIBLE_DEVICES=0).stdout)
    session = only_session()
    intervals = rows(session, "gpu_activity")
    assert not any(row["start_ns"] < denied_ns < row["end_ns"] for row in intervals)
    collector = session.summary().completeness.collectors["gpu_activity"]
    assert "Insufficient Permissions" in collector.reason


def test_xids_are_seen_without_ecc_and_no_errors_differs_from_not_watched():
    program = """
with aco.record():
    until_state("gpu_errors", "on", "off")
    send_events(".", (0, XID, 119))
"""
    run_program(HELPERS + program, NVML_STANDIN="no-ecc", ACO_OUT="no-ecc")
    assert errors_of(only_session("no-ecc")) == [(0, "xid", 119, 1)]
    run_program(HELPERS + program, NVML_STANDIN="no-events")
    summary = only_session().summary()
    assert summary.gpu_errors is None
    assert "no error events" in summary.completeness.missing["gpu_errors"]


def test_a_gpu_that_falls_off_the_bus_is_reported_once_with_its_xid():
    program = """
with aco.record():
    until_state("gpu_errors", "on")
    open("lost", "w").close()
    until_rows("gpu_errors")
    send_events(".", (0, XID, 79))
    until_rows("gpu_errors", 2)
    # Long enough for the sampler to try the GPU again.
    time.sleep(0.7)
"""
    run_program(HELPERS + program)
    assert sorted(errors_of(only_session())) == [(0, "lost", None, 1), (0, "xid", 79, 1)]


def test_a_step_s_own_summary_has_the_errors_that_came_while_it_ran():
    program = """
with aco.record():
    until_state("gpu_errors", "on")
    send_events(".", (0, XID, 13))
    until_rows("gpu_errors")
    with aco.trace() as step:
        send_events(".", (0, XID, 31))
        until_rows("gpu_errors", 2)
    print([error.xid for error in step.summary().gpu_errors])
"""
    assert run_program(HELPERS + program, CUDA_VISIBLE_DEVICES=0).stdout == "[31]\n"


def test_later_sessions_share_the_event_sets_but_not_the_errors_and_a_child_has_its_own():
    program = """
def record(xid):
    with aco.record():
        until_state("gpu_errors", "on")
        send_events(".", (0, XID, xid))
    send_events(".", (0, XID, 999))
record(13), record(31)
assert nvml.standin_event_sets() == 1
if (child := os.fork()) == 0:
    record(43)
    os._exit(nvml.standin_event_sets())
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
"""
    run_program(HELPERS + program, CUDA_VISIBLE_DEVICES=0)
    found = sorted(errors_of(aco.open(path)) for path in sessions())
    assert found == [[(0, "xid", xid, 1)] for xid in (13, 31, 43)]


@pytest.mark.full
def test_the_daemon_has_them_in_metrics_in_top_in_an_incident_and_once_in_rolling_sessions():
    here = str(Path.cwd())
    variables = {"ACO_HOST_ROOT": f"{here}/host", "NVML_STANDIN_FILES": here}
    with running_daemon((), variables, rotate="1s", triggers=["death"]) as daemon:

        def series(selector):
            found = re.search(rf"(?m)^aco_{re.escape(selector)} (.+)", daemon.get("/metrics")[1])
            return found and float(found[1])

        client = daemon.client("embedder")
        client.do("steps(3)")
        daemon.wait_for_steps("embedder", 3)
        assert wait_for(
            lambda: series('gpu_active_ratio{device="0",part="tensor"}')
        ) == pytest.approx(0.47)
        assert (
            series('gpu_link_bytes_per_second{device="0",direction="rx",link="nvlink"}')
            == 2048 * MIB
        )
        assert series('gpu_active_ratio{device="1",part="tensor"}') is None
        assert series('collector_state{collector="gpu_errors",state="on"}') == 1
        serious, application = (
            f'gpu_errors_total{{class="{name}",device="1",kind="xid"}}'
            for name in ("serious", "application")
        )
        assert (series(serious), series(application)) == (0, 0)

        for count in (1, 2):
            send_events(here, (1, XID, 48))
            wait_for(lambda count=count: series(serious) == count)
        send_events(here, (1, XID, 31))
        wait_for(lambda: series(application) == 1)
        assert series('gpu_last_xid{device="1"}') == 31
        client.process.send_signal(signal.SIGKILL)
        notice = daemon.wait_for_incident("embedder", "death")
        assert "GPU 1 (0000:c2:00.0): Xid 48: double-bit ECC error, 2 times" in notice.explanation
        assert "Xid 31: page fault" in run([*ACO, "top", "--socket", daemon.socket]).stdout
        live = create_app(Catalog(None), daemon.socket).test_client().get("/live")
        assert "Xid 48: double-bit ECC error" in live.text
        daemon.stop()

        incident = aco.open(notice.path)
        assert errors_of(incident) == [(1, "xid", 48, 2), (1, "xid", 31, 1)]
        assert incident.summary().gpus[0].activity.dram_active_pct == pytest.approx(62)
        rolling = [aco.open(path) for path in daemon.sessions("rolling")]
        own = [session for session in rolling if session.summary().title != "GPU telemetry"]
        assert len(own) > 1
        xids = [row["xid"] for session in own for row in rows(session, "gpu_errors")]
        assert sorted(xids) == [31, 48, 48]
        intervals = [row for session in own for row in rows(session, "gpu_activity")]
        first = sorted((row["start_ns"], row["end_ns"]) for row in intervals if row["device"] == 0)
        assert len(first) > 2
        assert all(one[1] == other[0] for one, other in pairwise(first))
