"""Telemetry's GPUs, and where their readings contradict the kernels."""

import pyarrow as pa
import pytest

from aco.analyze.telemetry import contradictions, measure_gpus
from aco.store.conform import conform

SECOND = 10**9
START = 1_700_000_000 * SECOND
A, B = "0000:0a:00.0", "0000:0b:00.0"


def table(name, rows):
    filled = conform(name, pa.Table.from_pylist(rows) if rows else pa.table({}))
    if rows and "pid" in rows[0] and "pid" not in filled.column_names:
        return filled.append_column("pid", pa.array([row["pid"] for row in rows]))
    return filled


def readings(device, values, **columns):
    """One a second."""
    own = {"device": device, "source": "nvml", **columns}
    return [
        {"start_ns": START + index * SECOND, "gpu_busy_pct": value, **own}
        for index, value in enumerate(values)
    ]


def described(source, *addresses, **columns):
    return [
        {"device": device, "source": source, "pci_address": address, **columns}
        for device, address in enumerate(addresses)
    ]


def intervals(*seconds, **columns):
    return [
        {"start_ns": START + int(start * SECOND), "end_ns": START + int(end * SECOND), **columns}
        for start, end in seconds
    ]


def warnings(samples, devices=(), kernels=(), windows=(), traced=True):
    names = ("gpu_events", "devices", "kernels", "kernel_windows")
    return contradictions(*map(table, names, (samples, devices, kernels, windows)), traced=traced)


def test_no_kernels_on_a_busy_gpu_is_a_loud_warning_if_they_were_traced():
    samples = readings(0, [0.0] * 8) + readings(1, [0.0, None, 80.0, 97.0, 90.0])
    [warning] = warnings(samples, described("nvml", A, B))
    assert warning.startswith(f"NO KERNEL WAS SEEN, yet GPU 1 ({B}) was up to 97% busy while")
    assert warnings(samples, traced=False) == []


def test_only_what_was_busy_within_a_window_counts():
    samples = readings(0, [0.0] * 5 + [90.0] * 5)
    assert warnings(samples, windows=intervals((0, 4.5), (6.2, 6.4))) == []
    assert len(warnings(samples, windows=intervals((0, 1), (5.5, 9)))) == 1


@pytest.mark.parametrize("values", [[13.0] * 20, [0.0] * 19 + [100.0], [None] * 20, []])
def test_an_idle_gpu_without_kernels_is_no_surprise(values):
    assert warnings(readings(0, values)) == []


def test_kernels_find_their_gpu_by_address_whatever_its_number():
    samples = readings(0, [95.0] * 9) + readings(1, [0.0] * 9)
    kernels = intervals((0, 5), (1, 2), (5.1, 9), device=0)

    def on(address):
        return warnings(samples, described("nvml", A, B) + described("cupti", address), kernels)

    [warning] = on(B)
    assert f"reads 0% busy on GPU 1 ({B}) while kernels kept device 0 busy" in warning
    assert on("0000:0B:00.3") == [warning]
    assert on(A) == on("0000:ff:00.0") == on(None) == []


def test_without_addresses_every_gpu_must_read_zero():
    samples = readings(0, [0.0] * 9) + readings(1, [0.0] * 9)
    assert len(warnings(samples, kernels=intervals((0, 9), device=3))) == 1


@pytest.mark.parametrize(
    "kernels",
    [
        intervals(*((second, second + 0.2) for second in range(9) for _ in range(9)), device=0),
        intervals((3, 4), device=0),
        intervals((20, 30), device=0),
        intervals((0, 9), device=None),
    ],
    ids=["light but overlapping", "brief", "at another time", "on the CPU"],
)
def test_zero_is_believable_under_these_kernels(kernels):
    assert warnings(readings(0, [0.0] * 9), kernels=kernels) == []


def test_processes_that_number_gpus_differently_are_told_apart_by_address():
    samples = readings(0, [10.0], pid=1) + readings(0, [50.0], pid=2) + readings(1, [30.0], pid=3)
    devices = [
        *described("nvml", A, pid=1),
        *described("nvml", B, pid=2),
        *described("nvml", B, A, pid=3),
    ]
    intervals = [
        samples[0] | {"end_ns": START + SECOND, "sm_active_pct": 10.0},
        samples[2] | {"end_ns": START + 3 * SECOND, "sm_active_pct": 90.0},
    ]
    intervals = [{key: row[key] for key in row.keys() - {"gpu_busy_pct"}} for row in intervals]
    gpus = measure_gpus(
        table("gpu_events", samples), table("devices", devices), table("gpu_activity", intervals)
    )
    assert [(gpu.pci_address, gpu.mean_busy_pct) for gpu in gpus] == [(A, 20), (B, 50)]
    # Each interval counts by its length.
    assert (gpus[0].activity.sm_active_pct, gpus[0].activity.measured_ns) == (70, 4 * SECOND)
    assert (gpus[0].activity.tensor_active_pct, gpus[1].activity) == (None, None)
