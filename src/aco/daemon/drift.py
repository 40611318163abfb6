"""Watches the median of one step name for lasting shifts, apart for each class of like steps."""

from collections import Counter, deque
from collections.abc import Mapping
from typing import NamedTuple

from aco.analyze.pace import gpu_sets_pace
from aco.daemon.engine.types import AlikeTimes, Shape
from aco.daemon.live_times import histogram_of_counts
from aco.govern.history.detectors import Alert, Monitor

# A median of fewer steps is too noisy for the detectors.
_STEPS_OF_A_POINT = 5
_REMEMBERED_POINTS = 128
_MOST_CLASSES = 128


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


class Drift:
    def __init__(self, since_ns: int) -> None:
        self._since_ns = since_ns
        # The medians of the host's and the GPU's times. The class that was used last comes last.
        self._classes: dict[Shape, tuple[_Medians, _Medians]] = {}
        self._latest_ids: dict[Shape, int | None] = {}

    def add(self, classes: Mapping[Shape, AlikeTimes]) -> None:
        for shape, (*times, step_id) in classes.items():
            known = self._classes.pop(shape, None)
            self._classes[shape] = known or (_Medians(self._since_ns), _Medians(self._since_ns))
            for medians, counts in zip(self._classes[shape], times, strict=True):
                medians.waiting.update(counts)
            self._latest_ids[shape] = step_id
        for shape in list(self._classes)[:-_MOST_CLASSES]:
            del self._classes[shape]
            self._latest_ids.pop(shape, None)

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
        self._latest_ids, self._since_ns = {}, time_ns
        return shifts
