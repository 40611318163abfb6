"""The result of `aco history` in the terminal."""

from rich.console import Console
from rich.text import Text

from aco.govern.history.detectors import LEARNING_POINTS, Alert
from aco.govern.history.series import ChangePoint, History, Series
from aco.present.terminal.widgets import print_notes, safe
from aco.present.web.control_chart import date_of, text_chart, title_of
from aco.present.words import units

_MOST_CHARTS = 4
_MOST_LISTED, _MOST_SERIES = 8, 30
_FEWEST_FOR_A_CHART = 6


def print_history(console: Console, history: History) -> None:
    for number, series in enumerate(history.series[:_MOST_SERIES]):
        console.print(safe(title_of(series)), style="bold")
        console.print(safe(state_of(series)), style="dim")
        if number < _MOST_CHARTS and len(series.points) >= _FEWEST_FOR_A_CHART:
            console.print()
            for line in text_chart(series, console.width, console.options.ascii_only):
                console.print(line, no_wrap=True, overflow="crop")
            console.print()
        for change in series.changes[-_MOST_LISTED:]:
            _print_change(console, series, change)
        for alert in series.alerts[-_MOST_LISTED:]:
            console.print(safe(_describe_alert(series, alert)))
        console.print()
    notes = [f"left out {item.path}: {item.reason}" for item in history.skipped[:_MOST_LISTED]]
    listed = [
        history.skipped,
        *(part for own in history.series for part in (own.changes, own.alerts)),
    ]
    if any(len(part) > _MOST_LISTED for part in listed):
        notes.append(f"lists stop at {_MOST_LISTED} items; --json has them all")
    if len(history.series) > _MOST_CHARTS:
        notes.append(f"only {_MOST_CHARTS} charts are drawn; choose with --step or --model")
    if (unshown := len(history.series) - _MOST_SERIES) > 0:
        notes.append(f"not shown: {unshown:,} more series, with older changes or none")
    if history.names_left_out:
        more = _counted(history.names_left_out, "more step name")
        notes.append(f"not judged: {more}, with less time; --step NAME judges any one")
    print_notes(console, notes)


def _counted(count: int, thing: str) -> str:
    return f"{units.count(count) if count else 'no'} {thing}{'s' * (count != 1)}"


def state_of(series: Series) -> str:
    sessions = len({point.session for point in series.points})
    extent = f"{_counted(len(series.points), 'run')} in {_counted(sessions, 'session')}"
    state = f"{extent}, now at {units.duration(series.level_ns)}"
    state += ", like for like" * series.like_for_like
    state += f", with {series.traffic}" * bool(series.traffic)
    if len(series.points) <= LEARNING_POINTS and not series.changes:
        return f"{state}; too few to judge (a baseline takes {LEARNING_POINTS})"
    changes, alerts = _counted(len(series.changes), "change"), _counted(len(series.alerts), "alert")
    return f"{state}; {changes}, {alerts}"


def _print_change(console: Console, series: Series, change: ChangePoint) -> None:
    word, style = ("slower", "bold red") if change.delta_pct > 0 else ("faster", "bold green")
    levels = f"{units.duration(change.before_ns)} to {units.duration(change.after_ns)}"
    when = date_of(series.points[change.index])
    console.print(
        Text.assemble((f"{change.delta_pct:+.1f}% {word}", style), f" from {when}: {levels}")
    )
    lines = [f"session {change.session}"]
    if change.commit and change.commit == change.previous_commit:
        lines.append(f"commit {change.commit[:10]}, the same as before")
    elif change.commit:
        after = f", after {change.previous_commit[:10]}" if change.previous_commit else ""
        lines.append(f"commit {change.commit[:10]}{after}")
    lines += [
        f"{name}: {old or 'none'} to {new or 'none'}"
        for name, (old, new) in change.differences.items()
    ]
    lines.append(f"for the cause: aco diff {change.previous_session} {change.session}")
    for line in lines:
        console.print(safe(f"  {line}"), soft_wrap=True)


def _describe_alert(series: Series, alert: Alert) -> str:
    session = series.points[alert.index].session
    return (
        f"{alert.detector.upper()} alert in {session}: {alert.change_pct:+.1f}% from the baseline"
    )
