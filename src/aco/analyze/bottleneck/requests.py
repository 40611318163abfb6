"""Adds to a server's verdict the time that its requests spend waiting to be run."""

from dataclasses import replace

import numpy as np

from aco.analyze.advice.item import Advice
from aco.analyze.bottleneck.classify import Bottleneck
from aco.analyze.step_rows import read_step_rows
from aco.store.attributes import keys_among, read_numbers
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
    if not keys_among(bundle, [key for key, _, _ in _WAITS.values()]):
        return found
    steps = read_step_rows(bundle, None)
    waits = {cause: read_numbers(bundle, key, steps.ids) for cause, (key, _, _) in _WAITS.items()}
    lengths_ns = steps.lengths
    whole_ns = max(lengths_ns[~np.all([*map(np.isnan, waits.values())], axis=0)].sum(), 1)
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
