from pathlib import Path

from support import corpus
from support.json_samples import rows
from support.made_cases import made
from support.other_tools import pmon
from support.traces import imported


def read(text):
    Path("log").write_text(text)
    return corpus.read("log")


def test_dcgmi_gives_readings_and_activity():
    first, second = imported(made("dcgmi_dmon.log")).summary().gpus
    assert (first.samples, first.mean_busy_pct, second.mean_busy_pct) == (5, 95, 5)
    assert (first.mean_power_w, first.activity.sm_active_pct) == (650.5, 80)


def test_dcgmi_with_times_names_and_mig_instances():
    lines = ["#Entity  DVNAM  GRACT  POWER", "ID    W", "GPU 3  NVIDIA H100 PCIe  0.250  N/A"]
    lines.append("GPU-I 1  N/A  0.900  N/A")
    reading = read("".join(f"1700000000.5 {line}\n" for line in lines))
    found = rows(reading, "gpu_events", "device gpu_busy_pct power_w start_ns")
    assert found == [(3, 25, None, 1_700_000_000_500_000_000)]
    assert rows(reading, "devices", "name") == ["NVIDIA H100 PCIe"]
    assert (reading.unreadable, reading.left_out) == (0, {"samples of GPU-I": 1})


def test_pmon_adds_up_the_processes_of_each_gpu():
    reading = read(pmon([(0, 11, 60), (0, 12, 20), (1, "-", "-"), (0, 11, 20), (0, 12, "-")]))
    found = rows(reading, "gpu_events", "device gpu_busy_pct memory_busy_pct")
    assert found == [(0, 80, None), (1, 0, None), (0, 20, None)]
    assert "'my app' (11) 80%, 'my app' (12) 20%" in reading.warnings[0]
