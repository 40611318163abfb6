"""Computes the summary's `serving` section."""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.bottleneck.phases import PhaseWork
from aco.analyze.serving.engine import EngineSteps, read_engine_steps
from aco.analyze.serving.latencies import measure_latencies
from aco.analyze.serving.requests import PHASES, Requests, read_requests, read_tokens
from aco.analyze.serving.results import Load, Phase, Serving, Spread
from aco.analyze.serving.slowest import SHOWN, slowest_requests
from aco.analyze.time_lost.accounts import Accounts, open_accounts
from aco.arrays.columns import by_text, total
from aco.arrays.integers import NULL, integers
from aco.store.attributes import attribute_rows, keys_among
from aco.store.bundle import Bundle

# Without tokens or any of these attributes, there is nothing to show.
_FIGURES = ("output_tokens", "queue_ns", "requests_ahead", "phase")
_NO_REQUESTS = "the session has engine steps, but no requests"
_REASONS = {
    "output_tokens": "no request says how many tokens it gave",
    "output_tokens_per_s": "no request says how many tokens it gave",
    "prompt_tokens": "no request has the attribute prompt_tokens",
    "preemptions": "no request has the attribute preemptions",
    "ttft": "no request gave a token",
    "inter_token": "no request gave tokens at two moments",
    "queue": "no request has the attribute queue_ns",
    "load": "there are no steps of vLLM's scheduler",
}


def measure_serving(
    bundle: Bundle,
    accounts: Accounts | None,
    phase_work: Callable[[], Mapping[str, PhaseWork]],
    whole: Bundle | None = None,
    shown: int = SHOWN,
) -> Serving | None:
    """Describe a session's requests and engine steps. None if it has no tokens or phases.

    Where `bundle` has only some steps of a session, they are explained by the `whole` of it.
    """
    if not (bundle.row_count("tokens") or keys_among(bundle, _FIGURES)):
        return None
    tokens = read_tokens(bundle)
    own, own_steps = read_requests(bundle, tokens), read_engine_steps(bundle)
    requests, steps = own, own_steps
    if whole is not None and len(own):
        requests, steps = read_requests(whole), read_engine_steps(whole)
        accounts = open_accounts(whole)
    is_chosen = np.isin(requests.step_id, own.step_id)
    own = requests[is_chosen]
    has_figures = (own.output_tokens != NULL) | (own.queue_ns != NULL)
    # A server that hangs at its first request has nothing else to show.
    has_figures |= own.requests_ahead != NULL
    if not (has_figures.any() or tokens.num_rows or len(own_steps)):
        return None

    latencies = measure_latencies(own, tokens)
    count = None
    if len(own) or tokens.num_rows:
        count = int((~own.is_open).sum()) + _without_rows(bundle, own, tokens)
    return Serving(
        requests=count,
        output_tokens=latencies.output_tokens,
        output_tokens_per_s=_per_second(latencies.output_tokens, own, tokens),
        preemptions=_sum(own.preemptions),
        ttft=_spread(latencies.ttft_ns),
        inter_token=_spread(latencies.inter_token_ns),
        queue=_spread(latencies.queue_ns),
        phases=_phases(own_steps, phase_work()) if len(own_steps) else {},
        slowest_requests=slowest_requests(
            whole or bundle, accounts, requests, steps, is_chosen, shown
        ),
        prompt_tokens=_sum(own.prompt_tokens),
        open_requests=int(own.is_open.sum()),
        finish_reasons=dict(Counter(filter(None, own.finish_reason)).most_common()),
        load=_load(bundle),
    )


def explain_nulls(serving: Serving | None) -> dict[str, str]:
    """Why the section, or each of its figures, is null, by its path in the summary."""
    if serving is None:
        return {"serving": "no step gave tokens or has a phase"}
    missing = {}
    for key, value in vars(serving).items():
        reason = (
            _NO_REQUESTS if serving.requests is None and key != "load" else _REASONS.get(key, "")
        )
        if value is None:
            missing[f"serving.{key}"] = reason
        elif isinstance(value, Spread) and not value.count:
            missing |= {f"serving.{key}.{own}_ns": reason for own in ("median", "p99", "mean")}
    for name, phase in serving.phases.items():
        if phase.kernels_ns is None:
            missing[f"serving.phases.{name}.kernels_ns"] = "no kernel of its steps was traced"
    return missing


def _without_rows(bundle: Bundle, requests: Requests, tokens: pa.Table) -> int:
    """How many requests the daemon counted but kept no row of."""
    rollups = bundle.table("rollups", ["name", "count"])
    names = {*requests.name, *tokens["name"].unique().to_pylist()}
    counted = total(rollups.filter(by_text(rollups, "name", names.__contains__)), "count") or 0
    steps = bundle.table("steps", ["name"]) if counted else None
    kept = int(by_text(steps, "name", names.__contains__).sum()) if steps else 0
    return max(counted - kept, 0)


def _per_second(count: int | None, requests: Requests, tokens: pa.Table) -> float | None:
    """The rate from the first request's start to the last one's end."""
    columns = requests.start_ns, requests.end_ns, integers(tokens, "start_ns")
    moments = [bound for own in columns if len(own) for bound in (own.min(), own.max())]
    elapsed_ns = np.ptp(moments) if len(moments) else 0
    return float(count * 1e9 / elapsed_ns) if count is not None and elapsed_ns else None


def _sum(values: np.ndarray) -> int | None:
    return int(values[values != NULL].sum()) if (values != NULL).any() else None


def _spread(times_ns: np.ndarray) -> Spread:
    if len(times_ns) == 0:
        return Spread()
    median_ns, p99_ns = map(round, np.percentile(times_ns, [50, 99]))
    return Spread(len(times_ns), median_ns, p99_ns, round(times_ns.mean()))


def _phases(steps: EngineSteps, work: Mapping[str, PhaseWork]) -> dict[str, Phase]:
    phases = {}
    for name in PHASES:
        if len(own := steps[steps.phase == name]) and name in work:
            device_ns = own.device_ns[own.device_ns != NULL]
            phases[name] = Phase(
                **vars(work[name]),
                steps=len(own),
                median_ns=round(np.median(own.end_ns - own.start_ns)),
                device_median_ns=round(np.median(device_ns)) if len(device_ns) else None,
                tokens=_sum(own.tokens),
            )
    return phases


def _load(bundle: Bundle) -> Load | None:
    peaks = ("running", "waiting", "kv_cache_usage")
    rows = attribute_rows(bundle, (*peaks, "prefix_hit_tokens", "prefix_query_tokens"))

    def of(key: str, column: str = "int_value") -> pa.ChunkedArray:
        return rows.filter(pc.field("key") == key)[column]

    usage = pc.max(of("kv_cache_usage", "float_value")).as_py()
    if usage is None:
        return None
    hits, queries = (pc.sum(of(f"prefix_{key}_tokens")).as_py() for key in ("hit", "query"))
    running, waiting = (pc.max(of(key)).as_py() for key in peaks[:2])
    return Load(running, waiting, usage, (hits or 0) / queries if queries else None)
