"""A sweep on a GPU, whose second case takes four times as long as its first in everything."""

import io
from dataclasses import replace

import pytest
from rich.console import Console
from support.device_traces import kernel, session_of
from support.scheduling import MS, timed

from aco.analyze.summary import summarize
from aco.present.terminal.summary import print_summary
from aco.present.web.report import render_report
from aco.store.files import write_json
from aco.store.metadata import RUNTIME_FILE

CASES = {"small": 1, "large": 4}


@pytest.fixture
def bundle(tmp_path):
    tables = {"steps": [], "kernels": [], "copies": [], "runtime_calls": []}
    for name, size in CASES.items():
        for number in range(3):
            at, own = 100 * size + 20 * number, {"pid": size, "tid": size}
            step = timed(at, at + 4 * size, name=name, step_id=10 * size + number)
            tables["steps"].append(step | own)
            tables["runtime_calls"].append(timed(at, at + size, name="cudaMemcpy") | own)
            tables["copies"].append(kernel(at, at + size, at, "Memcpy HtoD") | own)
            tables["kernels"].append(kernel(at + size, at + 3 * size, at) | own)
    cases = [{"name": name, "series": "m", "batch_size": size} for name, size in CASES.items()]
    write_json(tmp_path / RUNTIME_FILE, {"cases": cases})
    return replace(session_of("run", **tables), path=tmp_path)


def test_no_row_of_the_summary_adds_up_two_cases(bundle):
    summary = summarize(bundle).to_dict()
    for key, each_ms in (("copies", 1), ("runtime_calls", 1), ("kernels", 2)):
        rows = [(own["case"], own["total_ns"]) for own in summary[key]["top"]]
        assert rows == [("large", 12 * each_ms * MS), ("small", 3 * each_ms * MS)]
    layers = [(own["path"], own["total_ns"]) for own in summary["attribution"]["layers"]]
    assert layers == [("large", 24 * MS), ("small", 6 * MS)]
    timeline = summary["timeline"]
    assert [own["busy_ns"] for own in timeline["devices"]] == [6 * CASES[timeline["case"]] * MS]


def test_the_terminal_and_the_report_show_each_case_s_copies_and_devices(bundle):
    summary, text = summarize(bundle), io.StringIO()
    print_summary(Console(file=text, width=120), summary)
    assert (text.getvalue().count("Copies and fills"), text.getvalue().count("\nDevices")) == (2, 2)
    cases = render_report(bundle, summary).html.split('<details class="more case"')[1:]
    assert ["Memcpy HtoD" in own.partition("</details>")[0] for own in cases] == [True, True]
