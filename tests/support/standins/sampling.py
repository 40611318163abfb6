"""Recording a mock host's telemetry, without depending on how fast this machine is."""

import pyarrow.compute as pc
from support.programs import wait_for

import aco

VARIABLES = [f"{runtime}_VISIBLE_DEVICES" for runtime in ("ROCR", "HIP", "CUDA")]
# For the top of a program. `until` waits for a condition on the rows recorded so far.
PROGRAM = """
def until(condition):
    deadline = time.monotonic() + 240
    while not condition(aco.open(aco.flush()).table("gpu_events").to_pylist()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
"""


def use_host(monkeypatch, root):
    for name in (*VARIABLES, "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ACO_HOST_ROOT", str(root))
    monkeypatch.setenv("ACO_KERNELS", "0")


def wait_for_rows(recording, count=1, where=None):
    def enough():
        rows = recording.session.table("gpu_events")
        return (rows if where is None else rows.filter(where)).num_rows >= count

    wait_for(enough)


def record(rows=2):
    with aco.record() as recording:
        wait_for_rows(recording, rows)
    return recording.session


def latest(session, device=0):
    rows = session.table("gpu_events").filter(pc.field("device") == device)
    return rows.sort_by("start_ns").to_pylist()[-1]


def addresses(session):
    """In the order of their numbers."""
    devices = session.table("devices").sort_by("device").to_pylist()
    assert [row["device"] for row in devices] == list(range(len(devices)))
    return [row["pci_address"] for row in devices]


def state(session):
    return session.summary().completeness.collectors["telemetry"]


def gaps(session):
    return session.summary().completeness.dropped_by_table.get("gpu_events", {})
