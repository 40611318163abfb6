from rich.console import Console
from support.device_traces import call, kernel, session_of, summary_of

from aco.present.terminal.summary import print_summary
from aco.present.web.report import render_report

NAME = "[red]<b>load"
TABLES = {"kernels": [kernel(0, 1, 0), kernel(9, 10, 8.9)], "spans": [call(NAME, 0, 9)]}


def test_the_terminal_gives_the_class_the_culprit_and_the_saving():
    console = Console(width=200, record=True)
    print_summary(console, summary_of(**TABLES))
    text = console.export_text()
    for part in ("Bottleneck: cpu-bound", f"span {NAME} take 80.0%", "about 4.00 ms (40%)"):
        assert part in text


def test_the_report_gives_them_too_and_escapes_names():
    html = render_report(session_of(**TABLES), summary_of(**TABLES)).html
    for part in ("Bottleneck: cpu-bound", "span [red]&lt;b&gt;load", "about 40%, or 4.00 ms"):
        assert part in html
    [host_row] = [line for line in html.splitlines() if "Model and host code</td>" in line]
    assert "host work in gaps" in host_row
    assert "8.00 ms" in host_row
