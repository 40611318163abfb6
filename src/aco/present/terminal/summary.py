"""A summary in the terminal."""

from collections.abc import Callable
from dataclasses import replace

from rich.console import Console
from rich.table import Table
from rich.text import Text

from aco.analyze.sections import require_every_section
from aco.analyze.summary import Summary
from aco.analyze.totals import Totals
from aco.arrays.columns import NameTotal
from aco.present.terminal.bottleneck import print_bottleneck, print_counters
from aco.present.terminal.code import print_code, print_memory, print_open_steps, print_stuck_steps
from aco.present.terminal.serving import print_serving
from aco.present.terminal.sweep import print_case, print_sweep
from aco.present.terminal.widgets import (
    cell,
    heading,
    print_notes,
    print_path,
    print_rows,
    safe,
    table_of,
)
from aco.present.words import (
    attribution,
    bottleneck,
    facts,
    gpu_findings,
    incident,
    roofline,
    time_lost,
    units,
)
from aco.present.words.gpu_time import gpu_time_notes, has_gpu_time, pace_headline

_ROWS = 10
_MINOR_ROWS = 5
_WHOLE_NAME = 40
_ERROR_STYLES = {"serious": "red", "application": "yellow", "corrected": ""}


def print_summary(console: Console, summary: Summary) -> None:
    require_every_section("the terminal", (key for keys in _PRINTERS.values() for key in keys))
    left_out: list[object] = []
    if summary.sweep and len(summary.sweep.cases) > 1:
        # These blocks add up over cases, each of which has its own.
        left_out += [_print_bottleneck, _print_kernels, _print_attribution, _print_roofline]
        left_out += _OF_EACH_CASE
    if summary.serving and summary.forensics and summary.forensics.step_ns == 0:
        # Only an engine's requests are left, and they run on no thread of their own.
        left_out += [_print_bottleneck, _print_time_lost, _print_slowest_steps]
    for print_block in _PRINTERS:
        if print_block not in left_out:
            print_block(console, summary)


def _print_title(console: Console, summary: Summary) -> None:
    console.print(safe(summary.title or "session"), style="bold")
    if origin := facts.origin(summary):
        console.print(safe(origin), style="dim")


def _print_incident(console: Console, summary: Summary) -> None:
    if found := summary.incident:
        heading(console, f"Incident: {found.trigger}", found.cause or "")
        explanation = incident.explanation(found, with_stuck_steps=False)
        for line in filter(None, (found.message, explanation)):
            console.print(safe(line))


def _print_gpu_errors(console: Console, summary: Summary) -> None:
    if summary.gpu_errors:
        heading(console, "GPU errors", "of the whole GPU, whichever program caused them")
        for error in summary.gpu_errors[:_ROWS]:
            console.print(safe(gpu_findings.error_line(error), _ERROR_STYLES[error.severity]))


def _print_steps(console: Console, summary: Summary) -> None:
    if not (by_name := summary.steps.by_name):
        if not (summary.sources or summary.steps.open):
            console.print("\nNo steps. Wrap each request or iteration in `with aco.trace():`.")
        return
    has_failures = any(latency.failed for latency in by_name.values())
    has_runs = any(facts.spread_between_runs(latency) for latency in by_name.values())
    on_gpu = has_gpu_time(summary.steps)
    extra = ["GPU median", "GPU P99"] * on_gpu
    extra += ["failed"] * has_failures + ["medians of the runs"] * has_runs
    table = table_of("step", "count", "median", "MAD", "P99", *extra)
    for name, latency in list(by_name.items())[: 2 * _ROWS]:
        table.add_row(
            cell(name),
            units.count(latency.count),
            *map(units.duration, (latency.median_ns, latency.mad_ns, latency.p99_ns)),
            *[*map(units.duration, (latency.device_median_ns, latency.device_p99_ns))] * on_gpu,
            *[units.count(latency.failed)] * has_failures,
            *[facts.spread_between_runs(latency) or ""] * has_runs,
        )
    heading(console, "Steps", f"{len(by_name):,} names" if len(by_name) > table.row_count else "")
    if headline := pace_headline(summary.steps):
        console.print(headline, style="bold", highlight=False)
    console.print(table)
    if left_out := len(by_name) - table.row_count:
        more = units.plural(left_out, "more name")
        console.print(f"Not shown: {more}, with less time. --json has them all.", style="dim")
    for note in gpu_time_notes(summary.steps):
        console.print(safe(note), style="dim")


def _print_serving(console: Console, summary: Summary) -> None:
    print_serving(console, summary.serving)


def _print_sweep(console: Console, summary: Summary) -> None:
    print_sweep(console, summary.sweep)
    for case in summary.sweep.cases if summary.sweep and len(summary.sweep.cases) > 1 else ():
        print_case(console, case)
        sections = {key: getattr(case, key) for own in _OF_EACH_CASE for key in _PRINTERS[own]}
        for print_block in _OF_EACH_CASE:
            print_block(console, replace(summary, **sections))


def _print_bottleneck(console: Console, summary: Summary) -> None:
    print_bottleneck(console, summary.bottleneck)


def _print_counters(console: Console, summary: Summary) -> None:
    print_counters(console, summary.kernel_counters)


def _print_device_time(console: Console, summary: Summary) -> None:
    if summary.timeline:
        idle = bottleneck.idle_causes(summary.timeline)
        heading(console, "Devices", idle and f"idle: {idle}")
        print_rows(console, bottleneck.device_rows(summary.timeline)[: 2 * _ROWS])


def _print_time_lost(console: Console, summary: Summary) -> None:
    if (forensics := summary.forensics) is None:
        return
    heading(console, "Time lost", time_lost.basis(forensics))
    if rows := time_lost.rows(forensics):
        grid = Table.grid(padding=(0, 2))
        for is_number in (False, True, True):
            grid.add_column(justify="right" if is_number else "left", no_wrap=True)
        for row in rows:
            grid.add_row(row.cause, row.amount, row.share, safe(row.explanation))
        console.print(grid)
    if rest := time_lost.unblamed(forensics):
        console.print(rest, style="dim" if rows else "")


def _print_slowest_steps(console: Console, summary: Summary) -> None:
    if slowest := summary.forensics.slowest_steps if summary.forensics else []:
        heading(console, "Slowest steps", "the usual step is the median of those like it")
    for step in slowest:
        console.print(safe(time_lost.slow_step(step)))


def _print_spans(console: Console, summary: Summary) -> None:
    if (spans := summary.spans).top:
        heading(console, "Spans", units.count(spans.count) + " (sampled)" * spans.sampled)
        console.print(_totals("span", spans.top, None))


def _print_kernels(console: Console, summary: Summary) -> None:
    if summary.kernels.top:
        heading(console, "Kernels", facts.kernel_totals(summary))
        top = [NameTotal(own.label, own.calls, own.total_ns) for own in summary.kernels.top]
        console.print(_totals("kernel", top, summary.kernels.total_ns))
        for title, shares in facts.kernel_shares(summary).items():
            console.print(Text(f"{title}: ", "dim") + Text(shares))
    elif summary.sources and summary.kernels.count == 0:
        heading(console, "Kernels", "none")


def _print_attribution(console: Console, summary: Summary) -> None:
    for table in attribution.tables(summary.attribution) if summary.attribution else ():
        heading(console, table.title, table.detail)
        print_rows(console, table.rows)


def _print_roofline(console: Console, summary: Summary) -> None:
    if (found := summary.roofline) is None:
        return
    heading(console, "Roofline", roofline.headline(found))
    rows = [roofline.operator_row(operator) for operator in found.operators[:_ROWS]]
    print_rows(console, units.without_columns_of("", rows))
    if found.ceilings:
        precisions = {operator.precision for operator in found.operators if operator.flops}
        ceilings = roofline.ceilings_line(found.ceilings, precisions)
    else:
        ceilings = f"No ceilings: {summary.completeness.missing['roofline.ceilings']}."
    for line in (*roofline.model_lines(found)[:_MINOR_ROWS], ceilings):
        console.print(safe(line), style="dim")


def _print_copies_and_calls(console: Console, summary: Summary) -> None:
    def print_totals(title: str, kind: str, totals: Totals | None) -> None:
        if totals and totals.top:
            heading(console, title, facts.totals(totals))
            console.print(_totals(kind, totals.top[:_MINOR_ROWS], None))

    print_totals("Copies and fills", "copy", summary.copies)
    print_totals("Runtime calls", "call", summary.runtime_calls)


def _print_gpus(console: Console, summary: Summary) -> None:
    if gpus := facts.gpu_rows(summary):
        heading(console, "GPU telemetry")
        print_rows(console, gpus)
    if activity := gpu_findings.activity_rows(summary.gpus):
        heading(console, "Inside the GPU", "means; traffic is both directions together")
        print_rows(console, activity)


def _print_system(console: Console, summary: Summary) -> None:
    if system := facts.system_facts(summary):
        heading(console, "System")
        grid = Table.grid(padding=(0, 2))
        cells = [text for name, value in system.items() for text in (Text(name, "dim"), value)]
        for first in range(0, len(cells), 4):
            grid.add_row(*cells[first : first + 4])
        console.print(grid)


def _print_notes_and_path(console: Console, summary: Summary) -> None:
    console.print()
    print_notes(console, facts.caveats(summary))
    if summary.path:
        print_path(console, "session", summary.path)


# In the order of the output, each with the sections of the summary that it shows.
_PRINTERS: dict[Callable[[Console, Summary], None], tuple[str, ...]] = {
    _print_title: ("devices",),
    print_stuck_steps: (),
    _print_incident: ("incident",),
    _print_gpu_errors: ("gpu_errors",),
    _print_steps: ("steps",),
    print_open_steps: (),
    print_memory: ("memory",),
    _print_serving: ("serving",),
    _print_sweep: ("sweep",),
    _print_bottleneck: ("bottleneck", "metrics"),
    _print_device_time: ("timeline",),
    _print_time_lost: ("forensics", "time_lost"),
    _print_slowest_steps: (),
    print_code: ("code",),
    _print_spans: ("spans",),
    _print_kernels: ("kernels",),
    _print_counters: ("kernel_counters",),
    _print_attribution: ("attribution",),
    _print_roofline: ("roofline",),
    _print_copies_and_calls: ("copies", "runtime_calls"),
    _print_gpus: ("gpus",),
    _print_system: ("system",),
    _print_notes_and_path: (),
}
# In a sweep, these follow each case.
_OF_EACH_CASE = [_print_device_time, _print_time_lost, _print_spans, _print_copies_and_calls]


def _totals(kind: str, totals: list[NameTotal], whole_ns: int | None) -> Table:
    table = table_of(kind, "calls", "total", "mean", *["share"] * bool(whole_ns))
    for total in totals[:_ROWS]:
        table.add_row(
            cell(total.name),
            units.count(total.calls),
            units.duration(total.total_ns),
            units.duration(total.total_ns / total.calls if total.calls else None),
            *[units.share(total.total_ns, whole_ns)] * bool(whole_ns),
        )
    return table
