"""A lake's sessions as series of runs, each with its control chart and its changes."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from aco.analyze.pace import Clock, gpu_sets_pace
from aco.govern.history.change_points import find_changes, level_of
from aco.govern.history.detectors import Alert, ChartPoint, Monitor
from aco.govern.traffic import Cells, cells_in, is_mixed, like_for_like
from aco.store.documents import as_document
from aco.store.kinds import policy_of
from aco.store.lake.entries import Entry
from aco.store.lake.folders import Skipped

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class Point:
    """One process run of `aco run`, or one session of any other kind."""

    session: str
    commit: str | None
    wall_ns: int
    median_ns: int
    # In nanoseconds. None while the baseline is being learnt.
    chart: ChartPoint | None


@dataclass(frozen=True)
class ChangePoint:
    # The index of the first point at the new level.
    index: int
    session: str
    path: str
    commit: str | None
    previous_session: str
    previous_commit: str | None
    before_ns: int
    after_ns: int
    delta_pct: float
    # What else differs between those two sessions: its old and its new value.
    differences: dict[str, list[str | None]]


@dataclass(frozen=True)
class Series:
    """The runs of one step of one model, service and hardware, in order of time."""

    step: str
    model: str | None
    service: str | None
    hardware: str | None
    # Set only for a daemon's sessions, since a CI job gets a new host name every time.
    host: str | None
    # With "device", each point is the longer of the GPU's time and the host's.
    clock: Clock
    # The typical latency since the last change.
    level_ns: int
    changes: list[ChangePoint]
    alerts: list[Alert]
    points: list[Point]
    # Each point is its session's median as it would be under the series' usual traffic.
    like_for_like: bool = False
    # Its commonest phase and size, if the same step has a longer series with none in common.
    traffic: str | None = None


@dataclass(frozen=True)
class History:
    schema_version: int
    # Those that changed last come first.
    series: list[Series]
    skipped: list[Skipped]
    # How many step names have no series, because so many others took more time.
    names_left_out: int = 0

    def to_dict(self) -> dict[str, Any]:
        return dict(as_document(self))


class _Key(NamedTuple):
    step: str
    model: str | None
    service: str | None
    hardware: str | None
    host: str | None
    # The source of GPU times, since kernels and events differ in meaning. None for host times.
    source: str | None = None


class _Run(NamedTuple):
    entry: Entry
    median_ns: int
    cells: Cells


def history_of(entries: Iterable[Entry], step: str | None, skipped: list[Skipped]) -> History:
    """Build every series, or those of one step. The entries must come oldest first."""
    runs: dict[_Key, list[_Run]] = defaultdict(list)
    skipped, paced_by_gpu = list(skipped), set()
    for entry in entries:
        policy = policy_of(entry.kind)
        # A rolling session holds an incident's steps too.
        if policy.excerpt:
            continue
        for own in entry.steps:
            if step not in (None, own.name):
                continue
            medians = list(filter(None, own.run_medians_ns or [own.median_ns or 0]))
            if not medians or own.failed * 2 > own.count:
                why = "mostly failed" if medians else "took no time"
                skipped.append(Skipped(entry.path, f"its steps named {own.name} {why}"))
                continue
            host = entry.host if policy.rolling else None
            # With no labels, only a program's name tells its steps from another's. The title of
            # `aco record` is a command line, which may change from run to run.
            program = None if entry.model or policy.wraps_program else entry.title
            key = _Key(own.name, entry.model, entry.service or program, entry.hardware, host)
            cells = {} if own.run_medians_ns else cells_in(own.traffic)
            runs[key] += [_Run(entry, median, cells) for median in medians]
            if own.device_median_ns and not policy.steps_wait_for_gpu:
                key = key._replace(source=own.device_source)
                longer_ns = max(own.device_median_ns, own.median_ns or 0)
                runs[key].append(_Run(entry, longer_ns, cells_in(own.device_traffic)))
                if gpu_sets_pace(own.device_median_ns, own.median_ns):
                    paced_by_gpu.add(key)
    series = [
        _series(key, traffic, alike)
        for key, own in runs.items()
        if not key.source or key in paced_by_gpu
        for traffic, alike in _by_traffic(own).items()
    ]
    return History(SCHEMA_VERSION, sorted(series, key=_last_change_first, reverse=True), skipped)


def _last_change_first(series: Series) -> tuple[int, int, bool]:
    """A sort key: the time of the latest change or alert, then the number of points."""
    places = [own.index for own in series.changes] + [own.index for own in series.alerts]
    news = [series.points[place].wall_ns for place in places]
    return max(news, default=-1), len(series.points), series.clock == "device"


def _by_traffic(runs: list[_Run]) -> dict[str | None, list[_Run]]:
    """Bring the runs to one mix of traffic. Those that share no sizes make separate series."""
    found = defaultdict(list)
    medians_ns, groups = like_for_like([run.cells for run in runs], [run.median_ns for run in runs])
    for run, median_ns, group in zip(runs, medians_ns.tolist(), groups, strict=True):
        found[group].append(run._replace(median_ns=max(round(median_ns), 1)))
    return found


def _series(key: _Key, traffic: str | None, runs: list[_Run]) -> Series:
    monitor, points, alerts = Monitor(), [], []
    for entry, median_ns, _ in runs:
        if alert := monitor.feed(median_ns):
            alerts.append(alert)
        points.append(
            Point(entry.id, entry.commit, entry.start_wall_ns, median_ns, monitor.reading)
        )
    medians = np.array([point.median_ns for point in points], float)
    starts = find_changes(medians, [point.session for point in points])
    levels = [math.exp(level_of(part)) for part in np.split(np.log(medians), starts)]
    changes = [
        _change(index, runs[index - 1].entry, runs[index].entry, *levels[number : number + 2])
        for number, index in enumerate(starts)
    ]
    clock: Clock = "device" if key.source else "host"
    mixed = is_mixed([run.cells for run in runs])
    return Series(*key[:-1], clock, round(levels[-1]), changes, alerts, points, mixed, traffic)


def _change(index: int, old: Entry, new: Entry, before_ns: float, after_ns: float) -> ChangePoint:
    was, now = _setup_of(old), _setup_of(new)
    return ChangePoint(
        index=index,
        session=new.id,
        path=new.path,
        commit=new.commit,
        previous_session=old.id,
        previous_commit=old.commit,
        before_ns=round(before_ns),
        after_ns=round(after_ns),
        delta_pct=100 * (after_ns / before_ns - 1),
        differences={
            name: [was.get(name), now.get(name)]
            for name in was | now
            if was.get(name) != now.get(name)
        },
    )


def _setup_of(entry: Entry) -> dict[str, str | None]:
    return {"version": entry.version, "branch": entry.branch, "host": entry.host, **entry.software}
