"""Names the causes of the time that a request lost to steps which were slower than their like."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.bottleneck.clocks import measure_clocks
from aco.analyze.code.open_steps import OpenStep, find_open_steps
from aco.analyze.code.profile import Place
from aco.analyze.code.samples import read_samples
from aco.analyze.serving.costs import QUANTILE, usual_of
from aco.analyze.serving.engine import Engine, Use
from aco.analyze.serving.requests import PHASES
from aco.analyze.serving.results import Part
from aco.analyze.serving.shares import Share, Shares
from aco.analyze.time_lost.accounts import Accounts
from aco.analyze.time_lost.causes import HOST_COMPUTE, UNEXPLAINED
from aco.analyze.time_lost.losses import Culprit
from aco.analyze.time_lost.slowest import compare_steps
from aco.arrays.columns import by_text, total
from aco.arrays.integers import groups, integers
from aco.store.bundle import Bundle

SLOW_STEPS, BETWEEN_STEPS = "slow_steps", "between_steps"
_SCHEDULER_STEPS = ("vllm.schedule", "vllm.update")
# More work shows as one of these, depending on whether the thread does it or sleeps for it.
_WORK = (HOST_COMPUTE, "blocked", UNEXPLAINED)
_PEERS = 21
_PLACES = 3
# A cause with less than this share of a request's time is not worth a line of its own.
_NAMED_SHARE = 0.02
# Only the slowest steps are compared. Their causes stand for a little more time than theirs.
_MOST_STRETCH = 1.25
_THROTTLED_SHARE = 0.1


class SlowSteps:
    """Explains requests' shares of slow steps, with the analysis of time lost."""

    def __init__(self, bundle: Bundle, accounts: Accounts | None, engines: list[Engine]) -> None:
        self._bundle, self._accounts, self._engines = bundle, accounts, engines

    def parts(self, shares: Shares, index: int) -> list[Part]:
        """The parts that add up to one request's SLOW_HOST, SLOW_GPU, BETWEEN and LARGER_BATCH."""
        times_ns, moments = shares.times_ns[:, index], shares.moments
        window = int(moments.scheduled[index]), int(moments.end[index])
        least_ns = _NAMED_SHARE * shares.requests.duration_ns[index]
        slow_ns, larger_ns = times_ns[Share.SLOW_HOST], times_ns[Share.LARGER_BATCH]
        parts = []
        if not (has_engine := bool(shares.engines[index] >= 0)):
            found = self._of_request(shares, index) if slow_ns >= least_ns else []
        else:
            engine = self._engines[shares.engines[index]]
            found = self._of_engine(engine, *window) if slow_ns + larger_ns >= least_ns else []
            parts += self._between(times_ns[Share.BETWEEN], least_ns, *window)
            if gpu_ns := round(times_ns[Share.SLOW_GPU]):
                parts.append(Part(self._gpu_cause(*window), gpu_ns, slowed_steps=True))

        if _total_ns(found) < slow_ns:
            found = _scaled(found, min(slow_ns, _MOST_STRETCH * _total_ns(found)))
        losses = [part for part in found if part.cause not in _WORK]
        work = [part for part in found if part.cause in _WORK]
        # If batches were larger only while the host was in trouble, their usual cost includes it.
        lost_ns = min(_total_ns(losses), slow_ns + larger_ns)
        left_ns = max(slow_ns - lost_ns, 0)
        work_ns = min(_total_ns(work), left_ns)
        parts += [
            *_scaled(losses, lost_ns),
            *_scaled(work, work_ns),
            Part(SLOW_STEPS, round(left_ns - work_ns)),
            Part("larger_batch", round(slow_ns + larger_ns - lost_ns - left_ns)),
        ]
        return _merged(
            [
                Part(SLOW_STEPS, part.ns)
                if part.slowed_steps and (part.cause == UNEXPLAINED or part.ns < least_ns)
                else replace(part, slowed_steps=part.slowed_steps and has_engine)
                for part in _merged(parts)
            ]
        )

    def stalled_in(self, step_id: int, stalled_ns: int) -> list[Place]:
        """Where an open request is stuck: in its own code, or in the engine's open step."""
        for step in self._open_steps:
            is_engines = step.attributes.get("phase") in PHASES or step.name in _SCHEDULER_STEPS
            if step.place and step.state and (is_engines or step.step_id == step_id):
                at = step.place
                return [Place(at.function, at.file, at.line, stalled_ns, step.stack[0], step.state)]
        return []

    def _of_request(self, shares: Shares, index: int) -> list[Part]:
        """Compare a request that did its own work with those that had as much to do."""
        slow_ns = shares.times_ns[Share.SLOW_HOST]
        expected_ns = shares.requests.duration_ns - slow_ns
        is_usual = ~shares.requests.is_open & (np.arange(len(slow_ns)) != index)
        rates = slow_ns / np.maximum(expected_ns, 1)
        peers = _nearest(expected_ns, expected_ns[index], is_usual & (rates <= usual_of(rates)))
        if len(peers) == 0:
            return []
        ids, more_ns = shares.requests.step_id, expected_ns[index] - np.median(expected_ns[peers])
        return self._compare(ids[[index]], ids[peers], more_ns)

    def _of_engine(self, engine: Engine, start_ns: int, end_ns: int) -> list[Part]:
        """Compare the engine's slow steps in an interval with usual ones of the same phases."""
        rows, uses_ns, found = engine.rows_during(start_ns, end_ns), engine.uses_ns, []
        extra_ns = uses_ns[Use.SLOW_HOST] + uses_ns[Use.LARGER_BATCH]
        rows = _most_of(rows, extra_ns[rows])
        rates = extra_ns / np.maximum(engine.expected_ns, 1)
        ids, phases = engine.steps.step_id, engine.steps.phase
        for phase in np.unique(phases[rows]):
            slow, is_peer = rows[phases[rows] == phase], phases == phase
            is_peer[slow] = False
            is_peer &= rates <= usual_of(rates[is_peer])
            expected_ns = engine.expected_ns[slow].mean()
            if len(peers := _nearest(engine.expected_ns, expected_ns, is_peer)):
                more_ns = expected_ns - np.median(engine.expected_ns[peers])
                parts = self._compare(ids[slow], ids[peers], more_ns)
                found += _scaled(parts, min(_total_ns(parts), extra_ns[slow].sum()))
        return found

    def _between(
        self, between_ns: float, least_ns: float, start_ns: int, end_ns: int
    ) -> list[Part]:
        """Explain long gaps between an engine's steps by its scheduler's steps."""
        found = []
        for steps in self._scheduler_steps if between_ns >= least_ns else ():
            starts, ends, ids = (integers(steps, key) for key in ("start_ns", "end_ns", "step_id"))
            extra_ns = ends - starts - usual_of(ends - starts, QUANTILE)
            inside = np.flatnonzero((ends > start_ns) & (starts < end_ns))
            if extra_ns[inside].sum() >= least_ns:
                slow, usual = _most_of(inside, extra_ns[inside]), np.flatnonzero(extra_ns <= 0)
                found += self._compare(ids[slow], ids[usual], 0)
        named_ns = min(_total_ns(found), between_ns)
        rest = UNEXPLAINED if self._lacks_steps else BETWEEN_STEPS
        return [*_scaled(found, named_ns), Part(rest, round(between_ns - named_ns))]

    def _compare(self, slow_ids: np.ndarray, usual_ids: np.ndarray, more_ns: float) -> list[Part]:
        """The extra time of some steps by cause, less `more_ns` of work that each had to do."""
        if (accounts := self._accounts) is None:
            return []
        slow, usual = map(accounts.evidence.steps.rows_with, (slow_ids, usual_ids))
        if not (len(slow) and len(usual)):
            return []
        step = compare_steps(accounts, slow, usual)
        extra_ns = {cause: float(time_ns) for cause, time_ns in step.extra_ns.items()}
        for cause in sorted(set(_WORK) & extra_ns.keys(), key=lambda own: -extra_ns[own]):
            due_ns = min(max(more_ns, 0), extra_ns[cause])
            extra_ns[cause], more_ns = extra_ns[cause] - due_ns, more_ns - due_ns
        culprits = {loss.cause: loss.culprits for loss in step.time_lost}
        with_code = max(
            extra_ns.keys() & {*_WORK, "event_loop"}, key=extra_ns.__getitem__, default=""
        )
        return [
            _times(
                Part(
                    cause,
                    round(time_ns),
                    slowed_steps=True,
                    code=list(step.code) if cause == with_code else [],
                    culprits=culprits.get(cause, []),
                ),
                len(slow),
            )
            for cause, time_ns in extra_ns.items()
            if time_ns >= 1
        ]

    def _gpu_cause(self, start_ns: int, end_ns: int) -> str:
        times = pc.field("start_ns")
        samples = self._gpu_samples.filter((times >= start_ns) & (times <= end_ns))
        no_kernels = pa.table({"device": pa.array([], pa.int64())})
        clocks = measure_clocks(samples, self._bundle.table("devices"), no_kernels)
        is_throttled = clocks and clocks.thermal_loss + clocks.power_loss >= _THROTTLED_SHARE
        return "gpu_throttling" if is_throttled else "gpu_time"

    @cached_property
    def _open_steps(self) -> list[OpenStep]:
        return find_open_steps(self._bundle, read_samples(self._bundle))

    @cached_property
    def _gpu_samples(self) -> pa.Table:
        return self._bundle.table("gpu_events")

    @cached_property
    def _scheduler_steps(self) -> list[pa.Table]:
        steps = self._bundle.table("steps", ["name", "step_id", "start_ns", "end_ns", "pid"])
        named = (steps.filter(by_text(steps, "name", name.__eq__)) for name in _SCHEDULER_STEPS)
        return [own.take(rows) for own in named for rows in groups(integers(own, "pid")).values()]

    @cached_property
    def _lacks_steps(self) -> bool:
        """Whether some steps have no rows, so that a gap between two rows may not be a real one."""
        counted = total(self._bundle.table("rollups", ["count"]), "count") or 0
        is_thinned = counted > self._bundle.table("steps", ["step_id"]).num_rows
        return is_thinned or any(map(self._bundle.metadata.dropped.get, ("steps", "attributes")))


def _most_of(rows: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """The fewest rows that have nine tenths of the amounts."""
    order = np.argsort(-amounts)[: np.count_nonzero(amounts > 0)]
    count = np.searchsorted(amounts[order].cumsum(), 0.9 * amounts[order].sum()) + 1
    return np.sort(rows[order[:count]])


def _nearest(values: np.ndarray, wanted: float, is_allowed: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(is_allowed)
    count = min(max(len(rows) // 3, 1), _PEERS)
    return rows[np.argsort(np.abs(values[rows] - wanted), kind="stable")[:count]]


def _total_ns(parts: list[Part]) -> int:
    return sum(part.ns for part in parts)


def _times(part: Part, factor: float) -> Part:
    time_ns = round(part.ns * factor)
    return replace(
        part,
        ns=time_ns,
        code=[replace(own, ns=min(round(own.ns * factor), time_ns)) for own in part.code],
        culprits=[replace(own, ns=round(own.ns * factor)) for own in part.culprits],
    )


def _scaled(parts: list[Part], total_ns: float) -> list[Part]:
    return [_times(part, total_ns / max(_total_ns(parts), 1)) for part in parts]


def _merged(parts: list[Part]) -> list[Part]:
    """One part for each cause, which has each function and each culprit once."""
    by_cause = defaultdict(list)
    for part in parts:
        by_cause[part.cause].append(part)
    merged = []
    for own in by_cause.values():
        places = {(at.function, at.file): at for part in own[::-1] for at in part.code}
        tasks = {(task.pid, task.tid): task for part in own for task in part.culprits}
        in_code, behind = Counter[tuple[object, ...]](), Counter[tuple[object, ...]]()
        for part in own:
            in_code.update({(at.function, at.file): at.ns for at in part.code})
            behind.update({(task.pid, task.tid): task.ns for task in part.culprits})
        code = sorted((replace(at, ns=in_code[key]) for key, at in places.items()), key=_by_time)
        culprits = sorted((replace(at, ns=behind[key]) for key, at in tasks.items()), key=_by_time)
        merged.append(
            replace(own[0], ns=_total_ns(own), code=code[:_PLACES], culprits=culprits[:_PLACES])
        )
    return merged


def _by_time(entry: Place | Culprit) -> int:
    return -entry.ns
