"""The forward passes of an inference server, from steps or annotations, and each one's batch."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.columns import by_text
from aco.arrays.integers import NULL, integers
from aco.arrays.nesting import Nesting
from aco.store.attributes import attribute_numbers, attribute_rows
from aco.store.bundle import Bundle

PHASES = ("prefill", "decode", "mixed")
_PROCESS = ("rank", "pid")
# What servers call the range around one forward pass: vLLM, SGLang (two forms) and TensorRT-LLM.
_ANNOTATIONS = [
    re.compile(pattern)
    for pattern in (
        r"execute_(?:\d+_)?context_\d+\((?:sq)?(?P<prompt>\d{1,9})[^)]*\)"
        r"_generation_\d+\((?:sq)?(?P<decode>\d{1,9})",
        r"step\[DECODE bs=(?P<decode>\d{1,9})",
        r"step\[\w+ bs=\d+ toks=(?P<prompt>\d{1,9})",
        r"\b(?:0 ctx reqs|(?P<prompt>\d{1,9}) ctx tokens), (?P<decode>\d{1,9}) gen reqs",
    )
]


@dataclass(frozen=True)
class PassBatch:
    """The batch of one forward pass."""

    tokens: int
    # True if every sequence is known to have just one new token.
    is_decode: bool = False


@dataclass(frozen=True)
class PhaseSteps:
    """The steps that have the attribute `phase`. Counts that they lack are NULL."""

    step_ids: np.ndarray
    # Indexes in PHASES.
    phases: np.ndarray
    batch_sizes: np.ndarray
    tokens: np.ndarray

    def places_of(self, step_ids: np.ndarray) -> np.ndarray:
        """Each step's index among these, or -1."""
        return np.asarray(pc.index_in(step_ids, pa.array(self.step_ids)).fill_null(-1))


def read_phase_steps(bundle: Bundle) -> PhaseSteps:
    rows = attribute_rows(bundle, ["phase", "batch_size", "tokens"])
    marked = rows.filter(by_text(rows, "key", "phase".__eq__))
    marked = marked.filter(by_text(marked, "text_value", PHASES.__contains__))
    step_ids = integers(marked, "step_id")

    def counts(key: str) -> np.ndarray:
        numbers = attribute_numbers(rows, key, step_ids)
        is_count = (numbers > 0) & (numbers < 2**31)
        return np.where(is_count, np.where(is_count, numbers, 0).astype(np.int64), NULL)

    codes = np.zeros(len(step_ids), np.int32)
    for code, phase in enumerate(PHASES):
        codes[by_text(marked, "text_value", phase.__eq__)] = code
    return PhaseSteps(step_ids, codes, counts("batch_size"), counts("tokens"))


def find_passes(bundle: Bundle, kernels: pa.Table) -> tuple[list[PassBatch], np.ndarray]:
    """Returns the batch of each pass, and the pass that launched each kernel or -1."""
    marked = read_phase_steps(bundle)
    is_decode = marked.phases == PHASES.index("decode")
    tokens = np.where(is_decode & (marked.tokens == NULL), marked.batch_sizes, marked.tokens)
    if len(kept := np.flatnonzero(tokens != NULL)):
        numbers = np.where(tokens == NULL, -1, np.cumsum(tokens != NULL) - 1)
        found = np.append(numbers, -1)[marked.places_of(integers(kernels, "step_id"))]
        return list(map(PassBatch, tokens[kept].tolist(), is_decode[kept].tolist())), found
    pieces = [
        piece.filter(is_pass)
        for piece in bundle.pieces("spans", ["name", "start_ns", "end_ns", *_PROCESS])
        if (is_pass := by_text(piece, "name", lambda name: bool(_annotated(name)))).any()
    ]
    if not pieces:
        return [], np.full(kernels.num_rows, -1)
    passes = pa.concat_tables(pieces)
    lanes = [integers(passes, key) for key in _PROCESS]
    nesting = Nesting(lanes, integers(passes, "start_ns"), integers(passes, "end_ns"))
    found = nesting.innermost(
        [integers(kernels, key) for key in _PROCESS], integers(kernels, "launch_ns")
    )
    return list(filter(None, map(_annotated, passes["name"].to_pylist()))), found


def _annotated(name: str) -> PassBatch | None:
    """The batch that a span's name states, or None if it is not a server's annotation."""
    for pattern in _ANNOTATIONS:
        if found := pattern.search(name):
            prompt, decode = (int(found.groupdict().get(key) or 0) for key in ("prompt", "decode"))
            return PassBatch(prompt + decode, is_decode=prompt == 0)
    return None
