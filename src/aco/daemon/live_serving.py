"""Live figures for the steps of one name that are requests: tokens, their times, and queues."""

from collections import Counter, deque
from dataclasses import dataclass, field

import numpy as np

from aco.daemon.engine.types import OpenWait, ServingRollup
from aco.daemon.live_times import counts_at_most, histogram_of_counts
from aco.govern.daemon_status import ServingStatus, TimesStatus
from aco.govern.sla.serving import Outcomes, ServingFigures

_TIMES = ("ttft", "inter_token", "queue")
_COUNTS = ("output_tokens", "prompt_tokens", "preemptions", "requests")
# Of `ServingRollup.outcomes`.
_COLUMNS = ("duration_ns", "ttft_ns", "mean_gap_ns", "output_tokens", "failed")
# Past this many in the window, goodput is judged on an even sample of each tick's requests.
_MOST_OUTCOMES = 1 << 13
# Past this many, it is inconclusive.
_MOST_REQUESTS = 1 << 19


@dataclass
class _Sums:
    buckets: dict[str, Counter[int]] = field(
        default_factory=lambda: {name: Counter() for name in _TIMES}
    )
    # Each of _COUNTS, and the total nanoseconds of each of _TIMES.
    totals: Counter[str] = field(default_factory=Counter)

    def add(self, other: "_Sums") -> None:
        self.totals += other.totals
        for name in _TIMES:
            self.buckets[name].update(other.buckets[name])

    def remove(self, other: "_Sums") -> None:
        self.totals -= other.totals
        for name in _TIMES:
            self.buckets[name] -= other.buckets[name]


@dataclass
class _Tick:
    since_ns: int
    sums: _Sums = field(default_factory=_Sums)
    outcomes: np.ndarray = field(default_factory=lambda: np.empty((0, len(_COLUMNS)), np.int64))


class LiveServing:
    """What `add` is given takes effect at the next `tick`, as in `LiveSteps`."""

    def __init__(self, since_ns: int) -> None:
        self._whole, self._window, self._latest = _Sums(), _Sums(), _Tick(since_ns)
        self._ticks: deque[_Tick] = deque()

    @property
    def has_news(self) -> bool:
        return bool(self._latest.sums.totals)

    def add(self, rollup: ServingRollup, is_recent: bool) -> None:
        times = {name: getattr(rollup, name) for name in _TIMES}
        sums = _Sums(
            {name: Counter(counts) for name, (counts, _) in times.items()},
            Counter({name: total_ns for name, (_, total_ns) in times.items()})
            + Counter({name: getattr(rollup, name) for name in _COUNTS}),
        )
        if is_recent:
            outcomes = np.frombuffer(rollup.outcomes, np.int64).reshape(-1, len(_COLUMNS))
            self._add_to_latest(_Tick(0, sums, outcomes))
        else:
            self._whole.add(sums)

    def take_over(self, other: "LiveServing") -> None:
        self._add_to_latest(other._latest)

    def _add_to_latest(self, more: _Tick) -> None:
        self._latest.sums.add(more.sums)
        self._latest.outcomes = np.concatenate([self._latest.outcomes, more.outcomes])

    def tick(self, time_ns: int, window_ns: int) -> None:
        latest, self._latest = self._latest, _Tick(time_ns)
        if latest.sums.totals:
            most = max(_MOST_OUTCOMES * 10**9 // window_ns, 1)
            if sum(len(own.outcomes) for own in (*self._ticks, latest)) > _MOST_OUTCOMES:
                latest.outcomes = latest.outcomes[:: len(latest.outcomes) // most + 1].copy()
            self._ticks.append(latest)
            self._whole.add(latest.sums)
            self._window.add(latest.sums)
        while self._ticks and self._ticks[0].since_ns < time_ns - window_ns:
            self._window.remove(self._ticks.popleft().sums)

    def figures(self, waits: list[OpenWait]) -> ServingFigures:
        """The window's figures, with the waits of the requests that are still open."""
        unanswered_ns = [wait.age_ns for wait in waits if wait.silent_ns is None]
        ttft, inter_token, queue = (
            histogram_of_counts(counts) if counts else None
            for counts in self._window.buckets.values()
        )
        return ServingFigures(
            ttft=ttft,
            inter_token=inter_token,
            queue=queue,
            output_tokens=self._window.totals["output_tokens"],
            outcomes=self._outcomes(waits),
            # Requests that only report a queue have no first token to wait for.
            unanswered_ns=unanswered_ns if self._whole.buckets["ttft"] else (),
            silent_ns=[wait.silent_ns for wait in waits if wait.silent_ns is not None],
        )

    def _outcomes(self, waits: list[OpenWait]) -> Outcomes | None:
        if self._window.totals["requests"] > _MOST_REQUESTS:
            return None
        parts = []
        for tick in self._ticks:
            # A sample stands for all of its tick's requests.
            if (count := tick.sums.totals["requests"]) and len(tick.outcomes):
                parts.append(tick.outcomes[np.arange(count) * len(tick.outcomes) // count])
        unfinished = [
            (wait.age_ns, wait.age_ns if wait.silent_ns is None else wait.ttft_ns or -1, -1, 0, 0)
            for wait in waits
        ]
        rows = np.concatenate([*parts, np.array(unfinished, np.int64).reshape(-1, len(_COLUMNS))])
        is_finished = np.arange(len(rows)) < len(rows) - len(unfinished)
        duration_ns, ttft_ns, mean_gap_ns, _, failed = rows.T
        return Outcomes(duration_ns, ttft_ns, mean_gap_ns, failed, is_finished)

    def status(self, window_ns: int) -> ServingStatus:
        return ServingStatus(
            requests=self._whole.totals["requests"],
            output_tokens=self._whole.totals["output_tokens"],
            prompt_tokens=self._whole.totals["prompt_tokens"],
            preemptions=self._whole.totals["preemptions"],
            tokens_per_s=self._window.totals["output_tokens"] * 1e9 / max(window_ns, 1),
            recent_preemptions=self._window.totals["preemptions"],
            ttft=self._times("ttft"),
            inter_token=self._times("inter_token"),
            queue=self._times("queue"),
        )

    def _times(self, name: str) -> TimesStatus | None:
        if not self._whole.buckets[name]:
            return None
        whole = histogram_of_counts(self._whole.buckets[name])
        recent = histogram_of_counts(self._window.buckets[name])
        return TimesStatus(
            whole.count,
            self._whole.totals[name],
            counts_at_most(whole),
            recent.percentile_ns(50),
            recent.percentile_ns(99),
        )
