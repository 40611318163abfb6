"""The slowest requests, each split into parts that add up to its duration."""

from dataclasses import replace

import numpy as np

from aco.analyze.serving.engine import Engine, EngineSteps, find_engines, read_engine_steps
from aco.analyze.serving.requests import Requests, read_requests
from aco.analyze.serving.results import Part, SlowRequest
from aco.analyze.serving.shares import Share, Shares, divide
from aco.analyze.serving.slow_steps import SlowSteps
from aco.analyze.time_lost.accounts import Accounts
from aco.arrays.integers import NULL
from aco.store.bundle import Bundle

SHOWN = 10
# A part is the cause if it exceeds its usual time by this share of the usual request's duration.
_NAMED_SHARE = 0.1
_AS_THEY_ARE = [share for share in Share if share < Share.SLOW_HOST and share != Share.LARGER_BATCH]


def slowest_requests(
    bundle: Bundle,
    accounts: Accounts | None,
    requests: Requests,
    steps: EngineSteps,
    is_chosen: np.ndarray,
    count: int = SHOWN,
) -> list[SlowRequest]:
    """Explain the longest of the chosen requests. The others show what is usual."""
    chosen = np.flatnonzero(is_chosen)
    chosen = chosen[np.argsort(-requests.duration_ns[chosen], kind="stable")[:count]]
    if len(chosen) == 0:
        return []
    engines = find_engines(steps)
    slow_steps, found = SlowSteps(bundle, accounts, engines), []
    for name in dict.fromkeys(requests.name[chosen]):
        peers = np.flatnonzero(is_peer := requests.name == name)
        shares = divide(requests[is_peer], engines)
        for index in np.flatnonzero(np.isin(peers, chosen)).tolist():
            found.append(_explain(shares, index, slow_steps, engines))
    return sorted(found, key=lambda request: -request.duration_ns)


def explain_request(bundle: Bundle, accounts: Accounts | None, step_id: int) -> SlowRequest | None:
    """Explain one step, if it is a request."""
    requests = read_requests(bundle)
    if not (is_chosen := requests.step_id == step_id).any():
        return None
    return slowest_requests(bundle, accounts, requests, read_engine_steps(bundle), is_chosen)[0]


def _explain(
    shares: Shares, index: int, slow_steps: SlowSteps, engines: list[Engine]
) -> SlowRequest:
    requests = shares.requests
    duration_ns = int(requests.duration_ns[index])
    times_ns, usual_ns = shares.times_ns[:, index], shares.usual_ns[:, index]
    by_cause = {
        own.name.lower(): Part(own.name.lower(), round(times_ns[own]), round(usual_ns[own]))
        for own in _AS_THEY_ARE
    }
    if requests.is_open[index] and (stalled := by_cause["stalled"]).ns:
        code = slow_steps.stalled_in(int(requests.step_id[index]), stalled.ns)
        by_cause["stalled"] = replace(stalled, code=code)
    for part in slow_steps.parts(shares, index):
        before = by_cause.get(part.cause)
        by_cause[part.cause] = replace(before, ns=before.ns + part.ns) if before else part
    # Anything under a microsecond is rounding.
    parts = sorted((own for own in by_cause.values() if own.ns >= 1000), key=lambda own: -own.ns)
    largest, *others = parts or [Part("unexplained", 0)]
    parts = [replace(largest, ns=duration_ns - sum(part.ns for part in others)), *others]
    most = max(parts, key=lambda part: part.ns - part.usual_ns)
    least_ns = max(_NAMED_SHARE * shares.usual_duration_ns, 1000)

    def known(values: np.ndarray) -> int | None:
        return None if values[index] == NULL else int(values[index])

    return SlowRequest(
        request_id=requests.request_id[index],
        duration_ns=duration_ns,
        cause=most.cause if most.ns - most.usual_ns >= least_ns else None,
        parts=parts,
        name=requests.name[index],
        step_id=int(requests.step_id[index]),
        start_ns=int(requests.start_ns[index]),
        usual_ns=shares.usual_duration_ns,
        is_open=bool(requests.is_open[index]),
        prompt_tokens=known(requests.prompt_tokens),
        cached_tokens=known(requests.cached_tokens),
        output_tokens=known(requests.output_tokens),
        usual_prompt_tokens=shares.usual_prompt_tokens,
        usual_output_tokens=shares.usual_output_tokens,
        ttft_ns=known(requests.ttft_ns),
        preemptions=known(requests.preemptions),
        finish_reason=requests.finish_reason[index],
        queued_behind=_queued_behind(shares, index, engines),
        requests_ahead=known(requests.requests_ahead),
    )


def _queued_behind(shares: Shares, index: int, engines: list[Engine]) -> int | None:
    """The median batch size of the steps that ran while the request was queued."""
    if shares.engines[index] < 0:
        return None
    engine, moments = engines[shares.engines[index]], shares.moments
    has_begun = shares.requests.prefill_ns[index] != NULL
    until = moments.scheduled if has_begun else moments.end
    sizes = engine.steps.batch_size[engine.rows_during(moments.queued[index], until[index])]
    sizes = sizes[sizes != NULL]
    return int(np.quantile(sizes, 0.5, method="higher")) if len(sizes) else None
