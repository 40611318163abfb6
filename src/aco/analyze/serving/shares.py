"""Divides the time of every request into shares, and finds what is usual for each share."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from aco.analyze.serving.costs import QUANTILE, fit_costs, usual_of
from aco.analyze.serving.engine import Engine, Use, choose_engines
from aco.analyze.serving.requests import Requests
from aco.arrays.columns import ratio
from aco.arrays.integers import NULL, otherwise

# A request that is running gets a token from each step. After this many without one, it is not.
_MISSED_STEPS = 3
_BATCH_ROWS = 1 << 15


class Share(IntEnum):
    """A share of a request's time. The names of those before SLOW_HOST are causes."""

    INTAKE = 0
    QUEUE = 1
    PREEMPTION = 2
    PREFILL = 3
    LONG_PROMPT = 4
    DECODE = 5
    LONG_OUTPUT = 6
    PREFILL_INTERFERENCE = 7
    LARGER_BATCH = 8
    DELIVERY = 9
    STALLED = 10
    UNEXPLAINED = 11
    # slow_steps.py divides these further.
    SLOW_HOST = 12
    SLOW_GPU = 13
    BETWEEN = 14


_SAME = {
    Use.SLOW_HOST: Share.SLOW_HOST,
    Use.SLOW_GPU: Share.SLOW_GPU,
    Use.BETWEEN: Share.BETWEEN,
}


@dataclass(frozen=True)
class Moments:
    """When each request reached each stage. A stage that is unknown takes no time."""

    start: np.ndarray
    queued: np.ndarray
    scheduled: np.ndarray
    first_token: np.ndarray
    last_token: np.ndarray
    end: np.ndarray

    def __getitem__(self, kept: np.ndarray) -> "Moments":
        return Moments(*(column[kept] for column in vars(self).values()))


@dataclass(frozen=True)
class Shares:
    """The requests of one name. Tables have a row for each `Share`, and a column for each."""

    requests: Requests
    moments: Moments
    # The index of each request's engine, or -1.
    engines: np.ndarray
    times_ns: np.ndarray
    usual_ns: np.ndarray
    usual_duration_ns: int
    usual_prompt_tokens: int | None
    usual_output_tokens: int | None


def divide(requests: Requests, engines: list[Engine]) -> Shares:
    """Divide requests that share a name."""
    moments = moments_of(requests)
    chosen = choose_engines(engines, moments.scheduled, moments.start, moments.end)
    times_ns = np.zeros((len(Share), len(requests)))
    times_ns[Share.INTAKE] = moments.queued - moments.start
    times_ns[Share.QUEUE] = moments.scheduled - moments.queued
    for index in np.unique(chosen).tolist():
        own = chosen == index
        if own.all() and index < 0:
            times_ns += _alone(requests, moments)
        elif index < 0:
            times_ns[:, own] += _alone(requests[own], moments[own])
        else:
            for rows in np.array_split(np.flatnonzero(own), own.sum() // _BATCH_ROWS + 1):
                times_ns[:, rows] += _in_engine(requests[rows], moments[rows], engines[index])
    times_ns[Share.UNEXPLAINED] += requests.duration_ns - times_ns.sum(axis=0)

    is_whole = ~_is_unfinished(requests)
    peers = is_whole if is_whole.any() else ~is_whole
    usual_ns = _compare_with_usual(requests, times_ns, peers)
    return Shares(
        requests,
        moments,
        chosen,
        times_ns,
        usual_ns,
        round(usual_of(requests.duration_ns[peers])),
        _usual_count(requests.prompt_tokens[peers]),
        _usual_count(requests.output_tokens[peers]),
    )


def _usual_count(counts: np.ndarray) -> int | None:
    return round(usual_of(counts[counts != NULL])) if (counts != NULL).any() else None


def _is_unfinished(requests: Requests) -> np.ndarray:
    return np.asarray(requests.is_open | requests.failed | (requests.finish_reason == "abort"))


def _computed_tokens(requests: Requests) -> np.ndarray:
    """The prompt's tokens that the prefix cache did not hold."""
    cached = otherwise(requests.cached_tokens, 0)
    return np.asarray(np.maximum(otherwise(requests.prompt_tokens, 0) - cached, 0))


def _later_tokens(requests: Requests) -> np.ndarray:
    return np.asarray(np.maximum(otherwise(requests.output_tokens, 0) - requests.first_tokens, 0))


def moments_of(requests: Requests) -> Moments:
    # Without token times, the work of a request that ended is all one stage.
    whole_ns = np.where(_is_unfinished(requests), 0, requests.duration_ns)
    has_tokens = _later_tokens(requests) > 0
    prefill_ns = otherwise(
        requests.prefill_ns, otherwise(requests.compute_ns, whole_ns * ~has_tokens)
    )
    decode_ns = otherwise(requests.decode_ns, whole_ns * has_tokens)
    stages = [requests.start_ns, requests.intake_ns, requests.queue_ns, prefill_ns, decode_ns]
    reached = np.cumsum([otherwise(stage, 0) for stage in stages], axis=0)
    return Moments(*np.minimum(reached, requests.end_ns), requests.end_ns)  # type: ignore[call-arg]


def _alone(requests: Requests, moments: Moments) -> np.ndarray:
    """Divide requests that have no engine steps, by what their tokens usually cost."""
    times_ns = np.zeros((len(Share), len(requests)))
    prefill_ns = moments.first_token - moments.scheduled
    decode_ns = moments.last_token - moments.first_token
    times_ns[Share.PREEMPTION] = np.minimum(otherwise(requests.preempted_ns, 0), decode_ns)
    decode_ns = decode_ns - times_ns[Share.PREEMPTION]

    tokens, later = _computed_tokens(requests).astype(float), _later_tokens(requests)
    sizes = np.column_stack([np.ones(len(tokens)), tokens, tokens**2])
    costs = fit_costs(sizes[prefill_ns > 0], prefill_ns[prefill_ns > 0])
    times_ns[Share.PREFILL] = np.minimum(prefill_ns, sizes @ costs)
    gap_ns = usual_of((decode_ns / np.maximum(later, 1))[later > 0], QUANTILE)
    times_ns[Share.DECODE] = np.minimum(decode_ns, gap_ns * later)
    after_ns = moments.end - moments.last_token
    usual_after_ns = np.minimum(after_ns, usual_of(after_ns[~requests.is_open]))
    times_ns[Share.DELIVERY] = usual_after_ns * ~requests.is_open
    times_ns[Share.STALLED] = after_ns * requests.is_open
    times_ns[Share.SLOW_HOST] = moments.end - moments.scheduled - times_ns.sum(axis=0)
    return times_ns


def _in_engine(requests: Requests, moments: Moments, engine: Engine) -> np.ndarray:
    """Divide requests by what their engine did meanwhile. Intake and queue are already counted."""
    times_ns = np.zeros((len(Share), len(requests)))
    paused = np.clip(
        moments.start + otherwise(requests.preempted_at_ns, 0), moments.scheduled, moments.end
    )
    resumed = np.clip(moments.start + otherwise(requests.resumed_at_ns, 0), paused, moments.end)
    # A request that was preempted several times also ran between the first and the last.
    paused_share = ratio(otherwise(requests.preempted_ns, 0), resumed - paused)

    def running(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Charge preemption and slow steps in these intervals. Returns as `Engine.during`."""
        pause = np.clip(paused, starts, ends), np.clip(resumed, starts, ends)
        times_ns[Share.PREEMPTION] += paused_share * (pause[1] - pause[0])
        uses_ns, tokens = (
            whole - paused_share * part
            for whole, part in zip(engine.during(starts, ends), engine.during(*pause), strict=True)
        )
        for use, share in _SAME.items():
            times_ns[share] += uses_ns[use]
        return uses_ns, tokens

    # The engine takes requests in between its steps, so it is the last step that kept one waiting.
    last = np.maximum(np.searchsorted(engine.starts, moments.queued) - 1, 0)
    waited_ns, _ = engine.during(np.maximum(moments.start, engine.starts[last]), moments.queued)
    for use, share in (_SAME | {Use.PREFILL: Share.PREFILL_INTERFERENCE}).items():
        if use != Use.BETWEEN:
            times_ns[share] += waited_ns[use]
            times_ns[Share.INTAKE] -= waited_ns[use]

    uses_ns, tokens = running(moments.scheduled, moments.first_token)
    is_counted = (requests.prompt_tokens != NULL) & (tokens > 0)
    own_ns = uses_ns[Use.PREFILL] * np.where(
        is_counted, ratio(_computed_tokens(requests), tokens), 1
    )
    times_ns[Share.PREFILL] += own_ns + uses_ns[Use.DECODE] + uses_ns[Use.LARGER_BATCH]
    times_ns[Share.PREFILL_INTERFERENCE] += uses_ns[Use.PREFILL] - own_ns

    # What follows an unfinished request's last token is a wait for the next one.
    is_unfinished = _is_unfinished(requests)
    missed = np.searchsorted(engine.ends, moments.end) - np.searchsorted(
        engine.ends, moments.last_token
    )
    has_begun = requests.prefill_ns != NULL
    is_waiting = is_unfinished & (~has_begun | (missed > _MISSED_STEPS))
    decoded = np.where(is_unfinished & ~is_waiting, moments.end, moments.last_token)
    uses_ns, _ = running(moments.first_token, decoded)
    times_ns[Share.DECODE] += uses_ns[Use.DECODE]
    times_ns[Share.LARGER_BATCH] += uses_ns[Use.LARGER_BATCH]
    times_ns[Share.PREFILL_INTERFERENCE] += uses_ns[Use.PREFILL]
    times_ns[Share.DELIVERY] = (moments.end - moments.last_token) * ~is_unfinished

    # vLLM reports a request's queueing and preemption only with its next token. But while the
    # engine only decoded, a request without tokens can only have been waiting.
    uses_ns, _ = running(decoded, np.where(is_waiting, moments.end, decoded))
    others_ns = uses_ns[Use.DECODE] + uses_ns[Use.LARGER_BATCH]
    times_ns[Share.PREEMPTION] += (others_ns + uses_ns[Use.PREFILL]) * has_begun
    times_ns[Share.QUEUE] += others_ns * ~has_begun
    after_ns = moments.end - np.maximum(engine.ends[-1], moments.scheduled)
    times_ns[Share.STALLED] = np.maximum(after_ns, 0) * is_unfinished
    return times_ns


def _compare_with_usual(requests: Requests, times_ns: np.ndarray, peers: np.ndarray) -> np.ndarray:
    """Return what is usual for each share. Also sets the long prompts and outputs in `times_ns`."""
    usual_ns = np.zeros(times_ns.shape)
    for share in (Share.INTAKE, Share.QUEUE, Share.PREEMPTION, Share.DELIVERY, Share.UNEXPLAINED):
        usual_ns[share] = usual_of(times_ns[share, peers], QUANTILE)

    # These grow with a request's work, so it is their rate that is usual.
    stages = [Share.PREFILL, Share.DECODE]
    stages_ns = times_ns[stages]
    work_ns = stages_ns.sum(axis=0)
    shares = (Share.PREFILL_INTERFERENCE, Share.LARGER_BATCH, *_SAME.values())
    rates = {share: times_ns[share] / np.maximum(work_ns, 1) for share in shares}
    usual_ns[Share.PREFILL_INTERFERENCE] = work_ns * usual_of(
        rates[Share.PREFILL_INTERFERENCE][peers], QUANTILE
    )
    for share in shares[1:]:
        noise = np.minimum(rates[share], usual_of(rates[share][peers], QUANTILE))
        times_ns[share] -= noise * work_ns
        times_ns[stages] += noise * stages_ns

    tokens, later = _computed_tokens(requests), _later_tokens(requests)
    # A prompt's cost grows at most with the square of its length.
    most = np.where(tokens > 0, 1 - ratio(np.array(usual_of(tokens[peers])), tokens) ** 2, 0)
    beyond_ns = times_ns[Share.PREFILL] - usual_of(times_ns[Share.PREFILL, peers])
    times_ns[Share.LONG_PROMPT] = np.clip(beyond_ns, 0, most * times_ns[Share.PREFILL])
    times_ns[Share.PREFILL] -= times_ns[Share.LONG_PROMPT]
    times_ns[Share.LONG_OUTPUT] = times_ns[Share.DECODE] * ratio(
        later - usual_of(later[peers]), later
    )
    times_ns[Share.DECODE] -= times_ns[Share.LONG_OUTPUT]
    usual_ns[stages] = times_ns[stages]
    return usual_ns
