"""Watches the median of one step name for lasting shifts, apart for each class of like steps."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from aco.analyze.pace import gpu_sets_pace
from aco.arrays.histogram import bucket_of
from aco.daemon.engine.types import AlikeTimes, Shape
from aco.daemon.live_times import histogram_of_counts
from aco.govern.history.detectors import Alert, Monitor

# A median of fewer steps is too noisy for the detectors.
_STEPS_OF_A_POINT = 5
_REMEMBERED_POINTS = 128
_MOST_CLASSES = 128
# A class's reference is the median of its latest ticks that are at least this old.
_REFERENCE_AGE_NS, _REFERENCE_TICKS, _FEWEST_REFERENCE_TICKS = 20 * 10**9, 64, 3
# Ratios are kept in histograms of durations, where this stands for 1.
_ONE = 10**6


class DriftAlert(NamedTuple):
    alert: Alert
    since_ns: int
    by_gpu_time: bool
    # The class of the steps, and the id of one of them.
    shape: Shape = ()
    step_id: int | None = None


class _Medians:
    """Feeds the detectors one median at a time, of either host times or GPU times."""

    def __init__(self, since_ns: int) -> None:
        self.median_ns: int | None = None
        self.waiting: Counter[int] = Counter()
        self._since_ns = since_ns
        self._monitor = Monitor()
        self._points_since_ns: deque[int] = deque(maxlen=_REMEMBERED_POINTS)

    def tick(self, time_ns: int) -> tuple[Alert, int] | None:
        """Returns any alert, with the time at which its change began."""
        if self.waiting.total() < _STEPS_OF_A_POINT:
            return None
        self.median_ns = histogram_of_counts(self.waiting).percentile_ns(50)
        self._points_since_ns.append(self._since_ns)
        self.waiting, self._since_ns = Counter(), time_ns
        if alert := self._monitor.feed(self.median_ns or 0):
            back = min(alert.index - alert.since + 1, len(self._points_since_ns))
            return alert, self._points_since_ns[-back]
        return None


class _Ratios:
    """Watches all classes together, by how each compares with its own past.

    A class needs 50 steps to teach its own detectors, which takes long if steps are slow or varied.
    """

    def __init__(self, since_ns: int) -> None:
        self._medians = _Medians(since_ns)
        # For each class, the time and the median of its latest ticks.
        self.past: dict[Shape, deque[tuple[int, int]]] = {}
        self._latest: tuple[Shape, int | None, float] = (), None, 0

    def add(
        self, shape: Shape, counts: Mapping[int, int], step_id: int | None, time_ns: int
    ) -> None:
        median_ns = histogram_of_counts(counts).percentile_ns(50) or 0
        past = self.past.setdefault(shape, deque(maxlen=_REFERENCE_TICKS))
        earlier = [ns for then_ns, ns in past if ns and time_ns - then_ns >= _REFERENCE_AGE_NS]
        if not past or past[-1][0] != time_ns:
            past.append((time_ns, median_ns))
        if len(earlier) >= _FEWEST_REFERENCE_TICKS:
            ratio = min(median_ns / median(earlier), _ONE)
            self._medians.waiting[int(bucket_of(round(_ONE * ratio)))] += sum(counts.values())
            self._latest = shape, step_id, median(earlier)

    def tick(self, time_ns: int) -> DriftAlert | None:
        """An alert, in terms of the latest class. A return from faster than the past is none."""
        if (found := self._medians.tick(time_ns)) is None:
            return None
        (alert, since_ns), (shape, step_id, usual_ns) = found, self._latest
        ratio = alert.level / max(alert.baseline, _ONE)
        alert = replace(
            alert, baseline=usual_ns, level=usual_ns * ratio, change_pct=100 * (ratio - 1)
        )
        return DriftAlert(alert, since_ns, False, shape, step_id)


class Drift:
    def __init__(self, since_ns: int) -> None:
        self._since_ns = since_ns
        # The medians of the host's and the GPU's times. The class that was used last comes last.
        self._classes: dict[Shape, tuple[_Medians, _Medians]] = {}
        self._latest_ids: dict[Shape, int | None] = {}
        self._ratios = _Ratios(since_ns)

    def add(self, classes: Mapping[Shape, AlikeTimes]) -> None:
        for shape, (host, device, step_id) in classes.items():
            known = self._classes.pop(shape, None)
            self._classes[shape] = known or (_Medians(self._since_ns), _Medians(self._since_ns))
            for medians, counts in zip(self._classes[shape], (host, device), strict=True):
                medians.waiting.update(counts)
            self._latest_ids[shape] = step_id
            if len(self._classes) > 1 and host:
                self._ratios.add(shape, host, step_id, self._since_ns)
        for shape in list(self._classes)[:-_MOST_CLASSES]:
            del self._classes[shape]
            self._latest_ids.pop(shape, None)
            self._ratios.past.pop(shape, None)

    def tick(self, time_ns: int) -> list[DriftAlert]:
        """Feed the detectors. A GPU's alert comes first: the host's time only follows it."""
        shifts = []
        for shape, step_id in self._latest_ids.items():
            host, device = self._classes[shape]
            of_host, of_device = host.tick(time_ns), device.tick(time_ns)
            if of_device and gpu_sets_pace(of_device[0].level, host.median_ns):
                shifts.append(DriftAlert(*of_device, True, shape, step_id))
            if of_host:
                shifts.append(DriftAlert(*of_host, False, shape, step_id))
        if self._latest_ids and (together := self._ratios.tick(time_ns)) and not shifts:
            shifts.append(together)
        self._latest_ids, self._since_ns = {}, time_ns
        return shifts
