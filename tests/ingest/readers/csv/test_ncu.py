from pathlib import Path

import pytest
from support import corpus
from support.json_samples import rows
from support.made_cases import made
from support.other_tools import NCU_LOG, ncu_details, ncu_raw
from support.traces import imported

from aco import AcoError

DURATION = "gpu__time_duration.sum"


def read(text):
    Path("ncu.csv").write_text(text)
    return corpus.read("ncu.csv")


def counters(reading):
    return dict(rows(reading, "kernel_counters", "name value"))


def test_a_recorded_details_page_gives_the_metrics_own_names_and_base_units():
    reading = corpus.read(made("../recorded/ncu.details.csv"))
    assert rows(reading, "statistics", "calls total_ns") == [(1, 6750)]
    found = counters(reading)
    assert found["dram__bytes_read.sum"] == pytest.approx(2.33e6)
    assert found["dram__bytes.sum.per_second"] == pytest.approx(345.14e9)
    assert found["gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed"] == 19.66
    assert (found["gpc__cycles_elapsed.max"], found["launch__grid_size"]) == (13485, 224)
    assert (reading.unreadable, rows(reading, "devices", "architecture")) == (0, ["sm_120"])


@pytest.mark.parametrize(
    ("unit", "written", "value"),
    [
        ("nsecond", "1,234", 1234),
        ("nsecond", "1.234", 1234),
        ("usecond", "1.234,50", 1_234_500),
        ("ms", "2.50", 2.5e6),
        ("Kbyte/block", "1.02", 1020),
        ("cycle/nsecond", "1.41", 1.41e9),
        ("Mbyte/second", "3", 3e6),
        ("inst", "12,345,678 (132)", 12_345_678),
    ],
)
def test_units_and_separators(unit, written, value):
    reading = read(ncu_details([("k", [("Metrics", "a__b.sum", unit, written)])]))
    assert counters(reading)["a__b.sum"] == pytest.approx(value)


def test_a_raw_page_of_thousands_of_metrics_after_a_long_log():
    units = {DURATION: "us", "device__attribute_display_name": ""}
    units |= {f"smsp__some_rather_long_metric_{number}.sum": "Kbyte" for number in range(2000)}
    launches = [(name, [us, "NVIDIA H100", *["2"] * 2000]) for name, us in [("a", 1), ("b", 2.5)]]
    reading = read(NCU_LOG * 300 + ncu_raw(units, launches))
    assert rows(reading, "statistics", "name total_ns") == [("a", 1000), ("b", 2500)]
    assert counters(reading)["smsp__some_rather_long_metric_1999.sum"] == 2000
    assert rows(reading, "devices", "name") == ["NVIDIA H100"]


def test_a_summary_counts_each_invocation():
    header = '"Process ID","Kernel Name","Invocations","Section Name","Metric Name","Metric Unit"'
    reading = read(f'{header},"Average"\n"1","k","14","Speed","Duration","us","2.50"\n')
    assert rows(reading, "statistics", "calls total_ns") == [(14, 35_000)]


def test_a_log_without_metrics_says_what_ncu_said():
    Path("ncu.csv").write_text(NCU_LOG + "==WARNING== No kernels were profiled.\n")
    with pytest.raises(AcoError, match="No kernels were profiled"):
        imported("ncu.csv")


@pytest.mark.parametrize("count", [1, 600])
@pytest.mark.parametrize("encodings", [("utf-8", "latin1"), ("latin1", "utf-8")])
def test_a_file_that_mixes_utf8_and_latin1_is_refused(count, encodings):
    metric = [("Speed", "Duration", "us", "1")]
    names = [f"größe{chr(0xE0 + at % 25)}{chr(0xE0 + at // 25)}" for at in range(count)]
    *lines, last = ncu_details([(name, metric) for name in [*names, "café"]]).splitlines(True)
    Path("ncu.csv").write_bytes("".join(lines).encode(encodings[0]) + last.encode(encodings[1]))
    with pytest.raises(AcoError, match=r"mixes UTF-8 with Latin-1.*(caf\\xe9|gr\\xf6)"):
        corpus.read("ncu.csv")


def test_the_raw_page_keeps_its_units_in_any_order_of_columns():
    reading = read('"a__b.sum","ID","Kernel Name"\n"Mbyte","",""\n"2.50","0","k"\n')
    assert counters(reading) == {"a__b.sum": 2.5e6}


@pytest.mark.parametrize("written", ["12.0", "12", "12,0", "1.2E+01"])
def test_a_compute_capability_as_spreadsheets_save_it(written):
    reading = read(f'"ID","Kernel Name","CC","a__b.sum"\n"0","k","{written}","2"\n')
    assert rows(reading, "devices", "architecture") == ["sm_120"]
