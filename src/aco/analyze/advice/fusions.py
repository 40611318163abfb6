"""Finds chains of small kernels or operators that one fused kernel would replace."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from aco.analyze.advice.fused_times import Runs, attention_ns, one_pass_ns
from aco.analyze.advice.item import Advice, duration, quoted, times
from aco.analyze.advice.roles import OTHER, PRODUCTS, SMALL, role_of_kernel
from aco.analyze.advice.sequence import Evidence, Sequence
from aco.analyze.fingerprints import fingerprint

_FEWEST_REPEATS = 2
_MOST_OTHER_CHAINS = 3
_SHOWN_MEMBERS = 8
_COMPILE = "compile it with `torch.compile`"
_COMPILE_ALL = "compile the whole model with `torch.compile`"
# A call of a compiled function costs the host up to this in guards and wrappers. A chain is worth
# compiling by itself only if it saves twice as much.
_COMPILED_CALL_NS = 250_000
_Span = tuple[int, int]


class _Chain(NamedTuple):
    pattern: str
    title: str
    # A regular expression over the letters of roles.py.
    roles: str
    # What replaces it in PyTorch, and in ONNX.
    in_pytorch: str
    in_onnx: str
    # What replaces it in PyTorch on a GPU, if that differs.
    on_gpu: str = ""


# The first to match a kernel takes it.
_CHAINS = [
    _Chain(
        "unfused_attention",
        "attention",
        r"B[mdawyetsx]{0,10}S[yewgx]{0,5}B|[GB]y*[mdaw][mdawye]{0,7}S[yewg]{0,5}[GB]",
        "call `scaled_dot_product_attention`, or pass `attn_implementation='sdpa'`",
        "fuse it into `Attention` with `onnxruntime.transformers.optimizer`",
    ),
    _Chain(
        "unfused_layernorm",
        "LayerNorm",
        r"y?rsy?[pm]rs?aq+[dm]y?(?:ma?)?",
        "call `torch.nn.functional.layer_norm`",
        "export `LayerNormalization` with opset 17, or turn on graph optimisation",
    ),
    _Chain(
        "unfused_rmsnorm",
        "RMSNorm",
        r"y?[pm]raq+d?[md](?:y?amy?|y?m?)",
        f"{_COMPILE}, or call a fused kernel",
        "export `RMSNormalization` with opset 23, or turn on graph optimisation",
        on_gpu=f"call `torch.nn.functional.rms_norm`, or {_COMPILE}",
    ),
    _Chain(
        "unfused_rotary",
        "rotary embedding",
        r"m?[yc]{0,3}ny?c[yc]{0,3}m{1,2}y?a|y?mmsmmay?c",
        f"call a fused rotary kernel, or {_COMPILE_ALL}",
        "export `RotaryEmbedding` with opset 23",
    ),
    _Chain(
        "unfused_gelu",
        "GELU",
        r"m?[pm]m{1,2}amtam{1,2}|m?[dm]fam{1,2}",
        "call `torch.nn.functional.gelu`",
        "export `Gelu` with opset 20, or turn on graph optimisation",
    ),
    _Chain(
        "unfolded_batch_norm",
        "batch normalisation",
        r"Vl?b",
        "fold it into the convolution with `torch.nn.utils.fuse_conv_bn_eval`",
        "turn on graph optimisation, which folds it into the convolution",
    ),
    _Chain(
        "unfused_gate",
        "gated activation",
        r"um?[GL]?m",
        f"{_COMPILE}, or call a fused `silu_and_mul`",
        "turn on graph optimisation",
    ),
    _Chain(
        "unfused_elementwise",
        "elementwise chain",
        rf"[{SMALL}]{{3,}}",
        _COMPILE,
        "turn on graph optimisation, or use a provider that compiles",
    ),
]


def find_fusions(evidence: Evidence) -> Iterator[Advice]:
    if (sequence := evidence.sequence) is None:
        yield from _in_statistics(evidence)
        return
    text, lanes = sequence.roles.tobytes().decode(), sequence.lanes
    for chain in _CHAINS:
        if chain.pattern == "unfolded_batch_norm" and sequence.is_training:
            continue
        spans = [match.span() for match in re.finditer(chain.roles, text)]
        spans = [(start, end) for start, end in spans if lanes[start] == lanes[end - 1]]
        letters = np.frombuffer(text.encode(), np.uint8).copy()
        for alike in _grouped(chain, spans, text):
            if len(alike) >= _FEWEST_REPEATS:
                whole = Runs.between(*np.array(alike).T)
                # Products stay, and may belong to the next chain too.
                runs = whole.only(~sequence.has_role(PRODUCTS + "l", whole.members))
                letters[runs.members] = ord(OTHER)
                yield _advice(evidence, sequence, chain, runs, whole)
        text = letters.tobytes().decode()


def _grouped(chain: _Chain, spans: list[_Span], text: str) -> list[list[_Span]]:
    """All runs of a known chain are one finding. Other runs are grouped by their operators."""
    if chain.pattern != "unfused_elementwise":
        return [spans]
    found = defaultdict(list)
    for start, end in spans:
        roles = frozenset(text[start:end])
        # Copies in a row are of different tensors, and have nothing to share.
        if roles - set("yc"):
            found[roles].append((start, end))
    return sorted(found.values(), key=len, reverse=True)[:_MOST_OTHER_CHAINS]


def _advice(
    evidence: Evidence, sequence: Sequence, chain: _Chain, runs: Runs, whole: Runs
) -> Advice:
    """`runs` are the steps that go, and `whole` has the products among them too."""
    if chain.pattern == "unfused_attention":
        runs = whole
    own_ns = runs.total(sequence.own_ns[runs.members])
    fused_ns = np.minimum(_fused_times(evidence, sequence, chain, runs), own_ns)
    # Each kernel that goes takes the wait for its launch with it. While the host sets the pace, the
    # kernel that stays takes as long as the host needs for one.
    stays = chain.pattern != "unfolded_batch_norm"
    waits_ns = runs.total(sequence.waited_ns[runs.members]) * (1 - stays / runs.lengths)
    if not sequence.on_gpu:
        waited_ns = sequence.waited_ns[runs.members]
        waits_ns = runs.total(waited_ns) - waited_ns[runs.firsts]
    saved_ns = own_ns - fused_ns + waits_ns

    is_onnx = evidence.workload.basis == "nodes" or bool(evidence.workload.graphs)
    how = chain.in_onnx if is_onnx else (sequence.on_gpu and chain.on_gpu) or chain.in_pytorch
    if not is_onnx and sequence.on_gpu and not _is_pytorch(sequence, runs.members):
        how = "replace them with one kernel"
    # A GPU that has work queued hides the call.
    is_exposed = not sequence.on_gpu or 2 * sequence.is_paced[runs.members].mean() > 1
    if is_exposed and saved_ns.mean() < 2 * _COMPILED_CALL_NS:
        how = how.replace(_COMPILE, _COMPILE_ALL)
    middle = int(np.argsort(runs.lengths, kind="stable")[len(runs) // 2])
    usual = runs.members[runs.firsts[middle] :][: runs.lengths[middle]]
    steps = [_step_name(sequence, member) for member in usual[:_SHOWN_MEMBERS].tolist()]
    listed = ", ".join(steps + ["…"] * (len(usual) > _SHOWN_MEMBERS))
    where = sequence.where(runs.members) or f" ({sequence.named(runs.members, 3)})"
    after = f"{duration(fused_ns.mean())} when fused" if fused_ns.any() else "nothing when fused"
    return sequence.advice(
        runs.members,
        float(saved_ns.sum()),
        pattern=chain.pattern,
        cause="memory_kernels",
        with_waits=True,
        action=f"Fuse the {chain.title}{where}: {how}.",
        evidence=(
            f"{listed} ran {times(len(runs))}{'' if stays else ' beside the products'}, "
            f"{sequence.share(runs.members)}: {duration(own_ns.mean())} each time, against {after}."
        ),
    )


def _fused_times(evidence: Evidence, sequence: Sequence, chain: _Chain, runs: Runs) -> np.ndarray:
    """What is left of each run's time once it is fused."""
    if chain.pattern == "unfolded_batch_norm":
        return np.zeros(len(runs))
    if chain.pattern == "unfused_attention":
        return attention_ns(evidence, sequence, runs)
    if chain.pattern == "unfused_elementwise":
        # Only their order suggests that these work on the same tensors.
        own_ns = sequence.own_ns[runs.members]
        return np.asarray(np.maximum(runs.most(own_ns), runs.total(own_ns) / 2))
    return one_pass_ns(evidence, sequence, runs)


def _step_name(sequence: Sequence, member: int) -> str:
    if (code := sequence.operators.codes[member]) >= 0:
        return str(sequence.operators.names[code].removeprefix("aten::").strip("_"))
    kernel = sequence.kernels.names[sequence.kernels.codes[member]]
    return fingerprint(kernel).short_name.removeprefix("elementwise ")


def _is_pytorch(sequence: Sequence, members: np.ndarray) -> bool:
    return any("at::native" in name for name in sequence.largest(sequence.kernels, members))


def _in_statistics(evidence: Evidence) -> Iterator[Advice]:
    """A file of totals has no order. It can show only that small kernels take much of the time."""
    small = [own for own in evidence.listed if role_of_kernel(own.kernel, None) in SMALL]
    time_ns, calls = sum(own.total_ns for own in small), sum(own.count for own in small)
    if len(small) >= 3 and 10 * time_ns >= evidence.basis_ns > 0 and calls:
        subject = quoted((fingerprint(own.kernel).short_name for own in small), 3)
        yield Advice(
            f"Fuse {subject} with a compiler such as `torch.compile`.",
            "memory_kernels",
            time_ns,
            time_ns // 2,
            pattern="unfused_elementwise",
            evidence=f"{calls:,} calls of elementwise, copying and reducing kernels take "
            f"{time_ns / evidence.basis_ns:.0%} of kernel time, {duration(time_ns / calls)} each.",
            kernels=[own.kernel for own in small[:5]],
        )
