"""The daemon's status in the terminal."""

import time
from collections.abc import Callable, Sequence

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from aco.analyze.code.frames import Frame
from aco.govern.daemon_status import (
    DaemonStatus,
    GpuReading,
    IncidentNotice,
    ServiceStatus,
    StepStatus,
    TimesStatus,
)
from aco.govern.sla.evaluate import worst
from aco.present.terminal.widgets import print_notes, print_path, safe
from aco.present.words import frames, units
from aco.present.words.gpu_findings import error_name
from aco.present.words.sla import describe
from aco.present.words.stuck import stuck_steps

_Cells = Sequence[str | Text]
_STYLES = {"pass": "green", "warn": "yellow", "breach": "bold red", "inconclusive": "dim"}
_NAME_WIDTH, _STUCK_LENGTH = 28, 400
# A loss under this share of a core is not shown.
_SHOWN_LOSS = 0.01
# A cgroup's use of its memory limit is shown from this share on.
_SHOWN_MEMORY = 0.5
_STUCK_STEPS, _FRAMES = 4, 5
_HEADER_LINES = 3


def view(status: DaemonStatus, height: int | None = None, problem: str | None = None) -> Group:
    """The screen of `aco top`. With a `height`, long tables are cut so that all of them fit."""
    has_gpu_time = any(step.device_times for own in status.services for step in own.steps)
    figures = ("rate", "median", "P99", *["GPU time"] * has_gpu_time, "failed", "SLA")
    tables = [
        ((), (), ("stuck",), _stuck_rows(status)),
        (("service", "step"), figures, (), _step_rows(status, has_gpu_time)),
        (
            ("median / P99",),
            ("tokens", "first token", "between tokens", "queue"),
            (),
            _serving_rows(status),
        ),
        (("server",), ("running", "waiting", "KV cache", "preempted"), (), _server_rows(status)),
        (
            ("service",),
            ("processes", "CPU", "memory", "open"),
            ("time lost, of a core",),
            _loads(status),
        ),
        (("SLA",), (), (), _breaches(status)),
        (("GPU",), ("busy", "clock", "power", "temp", "memory", "throttled"), (), _gpus(status)),
        ((), ("GPU error", ""), ("",), _gpu_errors(status)),
        ((), ("incident", ""), ("",), [_incident_row(notice) for notice in status.incidents]),
    ]
    tables = [table for table in tables if table[-1]]
    parts: list[RenderableType] = [*_header(status, problem)]
    if not status.services:
        parts.append(Text("\nNothing of yours is watched. Run a program that uses aco.trace()."))
    lengths = [len(table[-1]) for table in tables]
    room = height and height - _HEADER_LINES - 2 * len(tables) - 2 * (not status.services)
    while room is not None and sum(lengths) > max(room, 2 * len(lengths)):
        lengths[lengths.index(max(lengths))] -= 1
    for (names, numbers, texts, rows), length in zip(tables, lengths, strict=True):
        shown = rows if length == len(rows) else rows[: length - 1]
        parts += [Text(), _table(names, numbers, texts, shown)]
        if more := len(rows) - len(shown):
            parts.append(Text(f"and {more:,} more", "dim"))
    return Group(*parts)


def print_notice(console: Console, notice: IncidentNotice) -> None:
    console.print(safe(notice.explanation or "No slow or stuck step was found."))
    for step in notice.stuck[:_STUCK_STEPS]:
        title = frames.step_title(step["name"], step["attributes"])
        details = [f"pid {step['pid']}", f"open for {units.duration(step['age_ns'])}"]
        details += filter(None, [frames.attributes(step["attributes"])])
        console.print(safe(f"  {title}: {', '.join(details)}"))
        for frame in step["stack"][:_FRAMES]:
            where = frames.location(Frame(**frame))
            console.print(safe(f"    {frame['function']}  ") + safe(where, "dim"))
    print_notes(console, [notice.problem] if notice.problem else [])
    for label, path in (("session", notice.path), ("report", notice.report)):
        if path:
            print_path(console, label, path)


def _line(text: str, style: str = "") -> Text:
    return Text(units.printable(text[:1000]), style, no_wrap=True, overflow="ellipsis")


def _table(names: _Cells, numbers: _Cells, texts: _Cells, rows: Sequence[_Cells]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    # The columns that may wrap are those that give way when the terminal is narrow.
    for heading in names:
        table.add_column(heading, max_width=_NAME_WIDTH if numbers else None)
    for heading in numbers:
        table.add_column(heading, justify="right" if names else "left", no_wrap=True)
    for heading in texts:
        table.add_column(heading)
    for row in rows:
        table.add_row(*(_line(cell) if isinstance(cell, str) else cell for cell in row))
    return table


def _header(status: DaemonStatus, problem: str | None) -> list[Text]:
    own, (hours, seconds) = status.own, divmod(status.uptime_ns // 10**9, 3600)
    title = f"aco-collect on {status.host}, up {hours}:{seconds // 60:02}:{seconds % 60:02}"
    cost = (
        f"own CPU {_percent(own.cpu_ratio, 1)}, memory {units.size(own.rss_bytes)}; lake "
        f"{units.size(own.lake_bytes)} of {units.size(own.max_lake_bytes)}; "
        f"{sum(own.dropped.values()):,} records dropped"
    )
    states = ", ".join(f"{name} {found.state}" for name, found in status.collectors.items())
    last = f"{states}; steps are of the last {units.duration(status.window_ns)}"
    return [
        _line(title, "bold"),
        _line(cost),
        _line(f"Not up to date: {problem}", "bold red") if problem else _line(last, "dim"),
    ]


def _percent(ratio: float | None, decimals: int = 0) -> str:
    return "-" if ratio is None else f"{ratio:.{decimals}%}"


def _known(value: float | None, shown: Callable[[float], str]) -> str:
    return "-" if value is None else shown(value)


def _rate(per_s: float) -> str:
    return f"{per_s:,.{0 if per_s >= 99.95 else 1}f}/s"


def _title(service: ServiceStatus) -> str:
    return " ".join(filter(None, (service.service, service.model, service.version)))


def _step_rows(status: DaemonStatus, has_gpu_time: bool) -> list[_Cells]:
    """A row for each step name, with those that take the most time first."""
    pairs = [(service, step) for service in status.services for step in service.steps]
    pairs.sort(key=lambda pair: (-pair[1].rate_hz * (pair[1].median_ns or 0), pair[1].name))
    return [_step_row(service, step, has_gpu_time) for service, step in pairs]


def _step_row(service: ServiceStatus, step: StepStatus, has_gpu_time: bool) -> _Cells:
    findings = [finding for finding in service.sla if finding.step == step.name]
    return (
        _title(service),
        step.name,
        _rate(step.rate_hz),
        _known(step.median_ns, units.duration),
        _known(step.p99_ns, units.duration),
        *[_known(step.device_median_ns, units.duration)] * has_gpu_time,
        units.count(step.recent_failed),
        Text(worst(findings), _STYLES[worst(findings)]) if findings else "-",
    )


def _stuck_rows(status: DaemonStatus) -> list[_Cells]:
    pairs = [(service, stuck) for service in status.services for stuck in service.stuck]
    return [
        [
            Text(
                units.printable(f"{service.service}: {stuck_steps(stuck)}"[:_STUCK_LENGTH]),
                "bold red",
            )
        ]
        for service, stuck in sorted(pairs, key=lambda pair: -pair[1].age_ns)
    ]


def _serving_rows(status: DaemonStatus) -> list[_Cells]:
    def spread(times: TimesStatus | None) -> str:
        if times is None or times.median_ns is None:
            return "-"
        return f"{units.duration(times.median_ns)} / {units.duration(times.p99_ns)}"

    return [
        (
            step.name
            if step.name.startswith(service.service)
            else f"{service.service} {step.name}",
            _rate(serving.tokens_per_s),
            *map(spread, (serving.ttft, serving.inter_token, serving.queue)),
        )
        for service in status.services
        for step in service.steps
        if (serving := step.serving)
    ]


def _server_rows(status: DaemonStatus) -> list[_Cells]:
    return [
        (
            _title(service),
            _known(service.load.get("running"), "{:,.0f}".format),
            _known(service.load.get("waiting"), "{:,.0f}".format),
            _percent(service.load.get("kv_cache_usage")),
            units.count(
                sum(own.serving.recent_preemptions for own in service.steps if own.serving)
            ),
        )
        for service in status.services
        if service.load
    ]


def _loads(status: DaemonStatus) -> list[_Cells]:
    def total(values: list[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return sum(known) if known else None

    rows: list[_Cells] = []
    for service in sorted(status.services, key=_title):
        if not (processes := service.processes):
            continue
        losses = sorted(service.time_lost_ratio.items(), key=lambda loss: -loss[1])
        rows.append(
            (
                _title(service),
                f"pid {processes[0].pid or '?'}" if len(processes) == 1 else str(len(processes)),
                _percent(total([process.cpu_ratio for process in processes])),
                _known(total([process.rss_bytes for process in processes]), units.size)
                + _share_of_limit(service),
                units.count(sum(process.open_steps for process in processes)),
                ", ".join(f"{cause} {lost:.0%}" for cause, lost in losses if lost >= _SHOWN_LOSS),
            )
        )
    return rows


def _share_of_limit(service: ServiceStatus) -> str:
    share = (service.cgroup_used_bytes or 0) / (service.cgroup_limit_bytes or 1)
    return f" (cgroup {share:.0%})" if share >= _SHOWN_MEMORY else ""


def _breaches(status: DaemonStatus) -> list[_Cells]:
    return [
        [_line(f"{service.service}: {describe(finding)}", _STYLES[finding.status])]
        for service in status.services
        for finding in service.sla
        if finding.status in ("warn", "breach")
    ]


def _gpus(status: DaemonStatus) -> list[_Cells]:
    return [_gpu_row(gpu) for gpu in status.gpus]


def _gpu_row(gpu: GpuReading) -> _Cells:
    readings = gpu.readings
    degrees = [value for name, value in readings.items() if name.endswith("_temperature_c")]
    return (
        f"{gpu.device} {gpu.name or ''}",
        _known(readings.get("gpu_busy_pct"), "{:.0f}%".format),
        _known(readings.get("sclk_mhz"), "{:,.0f} MHz".format),
        _known(readings.get("power_w"), "{:.0f} W".format),
        _known(max(degrees, default=None), "{:.0f} °C".format),
        _known(readings.get("memory_used_bytes"), units.size),
        _percent(readings.get("throttle_ratio")),
    )


def _gpu_errors(status: DaemonStatus) -> list[_Cells]:
    """A row for each kind of GPU error, the latest first."""
    return [
        (
            f"{units.duration(total.age_ns)} ago",
            Text(f"GPU {total.device}, {total.count:,} in all", "yellow"),
            error_name(total.kind, total.xid),
        )
        for total in sorted(status.gpu_errors, key=lambda total: total.age_ns or 0)
        if total.count
    ]


def _incident_row(notice: IncidentNotice) -> _Cells:
    moment = time.strftime("%b %d %H:%M:%S", time.localtime(notice.wall_ns // 10**9))
    told = f"{notice.cause}: {notice.message}" if notice.cause else notice.message
    return moment, Text(notice.trigger, "yellow"), told
