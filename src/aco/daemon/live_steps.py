"""Live figures for one step name of one service: totals, a sliding window and drift detectors."""

from collections import Counter, deque
from dataclasses import dataclass, field

from aco.analyze.pace import why_pace_is_unknown
from aco.arrays.histogram import Histogram
from aco.daemon.drift import Drift, DriftAlert
from aco.daemon.engine.types import OpenWait, Rollup
from aco.daemon.live_serving import LiveServing
from aco.daemon.live_times import counts_at_most, histogram_of_counts
from aco.govern.daemon_status import GpuTimeStatus, StepStatus
from aco.govern.sla.evaluate import Figures

_ENGINE_PHASES = {("phase", name) for name in ("prefill", "decode", "mixed")}


@dataclass
class _Tally:
    """Histograms and sums of the steps since some time."""

    since_ns: int
    buckets: Counter[int] = field(default_factory=Counter)
    count: int = 0
    failed: int = 0
    items: int = 0
    total_ns: int = 0
    device_buckets: Counter[int] = field(default_factory=Counter)
    device_total_ns: int = 0
    untimed: Counter[str] = field(default_factory=Counter)

    def add(self, other: "_Tally") -> None:
        self.buckets.update(other.buckets)
        self.device_buckets.update(other.device_buckets)
        self.untimed.update(other.untimed)
        self._add_sums(other, 1)

    def remove(self, other: "_Tally") -> None:
        self.buckets -= other.buckets
        self.device_buckets -= other.device_buckets
        self.untimed -= other.untimed
        self._add_sums(other, -1)

    def _add_sums(self, other: "_Tally", sign: int) -> None:
        self.count += sign * other.count
        self.failed += sign * other.failed
        self.items += sign * other.items
        self.total_ns += sign * other.total_ns
        self.device_total_ns += sign * other.device_total_ns

    def histogram(self) -> Histogram:
        return histogram_of_counts(self.buckets)


class LiveSteps:
    """The steps of one name. What `add` is given takes effect at the next `tick`."""

    def __init__(self, name: str, since_ns: int) -> None:
        self.name = name
        self.active_ns = self._ticked_ns = since_ns
        self._whole, self._window, self._latest = (_Tally(since_ns) for _ in range(3))
        self._ticks: deque[_Tally] = deque()
        self._drift = Drift(since_ns)
        self._is_shaped = False
        # Whether these are the steps of a server's engine, which work on batches of requests.
        self.is_of_engine = False
        self._serving: LiveServing | None = None
        self._waits: list[OpenWait] = []
        self._latest_waits: list[OpenWait] = []

    @property
    def recent_count(self) -> int:
        """How many steps are in the window or still open."""
        open_count = len(self._latest_waits or self._waits)
        return self._window.count + self._latest.count + open_count

    def add(self, rollup: Rollup, is_recent: bool = True) -> None:
        """Add a roll-up. Steps that are not recent count in the totals, but not in the window."""
        buckets = Counter(dict(zip(rollup.buckets, rollup.counts, strict=True)))
        device = Counter(dict(zip(rollup.device_buckets, rollup.device_counts, strict=True)))
        sums = rollup.count, rollup.failed, rollup.items or 0, rollup.total_ns
        untimed = Counter(rollup.device_untimed)
        tally = self._latest if is_recent else self._whole
        tally.add(_Tally(0, buckets, *sums, device, rollup.device_total_ns, untimed))
        if rollup.serving:
            self._serving = self._serving or LiveServing(self._ticked_ns)
            self._serving.add(rollup.serving, is_recent)
        self._is_shaped |= rollup.alike is not None
        if rollup.alike:
            self.is_of_engine |= any(not _ENGINE_PHASES.isdisjoint(own) for own in rollup.alike)
            self._drift.add(rollup.alike)

    def add_open(self, waits: list[OpenWait]) -> None:
        """Add the waits of open steps. They count from the next tick until the one after."""
        self._latest_waits += waits

    def take_over(self, other: "LiveSteps") -> None:
        """Add the steps that `other` was given since its last tick."""
        self._latest.add(other._latest)
        self.add_open(other._latest_waits)
        self._is_shaped |= other._is_shaped
        if other._serving:
            self._serving = self._serving or LiveServing(self._ticked_ns)
            self._serving.take_over(other._serving)

    def tick(self, time_ns: int, window_ns: int) -> list[DriftAlert]:
        """Take in the steps added since the last tick, slide the window, and return any alerts."""
        latest, self._latest = self._latest, _Tally(time_ns)
        self._waits, self._latest_waits = self._latest_waits, []
        self._ticked_ns = time_ns
        if self._waits or (self._serving and self._serving.has_news):
            self.active_ns = time_ns
        if self._serving:
            self._serving.tick(time_ns, window_ns)
        if latest.count or latest.device_buckets or latest.untimed:
            self.active_ns = time_ns
            self._ticks.append(latest)
            self._whole.add(latest)
            self._window.add(latest)
            if not self._is_shaped:
                self._drift.add({(): (latest.buckets, latest.device_buckets, None)})
        self._window.since_ns = max(time_ns - window_ns, self._window.since_ns)
        while self._ticks and self._ticks[0].since_ns < self._window.since_ns:
            self._window.remove(self._ticks.popleft())
        return self._drift.tick(time_ns)

    def usual_ns(self) -> int:
        """The median of the window, or of all steps if the window has none."""
        return (self._window if self._window.count else self._whole).histogram().percentile_ns(
            50
        ) or 0

    def figures(self) -> Figures:
        """The window's figures. Rates are unknown until it is full, as at a service's start."""
        window, is_full = self._window, self._window.since_ns > self._whole.since_ns
        return Figures(
            step=self.name,
            latency=window.histogram(),
            total_ns=window.total_ns,
            failed=window.failed,
            items=window.items if self._whole.items else None,
            window_ns=self._window_ns() if is_full else None,
            device_latency=histogram_of_counts(window.device_buckets)
            if window.device_buckets
            else None,
            unknown_pace=why_pace_is_unknown(window.untimed, max(window.count, 1)),
            open_ages_ns=[wait.age_ns for wait in self._waits],
            serving=self._serving.figures(self._waits) if self._serving else None,
        )

    def _window_ns(self) -> int:
        """The time that the window really covers, which is a whole number of ticks."""
        first_ns = self._ticks[0].since_ns if self._ticks else self._window.since_ns
        return self._ticked_ns - min(first_ns, self._window.since_ns + 10**9)

    def status(self, label: str) -> StepStatus:
        recent, recent_device = (
            self._window.histogram(),
            histogram_of_counts(self._window.device_buckets),
        )
        return StepStatus(
            name=label,
            count=self._whole.count,
            failed=self._whole.failed,
            items=self._whole.items,
            total_ns=self._whole.total_ns,
            at_most=counts_at_most(self._whole.histogram()),
            rate_hz=self._window.count * 1e9 / max(self._window_ns(), 1),
            median_ns=recent.percentile_ns(50),
            p99_ns=recent.percentile_ns(99),
            device_median_ns=recent_device.percentile_ns(50),
            device_p99_ns=recent_device.percentile_ns(99),
            device_times=self._device_times(),
            recent_failed=self._window.failed,
            serving=self._serving.status(self._window_ns()) if self._serving else None,
        )

    def _device_times(self) -> GpuTimeStatus | None:
        if not self._whole.device_buckets:
            return None
        whole = histogram_of_counts(self._whole.device_buckets)
        return GpuTimeStatus(whole.count, self._whole.device_total_ns, counts_at_most(whole))
