"""Inferring the phase of a vLLM step that has no annotation, from what ran in it.

docs/internals/import.md lists the rules.
"""

import json
import re
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from aco.arrays.integers import integers
from aco.ingest.readers.distinct import mapped
from aco.ingest.serving.annotations import Load
from aco.store.conform import conform

_SIGNS = {
    "decode": re.compile(
        r"paged_attention|BatchDecodeWith|_with_kvcache|fwd_kvcache|forward_decode|mla_decode"
        r"|decode_attention"
    ),
    "prefill": re.compile(r"context_attention_fwd|forward_prefill|prefill_attention"),
    "graph": re.compile(r"^(cuda|cu|hip)GraphLaunch"),
}
# Operators with a row for each token, and the place of that tensor among their inputs.
_TOKEN_OPERATORS = {
    "aten::embedding": 1,
    "_C::rotary_embedding": 0,
    "_C::rms_norm": 0,
    "_C::fused_add_rms_norm": 0,
    "vllm::unified_attention": 0,
    "vllm::unified_attention_with_output": 0,
}
# Sampling works on a row of logits for each request.
_REQUEST_OPERATORS = ("aten::argmax", "aten::softmax", "aten::log_softmax")
_SMALLEST_VOCABULARY = 1000
# These launch a block for each token.
_TOKEN_KERNELS = re.compile(r"reshape_and_cache(_flash)?_kernel|vllm::rotary_embedding_kernel")
# A decode batch is padded to the next size that has a graph.
_MOST_PADDING = 7
_LARGEST_BATCH = 1024
_FEWEST_TO_COMPARE = 3

# Gives the index of the step that each row was started or launched in, or -1.
StepFinder = Callable[[pa.Table], np.ndarray]


@dataclass
class _Evidence:
    signs: set[str] = field(default_factory=set)
    tokens: int | None = None
    requests: int | None = None
    kernels_ns: int = 0


class PhaseEvidence:
    """Gathers the evidence for each step from the other tables, and then weighs it."""

    def __init__(self, steps: int, find_steps: StepFinder) -> None:
        self._steps = [_Evidence() for _ in range(steps)]
        self._find_steps = find_steps

    def add(self, table: str, pieces: Iterable[pa.Table]) -> None:
        for piece in pieces:
            if "name" not in piece.column_names:
                continue
            owners = self._find_steps(piece)
            piece, owners = piece.filter(owners >= 0), owners[owners >= 0]
            for sign, pattern in _SIGNS.items():
                for owner in np.unique(owners[_named(piece, pattern.search)]):
                    self._steps[owner].signs.add(sign)
            if table == "operators":
                self._add_shapes(piece, owners)
            elif table == "kernels":
                self._add_kernels(piece, owners)

    def loads(self) -> list[Load]:
        times_ns = [step.kernels_ns for step in self._steps if step.kernels_ns]
        counts = [step.tokens for step in self._steps if step.tokens]
        has_graphs = any("graph" in step.signs for step in self._steps)
        usual_ns, usual_tokens = _usual(times_ns), _usual(counts)
        loads: list[Load] = []
        for step in self._steps:
            phase = _stated_phase(step, loads[-1] if loads else Load())
            if phase is None and has_graphs and step.kernels_ns:
                phase = "prefill"
            # Most of a server's steps decode, and a prefill is far larger than those.
            for size, usual in ((step.tokens, usual_tokens), (step.kernels_ns, usual_ns)):
                if phase is None and size and usual:
                    phase = "prefill" if size > 2 * usual else "decode"
            requests, tokens = step.requests, step.tokens
            if phase == "decode":
                requests = tokens = requests or tokens
            loads.append(Load(phase, requests, tokens, phase_inferred=True if phase else None))
        return loads

    def _add_shapes(self, operators: pa.Table, owners: np.ndarray) -> None:
        telling = _named(operators, {*_TOKEN_OPERATORS, *_REQUEST_OPERATORS}.__contains__)
        rows = conform("operators", operators, ["name", "input_shapes"]).filter(telling)
        rows = rows.append_column("owner", pa.array(owners[telling])).unify_dictionaries()
        for row in rows.group_by(rows.column_names, use_threads=False).aggregate([]).to_pylist():
            step = self._steps[row["owner"]]
            shape = _shape(row["input_shapes"], _TOKEN_OPERATORS.get(row["name"], 0))
            if row["name"] in _TOKEN_OPERATORS and shape:
                step.tokens = min(step.tokens or shape[0], shape[0])
            elif len(shape) == 2 and shape[1] >= _SMALLEST_VOCABULARY:
                step.requests = max(step.requests or 0, shape[0])

    def _add_kernels(self, kernels: pa.Table, owners: np.ndarray) -> None:
        totals = np.zeros(len(self._steps), np.int64)
        np.add.at(totals, owners, integers(kernels, "end_ns") - integers(kernels, "start_ns"))
        for owner in np.flatnonzero(totals):
            self._steps[owner].kernels_ns += int(totals[owner])
        grids = integers(kernels, "grid_x")
        telling = _named(kernels, _TOKEN_KERNELS.search) & (grids > 0)
        for owner, tokens in set(zip(owners[telling], grids[telling].tolist(), strict=True)):
            self._steps[owner].tokens = min(self._steps[owner].tokens or tokens, tokens)


def _stated_phase(step: _Evidence, previous: Load) -> str | None:
    """The phase that the step shows by itself."""
    if {"prefill", "decode"} <= step.signs:
        return "mixed"
    if step.tokens and step.requests:
        padding = _MOST_PADDING if "graph" in step.signs else 0
        if step.tokens <= step.requests + padding:
            return "decode"
        keeps_decoding = previous.batch_size is not None and step.requests > previous.batch_size
        is_mixed = step.requests > 1 and ("decode" in step.signs or keeps_decoding)
        return "mixed" if is_mixed else "prefill"
    if "prefill" in step.signs or (step.tokens or 0) > _LARGEST_BATCH:
        return "prefill"
    return "decode" if step.signs or step.tokens == 1 else None


def _usual(sizes: list[int]) -> float | None:
    return statistics.median(sizes) if len(sizes) >= _FEWEST_TO_COMPARE else None


def _named(rows: pa.Table, test: Callable[[str], object]) -> np.ndarray:
    found = mapped(rows["name"], lambda name: bool(test(name)), pa.bool_())
    return np.asarray(found.fill_null(False), bool)


def _shape(shapes: str | None, place: int) -> list[int]:
    """One input's dimensions, or none if they were not recorded."""
    try:
        shape = json.loads(shapes or "")[place]
        return [size for size in shape if type(size) is int and 0 < size < 1 << 40]
    except (ValueError, LookupError, TypeError):
        return []
