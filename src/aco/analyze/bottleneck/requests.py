"""Adds to a server's verdict the time that its requests spend waiting to be run."""

from dataclasses import replace

import numpy as np

from aco.analyze.advice.item import Advice
from aco.analyze.bottleneck.classify import Bottleneck
from aco.arrays.columns import durations_ns
from aco.arrays.integers import integers
from aco.store.attributes import attribute_numbers, attribute_rows
from aco.store.bundle import Bundle

_LISTED_SHARE, _DECIDING_SHARE = 0.1, 0.5
# For each cause: its attribute, what the requests did, and what to try.
_WAITS = {
    "queue": (
        "queue_ns",
        "in the queue",
        "Admit more requests at once (`--max-num-seqs` in vLLM), or add a replica.",
    ),
    "preemption": (
        "preempted_ns",
        "preempted",
        "Enlarge the KV cache (`--gpu-memory-utilization` in vLLM), or admit fewer requests.",
    ),
}


def with_request_waits(bundle: Bundle, found: Bottleneck) -> Bottleneck:
    """The advice has no saving: `basis_ns` is the engine's time, and these waits lie outside it."""
    rows = attribute_rows(bundle, [key for key, _, _ in _WAITS.values()])
    if rows.num_rows == 0:
        return found
    steps = bundle.table("steps", ["step_id", "start_ns", "end_ns"])
    waits = {
        cause: attribute_numbers(rows, key, integers(steps, "step_id"))
        for cause, (key, _, _) in _WAITS.items()
    }
    lengths_ns = durations_ns(steps)
    whole_ns = max(lengths_ns[~np.isnan(list(waits.values())).all(axis=0)].sum(), 1)
    shares = {
        cause: float(np.nansum(np.clip(own, 0, lengths_ns)) / whole_ns)
        for cause, own in waits.items()
    }
    evidence, advice = [], []
    for cause, share in sorted(shares.items(), key=lambda entry: -entry[1]):
        if share >= _LISTED_SHARE:
            _, doing, action = _WAITS[cause]
            evidence.append(f"Requests spend {share:.0%} of their time {doing}.")
            advice.append(Advice(action, cause, pattern="waiting_requests", evidence=evidence[-1]))
    if sum(shares.values()) < _DECIDING_SHARE:
        return replace(found, evidence=found.evidence + evidence, advice=found.advice + advice)
    if found.class_ != "unknown":
        evidence.append(f"The work that they wait for is {found.class_}.")
    return replace(
        found,
        class_="queue-bound",
        evidence=evidence + found.evidence,
        advice=advice + found.advice,
    )
