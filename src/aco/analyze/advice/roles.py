"""Gives each kernel or operator a letter for its role, so that patterns can be found in text."""

import re
from functools import lru_cache

from aco.analyze.fingerprints import fingerprint, is_memory_bound
from aco.analyze.twin.paged_costs import EXPERTS
from aco.analyze.twin.torch_costs import does_one_job

# A product of unknown kind, one with a matrix of weights, a batch of products, a convolution, and
# a mixture of experts.
PRODUCTS = "GLBVE"
# What touches each element once: the operators from "p" to "e" below, and copies.
SMALL = "prasqmdncyutfgwe"
# Something that no pattern holds, and something that does no work.
OTHER, VIEW = "x", "."

_WORDS = {
    "p": "pow square",
    "r": "mean sum var reducemean reducesum",
    "a": "add",
    "s": "sub rsub",
    "q": "rsqrt sqrt reciprocal",
    "m": "mul",
    "d": "div",
    "n": "neg",
    "c": "cat concat",
    "u": "silu sigmoid",
    "t": "tanh",
    "f": "erf",
    "g": "relu gelu clamp",
    "w": "where masked_fill",
    "e": "exp log abs cos sin dropout native_dropout addcmul addcdiv lerp",
    "y": "copy cast transpose slice expand",
    "S": "_softmax softmax",
    "G": "matmul fusedmatmul",
    "L": "mm addmm gemm fusedgemm _addmm_activation _scaled_mm mkldnn_linear",
    "B": "bmm baddbmm",
    "b": "batchnormalization native_batch_norm cudnn_batch_norm miopen_batch_norm",
}
_OF_WORD = {word: role for role, words in _WORDS.items() for word in words.split()}
_OF_FAMILY = {"gemm": "G", "convolution": "V", "moe": "E", "softmax": "S", "shape": VIEW}
_LAYOUT = re.compile(r"nchw(to|2|_to_)nhwc|nhwc(to|2|_to_)nchw|batched_transpose", re.IGNORECASE)
_BATCH_NORM = re.compile(r"batch_?norm|bn_fw", re.IGNORECASE)
# These are already made of several operators.
_FUSED = re.compile(r"triton|fused| \+ |PWN|_and_|rotary|rope|cache|multi_tensor", re.IGNORECASE)


@lru_cache(maxsize=1 << 12)
def role_of_operator(name: str) -> str:
    """The role of a PyTorch operator or an ONNX node's type on a CPU."""
    if name in EXPERTS:
        return "E"
    namespace, _, own = name.rpartition("::")
    if namespace in ("", "aten") and (role := _OF_WORD.get(own.lower().rstrip("_"))):
        return role if not namespace or does_one_job(name) else VIEW
    if not namespace:
        family = fingerprint(name, name).family
        return _OF_FAMILY.get(family, OTHER)
    if namespace == "aten" and not does_one_job(name):
        return VIEW
    if "convolution" in own:
        return "V"
    if own.startswith(("fill", "zero")):
        return VIEW
    return "L" if re.search(r"_mm|gemm|linear", own) else OTHER


@lru_cache(maxsize=1 << 15)
def role_of_kernel(name: str, operator: str | None) -> str:
    found = fingerprint(name)
    if _LAYOUT.search(name):
        return "l"
    if found.family == "gemm" and operator and (role := role_of_operator(operator)) in PRODUCTS:
        return role
    if found.family == "normalisation" and _BATCH_NORM.search(name):
        return "b"
    if found.family in _OF_FAMILY:
        return _OF_FAMILY[found.family]
    if (
        _FUSED.search(found.short_name)
        or found.short_name.endswith(" fill")
        or not is_memory_bound(found.family)
    ):
        return OTHER
    # ONNX Runtime's kernels are generic, and their nodes tell what they do.
    if operator and "::" not in operator and (role := role_of_operator(operator)) in SMALL:
        return role
    if found.family == "copy":
        return "c" if "cat" in found.short_name.lower() else "y"
    if found.family not in ("elementwise", "reduction"):
        return OTHER
    words = found.short_name.lower().replace("masked_fill", "where")
    roles = (_OF_WORD.get(word, OTHER) for word in re.findall("[a-z]+", words))
    usual = "e" if found.family == "elementwise" else OTHER
    return next((role for role in roles if role in SMALL), usual)
