"""An engine's time line, with each moment divided by what the engine was doing and why."""

from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze import gpu_time
from aco.analyze.pace import LONGER
from aco.analyze.serving.costs import fit_costs, usual_of
from aco.analyze.serving.requests import engine_step_ids, whole_numbers
from aco.arrays.columns import ratio
from aco.arrays.integers import NULL, groups, integers, otherwise
from aco.store.attributes import attribute_rows, attribute_texts
from aco.store.bundle import Bundle

_SIZES = ("batch_size", "tokens", "prefill_tokens", "decode_tokens", "context_tokens")


class Use(IntEnum):
    """What a moment of an engine's time went to."""

    # What decoding costs at the usual batch size, with the usual gap between steps.
    DECODE = 0
    PREFILL = 1
    LARGER_BATCH = 2
    # What a step took beyond the usual for its sizes.
    SLOW_HOST = 3
    SLOW_GPU = 4
    # A gap between steps, beyond the usual one.
    BETWEEN = 5


@dataclass(frozen=True)
class EngineSteps:
    """Each field has an entry for each step, in order of start. NULL is unknown."""

    step_id: np.ndarray
    pid: np.ndarray
    rank: np.ndarray
    phase: np.ndarray
    start_ns: np.ndarray
    end_ns: np.ndarray
    device_ns: np.ndarray
    # Whether device_ns is the time of kernels. The time between events includes idle gaps.
    is_traced: np.ndarray
    batch_size: np.ndarray
    tokens: np.ndarray
    prefill_tokens: np.ndarray
    decode_tokens: np.ndarray
    context_tokens: np.ndarray

    def __len__(self) -> int:
        return len(self.step_id)

    def __getitem__(self, kept: np.ndarray) -> "EngineSteps":
        return EngineSteps(*(getattr(self, own.name)[kept] for own in fields(self)))


def read_engine_steps(bundle: Bundle) -> EngineSteps:
    rows = attribute_rows(bundle, ("phase", *_SIZES))
    if len(wanted := engine_step_ids(rows)) == 0:
        return EngineSteps(*[np.empty(0, np.int64)] * len(fields(EngineSteps)))
    steps = gpu_time.read_steps(bundle, [])
    steps = steps.filter(pc.field("step_id").isin(pa.array(wanted))).sort_by("start_ns")
    ids, traced_ns = integers(steps, "step_id"), integers(steps, "traced_ns")
    phases = attribute_texts(rows, "phase", ids).to_numpy().astype("U7")
    sizes = {key: whole_numbers(rows, key, ids) for key in _SIZES}
    tokens, batch_size = otherwise(sizes["tokens"], sizes["batch_size"]), sizes["batch_size"]
    # Where a mixed step does not say, all but one of its requests are taken to decode.
    decoding = np.select(
        [phases == "decode", phases == "mixed"], [tokens, otherwise(batch_size, 2) - 1], 0
    )
    sizes["decode_tokens"] = np.maximum(otherwise(sizes["decode_tokens"], decoding), 0)
    prefilling = np.maximum(otherwise(tokens, 0) - sizes["decode_tokens"], 0)
    sizes["prefill_tokens"] = otherwise(sizes["prefill_tokens"], prefilling)
    return EngineSteps(
        ids,
        integers(steps, "pid"),
        integers(steps, "rank"),
        phases,
        integers(steps, "start_ns"),
        integers(steps, "end_ns"),
        otherwise(traced_ns, integers(steps, "device_ns")),
        traced_ns != NULL,
        **sizes,
    )


class Engine:
    """The steps of one process. Each lasts until its GPU is done, or until it ends if later."""

    def __init__(self, steps: EngineSteps) -> None:
        self.steps = steps
        on_gpu_ns = otherwise(steps.device_ns, 0)
        # A step's GPU work starts when the previous step's is done, however far the host ran ahead.
        queued_ns = np.cumsum(on_gpu_ns)
        alone = np.maximum(steps.end_ns, steps.start_ns + on_gpu_ns)
        self.ends = queued_ns + np.maximum.accumulate(alone - queued_ns)
        previous = np.append(steps.start_ns[0], self.ends[:-1])
        self.starts = np.maximum(steps.start_ns, previous)
        times_ns, gaps_ns = self.ends - self.starts, self.starts - previous

        self.expected_ns, decode_ns, usual_decode_ns = self._expect(times_ns)
        slow_ns = np.maximum(times_ns - self.expected_ns, 0)
        kept = ratio(times_ns, self.expected_ns)
        # A row for each `Use`, and a column for each step.
        self.uses_ns = np.zeros((len(Use), len(steps)))
        self.uses_ns[Use.DECODE] = kept * usual_decode_ns
        self.uses_ns[Use.LARGER_BATCH] = kept * (decode_ns - usual_decode_ns)
        self.uses_ns[Use.PREFILL] = kept * (self.expected_ns - decode_ns)
        self.uses_ns[Use.SLOW_GPU] = np.minimum(slow_ns, self._gpu_excess_ns(slow_ns))
        self.uses_ns[Use.SLOW_HOST] = slow_ns - self.uses_ns[Use.SLOW_GPU]
        self.uses_ns[Use.DECODE] += times_ns - self.uses_ns.sum(axis=0)

        # Each step follows its gap. Times count from the first, which floats then hold exactly.
        pieces_ns = np.zeros((len(Use) + 1, 2 * len(steps)))
        pieces_ns[:-1, 1::2], pieces_ns[-1, 1::2] = self.uses_ns, steps.prefill_tokens
        usual_gap_ns = usual_of(gaps_ns[steps.phase == "decode"])
        pieces_ns[Use.DECODE, ::2] = np.minimum(gaps_ns, usual_gap_ns)
        pieces_ns[Use.BETWEEN, ::2] = gaps_ns - pieces_ns[Use.DECODE, ::2]
        self._moments = np.column_stack([self.starts, self.ends]).ravel() - self.starts[0]
        self._totals = pieces_ns.cumsum(axis=1)

    def during(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each interval, its time by `Use` (a row each), and the tokens prefilled in it."""
        starts, ends = starts - self.starts[0], np.maximum(ends, starts) - self.starts[0]
        found = np.array(
            [
                np.interp(ends, self._moments, row) - np.interp(starts, self._moments, row)
                for row in self._totals
            ]
        )
        return found[:-1], found[-1]

    def rows_during(self, start_ns: int, end_ns: int) -> np.ndarray:
        """The steps that overlap an interval."""
        first = np.searchsorted(self.ends, start_ns, "right")
        return np.arange(first, np.searchsorted(self.starts, end_ns))

    def _expect(self, times_ns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each step's usual time, its decoding's share, and that share at the usual batch size."""
        steps = self.steps
        is_decode = steps.phase == "decode"
        decoding = np.where(steps.phase == "prefill", 0, np.maximum(steps.decode_tokens, 1))
        context = np.maximum(steps.context_tokens - steps.prefill_tokens, 0.0)
        context = np.where(steps.context_tokens == NULL, 0, context)
        sizes = np.column_stack([decoding > 0, decoding, context * is_decode]).astype(float)
        costs = fit_costs(sizes[is_decode], times_ns[is_decode])
        decode_ns = sizes @ costs
        # The batch that the usual token was in.
        order = np.sort(decoding[is_decode]) if is_decode.any() else np.ones(1)
        usual_batch = order[np.searchsorted(order.cumsum(), order.sum() / 2)]
        usual_ns = sizes[:, 0] * costs[0] + sizes[:, 1:] @ costs[1:] * ratio(usual_batch, decoding)

        # Attention grows with the new tokens times all those that they attend to.
        tokens = steps.prefill_tokens.astype(float)
        sizes = np.column_stack([decoding == 0, tokens, decoding > 0, tokens * (tokens + context)])
        costs = fit_costs(sizes[~is_decode], (times_ns - decode_ns)[~is_decode])
        return decode_ns + (sizes @ costs) * ~is_decode, decode_ns, usual_ns

    def _gpu_excess_ns(self, slow_ns: np.ndarray) -> np.ndarray:
        """How much of each step's extra time the GPU is known to have taken."""
        steps = self.steps
        if steps.is_traced.all():
            return np.asarray(np.maximum(steps.device_ns - self._expect(steps.device_ns)[0], 0))
        sets_pace = steps.device_ns > LONGER * (steps.end_ns - steps.start_ns)
        return np.asarray(slow_ns * sets_pace)


def find_engines(steps: EngineSteps) -> list[Engine]:
    return [Engine(steps[rows]) for rows in groups(steps.pid, steps.rank).values()]


def choose_engines(
    engines: list[Engine], scheduled: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Each request's engine, or -1: the one whose prefill began nearest to its being scheduled."""
    distances = np.full((len(engines) + 1, len(starts)), np.inf)
    for own, engine in zip(distances[1:], engines, strict=True):
        prefills = engine.steps.start_ns[engine.steps.phase != "decode"]
        prefills = prefills if len(prefills) else engine.steps.start_ns
        after = np.searchsorted(prefills, scheduled)
        near = prefills[np.clip([after - 1, after], 0, len(prefills) - 1)]
        overlaps = (starts < engine.ends[-1]) & (ends > engine.starts[0])
        own[overlaps] = np.abs(near - scheduled).min(axis=0)[overlaps]
    return np.asarray(distances.argmin(axis=0) - 1)
