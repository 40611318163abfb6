"""Finds chains of small kernels or operators that one fused kernel would replace."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from aco.analyze.advice.item import Advice, duration, quoted, times
from aco.analyze.advice.roles import OTHER, PRODUCTS, SMALL, role_of_kernel
from aco.analyze.advice.sequence import Evidence, Sequence
from aco.analyze.fingerprints import fingerprint

_FEWEST_REPEATS = 2
_MOST_OTHER_CHAINS = 3
_SHOWN_MEMBERS = 8
_COMPILE = "compile it with `torch.compile`"
# What a call of a compiled function costs the CPU in guards and wrappers, with caches gone cold.
_COMPILED_CALL_NS = 100_000


class _Chain(NamedTuple):
    pattern: str
    title: str
    # A regular expression over the letters of roles.py.
    roles: str
    # What replaces it in PyTorch, and in ONNX.
    in_pytorch: str
    in_onnx: str
    # How many runs one call of the compiled function would hold.
    runs_in_a_call: int = 1


# The first to match a kernel takes it.
_CHAINS = [
    _Chain(
        "unfused_attention",
        "attention",
        r"B[mdawye]{0,8}S[yewg]{0,5}B|[GB]y*[mdaw][mdawye]{0,7}S[yewg]{0,5}[GB]",
        "call `scaled_dot_product_attention`, or pass `attn_implementation='sdpa'`",
        "fuse it into `Attention` with `onnxruntime.transformers.optimizer`",
    ),
    _Chain(
        "unfused_layernorm",
        "LayerNorm",
        r"y?rsy?[pm]raq+[dm]y?(?:ma?)?",
        "call `torch.nn.functional.layer_norm`",
        "export `LayerNormalization` with opset 17, or turn on graph optimisation",
    ),
    _Chain(
        "unfused_rmsnorm",
        "RMSNorm",
        r"y?[pm]raq+d?[md]y?m?",
        f"{_COMPILE}, or on a GPU call `torch.nn.functional.rms_norm`",
        "export `RMSNormalization` with opset 23, or turn on graph optimisation",
    ),
    _Chain(
        "unfused_rotary",
        "rotary embedding",
        r"m?[yc]{0,3}ny?c[yc]{0,3}m{1,2}y?a|y?mmsmmay?c",
        f"{_COMPILE}, or call a fused rotary kernel",
        "export `RotaryEmbedding` with opset 23",
        runs_in_a_call=2,  # The queries' and the keys'.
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
        runs = [np.arange(*match.span()) for match in re.finditer(chain.roles, text)]
        runs = [run for run in runs if lanes[run[0]] == lanes[run[-1]]]
        # Products stay, and may belong to the next chain too.
        runs = [run[~sequence.has_role(PRODUCTS + "l", run)] for run in runs]
        letters = np.frombuffer(text.encode(), np.uint8).copy()
        for alike in _grouped(chain, runs, text):
            if len(alike) >= _FEWEST_REPEATS:
                letters[np.concatenate(alike)] = ord(OTHER)
                yield _advice(evidence, sequence, chain, alike)
        text = letters.tobytes().decode()


def _grouped(chain: _Chain, runs: list[np.ndarray], text: str) -> list[list[np.ndarray]]:
    """All runs of a known chain are one finding. Other runs are grouped by their operators."""
    if chain.pattern != "unfused_elementwise":
        return [runs]
    found = defaultdict(list)
    for run in runs:
        roles = frozenset(text[run[0] : run[-1] + 1])
        # Copies in a row are of different tensors, and have nothing to share.
        if roles - set("yc"):
            found[roles].append(run)
    return sorted(found.values(), key=len, reverse=True)[:_MOST_OTHER_CHAINS]


def _advice(
    evidence: Evidence, sequence: Sequence, chain: _Chain, runs: list[np.ndarray]
) -> Advice:
    members, lengths = np.concatenate(runs), np.array([len(run) for run in runs])
    firsts = np.cumsum(lengths) - lengths
    own_ns = np.add.reduceat(sequence.own_ns[members], firsts)
    is_onnx = evidence.workload.basis == "nodes" or bool(evidence.workload.graphs)
    how = chain.in_onnx if is_onnx else chain.in_pytorch
    if not is_onnx and sequence.on_gpu and not _is_pytorch(sequence, members):
        how = "replace them with one kernel"
    fused_ns = np.minimum(_fused_times(evidence, sequence, chain, members, firsts), own_ns)
    # With its call, a short run takes longer than before, which counts against what others save.
    is_compiled = _COMPILE in how and not sequence.on_gpu
    call_ns = is_compiled * _COMPILED_CALL_NS / chain.runs_in_a_call
    fused_ns = fused_ns + call_ns
    # Each kernel that goes takes the wait for its launch with it. While the host sets the pace, the
    # kernel that stays takes as long as the host needs for one.
    stays = chain.pattern not in ("unfused_attention", "unfolded_batch_norm")
    waits_ns = np.add.reduceat(sequence.waited_ns[members], firsts) * (1 - stays / lengths)
    saved_ns = float((own_ns - fused_ns + waits_ns).sum())
    # The calls can cost twice as much, and a profiler makes small operators look slower.
    if saved_ns < call_ns * len(runs):
        saved_ns = 0

    usual = runs[int(np.argsort(lengths, kind="stable")[len(runs) // 2])]
    steps = [_step_name(sequence, member) for member in usual[:_SHOWN_MEMBERS].tolist()]
    listed = ", ".join(steps + ["…"] * (len(usual) > _SHOWN_MEMBERS))
    where = sequence.where(members) or f" ({sequence.named(members, 3)})"
    after = f"{duration(fused_ns.mean())} when fused" if fused_ns.any() else "nothing when fused"
    return sequence.advice(
        members,
        saved_ns,
        pattern=chain.pattern,
        cause="memory_kernels",
        with_waits=True,
        action=f"Fuse the {chain.title}{where}: {how}.",
        evidence=(
            f"{listed} ran {times(len(runs))}{'' if stays else ' beside the products'}, "
            f"{sequence.share(members)}: {duration(own_ns.mean())} each time, against {after}."
        ),
    )


def _fused_times(
    evidence: Evidence, sequence: Sequence, chain: _Chain, members: np.ndarray, firsts: np.ndarray
) -> np.ndarray:
    """What is left of each run's time once it is fused."""
    own_ns = sequence.own_ns[members]
    if chain.pattern == "unfolded_batch_norm" or (
        chain.pattern == "unfused_attention" and sequence.on_gpu
    ):
        return np.zeros(len(firsts))
    if chain.pattern == "unfused_attention":
        # A CPU has no idle unit in which to hide the exponentials.
        return np.asarray(np.add.reduceat(own_ns * sequence.has_role("S", members), firsts) / 2)
    # One pass reads and writes about as much as the chain's largest step does.
    longest_ns = np.maximum.reduceat(own_ns, firsts).astype(float)
    if chain.pattern == "unfused_elementwise":
        # Only their order suggests that these work on the same tensors.
        return np.asarray(np.maximum(longest_ns, np.add.reduceat(own_ns, firsts) / 2))
    if sequence.on_gpu and (ceilings := evidence.workload.known_ceilings):
        sizes = np.array([*(own.cost.bytes for own in evidence.workload.operators), np.nan])
        largest = np.fmax.reduceat(sizes[sequence.costed[members]], firsts)
        at_roofline_ns = largest / ceilings.bandwidth.sustained_per_s * 1e9
        shortest_ns = np.minimum.reduceat(own_ns, firsts)
        return np.asarray(np.fmin(longest_ns, at_roofline_ns + shortest_ns))
    if sequence.on_gpu:
        return longest_ns
    # On a CPU one step can be slow for reasons of its own, such as faulting in its result.
    others = np.maximum(np.diff(firsts, append=len(members)) - 1, 1)
    mean_ns = (np.add.reduceat(own_ns, firsts) - longest_ns) / others
    return np.asarray(np.minimum(longest_ns, 2 * mean_ns))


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
