"""Estimates what a chain of kernels or operators would take as one kernel.

A fused kernel moves its input and its result once, and keeps the rest in registers. The bandwidth
for that size is the best that a step of the same chain reached. docs/internals/advice.md says more.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aco.analyze.advice.ceilings import FLOOR_NS
from aco.analyze.advice.roles import PRODUCTS
from aco.analyze.advice.sequence import Evidence, Sequence
from aco.analyze.twin.roofline import precision_on

# A step with this share of the largest one's bytes works on the chain's whole tensor.
_WHOLE = 1 / 4
# Reductions and transcendental functions, whose arithmetic a CPU cannot hide behind memory.
_ARITHMETIC = "rtfuS"
# Fused attention works on tiles of about this many queries, and skips those that are all masked.
_TILE = 128
# The operators with which frameworks build a causal mask.
_CAUSAL = frozenset(f"aten::{name}" for name in ("tril", "tril_", "triu", "triu_", "le", "gt"))
# The share of the matrix units' sustained rate that FlashAttention reaches.
_ATTENTION_REACHES = 0.5


@dataclass(frozen=True)
class Runs:
    """The occurrences of one chain. The reductions take a value a member, and give one a run."""

    # Indexes in the sequence, one run after the other, and where each run starts among them.
    members: np.ndarray
    firsts: np.ndarray

    @classmethod
    def between(cls, starts: np.ndarray, ends: np.ndarray) -> "Runs":
        lengths = ends - starts
        firsts = np.cumsum(lengths) - lengths
        return cls(np.arange(lengths.sum()) + np.repeat(starts - firsts, lengths), firsts)

    def __len__(self) -> int:
        return len(self.firsts)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.firsts, append=len(self.members))

    def only(self, is_kept: np.ndarray) -> "Runs":
        """Keep some members, and at least one of each run."""
        return Runs(self.members[is_kept], (np.cumsum(is_kept) - is_kept)[self.firsts])

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.add.reduceat(values, self.firsts))

    def most(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.fmax.reduceat(values, self.firsts))

    def least(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.fmin.reduceat(values, self.firsts))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Give each member the value of its run."""
        return np.repeat(values, self.lengths)


class _Passes:
    """Each step of some runs as a pass over memory. Figures are NaN where shapes are not known."""

    def __init__(self, evidence: Evidence, sequence: Sequence, runs: Runs) -> None:
        self.own_ns = np.maximum(sequence.own_ns[runs.members], 1).astype(float)
        sizes = np.array(
            [*(own.cost.bytes or np.nan for own in evidence.workload.operators), np.nan]
        )
        self.sizes = sizes[sequence.costed[runs.members]]
        self.is_whole = self.sizes >= _WHOLE * runs.spread(runs.most(self.sizes))
        self.bytes_per_ns = runs.most(np.where(self.is_whole, self.sizes / self.own_ns, np.nan))
        if sequence.on_gpu and (ceilings := evidence.workload.known_ceilings):
            # A tensor that fits the cache is still written to memory in the end.
            self.bytes_per_ns = np.minimum(self.bytes_per_ns, ceilings.bandwidth.per_s / 1e9)
        self.moving_ns = self.sizes / runs.spread(self.bytes_per_ns)
        is_slow = sequence.has_role(_ARITHMETIC, runs.members) & (not sequence.on_gpu)
        self.arithmetic_ns = runs.total(np.fmax(self.own_ns - self.moving_ns, 0) * is_slow)


def one_pass_ns(evidence: Evidence, sequence: Sequence, runs: Runs) -> np.ndarray:
    """The time of each run of a norm, a rotary embedding or an activation, once it is fused."""
    steps = _Passes(evidence, sequence, runs)
    # Each of these chains multiplies its whole tensor, which reads and writes as the kernel will.
    is_like = steps.is_whole & sequence.has_role("md", runs.members)
    own_ns = runs.total(steps.own_ns)
    most_saved_ns = own_ns - runs.least(np.where(is_like, steps.moving_ns, np.nan))
    # The kernel has its own functions, and overlaps them with its loads: any part of the steps'
    # arithmetic may be left. The geometric mean is wrong by the least factor.
    least_saved_ns = np.maximum(most_saved_ns - steps.arithmetic_ns, 0)
    fused_ns = own_ns - np.sqrt(np.maximum(most_saved_ns, 0) * least_saved_ns)
    unsized_ns = longest_ns = runs.most(steps.own_ns)
    if not sequence.on_gpu:
        # On a CPU one step can be slow for reasons of its own, such as faulting in its result.
        mean_ns = (own_ns - longest_ns) / np.maximum(runs.lengths - 1, 1)
        unsized_ns = np.minimum(longest_ns, 2 * mean_ns)
    return np.where(np.isnan(fused_ns), unsized_ns, fused_ns)


def attention_ns(evidence: Evidence, sequence: Sequence, runs: Runs) -> np.ndarray:
    """The time of each run of attention, with its two products, once it is fused."""
    is_product = sequence.has_role(PRODUCTS, runs.members)
    products_ns = runs.total(sequence.own_ns[runs.members] * is_product)
    between = runs.only(~is_product)
    steps, is_softmax = (
        _Passes(evidence, sequence, between),
        sequence.has_role("S", between.members),
    )
    first = sequence.costed[runs.members[runs.firsts]]
    has_mask = between.total(sequence.has_role("aw", between.members).astype(int)) > 0
    share = np.where(has_mask, _unmasked_shares(evidence, sequence)[first], 1)
    if sequence.on_gpu:
        at_peak_ns = runs.total(_at_peak_ns(evidence)[sequence.costed[runs.members]])
        fused_ns = at_peak_ns * share / _ATTENTION_REACHES + FLOOR_NS
        return np.asarray(np.fmin(products_ns, fused_ns))
    # One product no longer writes the scores, nor the other reads them: a softmax's worth of bytes.
    scores_ns = np.minimum(between.total(np.where(is_softmax, steps.moving_ns, 0)), products_ns / 2)
    fused_ns = (products_ns - scores_ns + steps.arithmetic_ns) * share
    unsized_ns = products_ns + between.total(steps.own_ns * is_softmax) / 2
    return np.asarray(np.where(np.isnan(fused_ns), unsized_ns, fused_ns))


def _unmasked_shares(evidence: Evidence, sequence: Sequence) -> np.ndarray:
    """For each operator, and last for none: the share of its scores that a mask would leave."""
    shares = np.ones(len(evidence.workload.operators) + 1)
    if _CAUSAL.intersection(sequence.operators.names):
        for index, own in enumerate(evidence.workload.operators):
            queries, keys, _ = own.cost.dimensions or (0, 0, 0)
            if queries == keys > _TILE:
                shares[index] = (keys + _TILE) / (2 * keys)
    return shares


def _at_peak_ns(evidence: Evidence) -> np.ndarray:
    """For each operator, and last for none: its arithmetic's time at the sustained rate, or NaN."""
    ceilings, times = evidence.workload.known_ceilings, []
    for own in evidence.workload.operators:
        peak = ceilings.flops.get(precision_on(own, ceilings) or "") if ceilings else None
        times.append(
            own.cost.flops and (own.cost.flops / peak.sustained_per_s * 1e9 if peak else np.nan)
        )
    return np.array([*times, np.nan])
