"""Parsing the names that vLLM and SGLang give to the range around each forward pass."""

import re
from dataclasses import dataclass, replace

_NUMBER = r"(\d{1,12})"
# The detailed form has `sq` before the tokens, and sums of sequence lengths after them.
_VLLM_GROUP = rf"{_NUMBER}\((?:sq)?{_NUMBER}(?:[a-z][a-z\d]*)?\)"
_VLLM = re.compile(rf"execute_(?:\d+_)?context_{_VLLM_GROUP}_generation_{_VLLM_GROUP}.*")
_VLLM_SUMS = re.compile(rf"sk{_NUMBER}sqsq{_NUMBER}sqsk{_NUMBER}\)")
_OLDER_VLLM = re.compile(rf"execute_new_{_NUMBER}_cached_{_NUMBER}")
_SGLANG = re.compile(r"step\[([A-Z][A-Z_\d]*)((?: [^\]]*)?)\]")
_SGLANG_PHASES = {"EXTEND": "prefill", "SPLIT_PREFILL": "prefill", "MIXED": "mixed"}


@dataclass(frozen=True)
class Load:
    """What an engine step worked on. The fields are its attributes, and None is unknown."""

    phase: str | None = None
    batch_size: int | None = None
    tokens: int | None = None
    prefill_tokens: int | None = None
    decode_tokens: int | None = None
    phase_inferred: bool | None = None
    # Sums over the requests: of all their tokens, of their new tokens squared, and of new tokens
    # times all tokens. They give the work of attention.
    context_tokens: int | None = None
    query_pairs: int | None = None
    query_key_pairs: int | None = None


def load_of(annotation: str) -> Load | None:
    """The load that an annotation states, or None if it is not an engine's."""
    if found := _VLLM.fullmatch(annotation):
        prefills, prefill_tokens, decodes, decode_tokens = map(int, found.groups())
        tokens = prefill_tokens + decode_tokens
        phase = _phase(prefills, decodes)
        load = Load(phase, prefills + decodes, tokens, prefill_tokens, decode_tokens, False)
        return _with_sums(load, [list(map(int, own)) for own in _VLLM_SUMS.findall(annotation)])
    if found := _OLDER_VLLM.fullmatch(annotation):
        # A request that the worker already knows may still be in a long prompt.
        new, cached = map(int, found.groups())
        return Load(_phase(new, cached), new + cached, phase_inferred=True)
    if found := _SGLANG.fullmatch(annotation):
        pairs = re.findall(rf"(\w+)={_NUMBER}\b", found[2])
        return _sglang_load(found[1], {key: int(value) for key, value in pairs})
    return None


def _with_sums(load: Load, groups: list[list[int]]) -> Load:
    """`groups` has the three sums of the prompts, and those of the other requests."""
    if not groups:
        return load
    context_tokens, query_pairs, pairs = map(sum, zip(*groups, strict=True))
    return replace(
        load, context_tokens=context_tokens, query_pairs=query_pairs, query_key_pairs=pairs
    )


def _phase(prefills: int, decodes: int) -> str | None:
    if prefills:
        return "mixed" if decodes else "prefill"
    return "decode" if decodes else None


def _sglang_load(stage: str, counts: dict[str, int]) -> Load | None:
    if "bs" not in counts:
        return None
    if stage == "IDLE":
        return Load(batch_size=0)
    # Drafting and verifying are parts of speculative decoding.
    is_decode = "DECODE" in stage or "DRAFT" in stage or "VERIFY" in stage
    phase = "decode" if is_decode else _SGLANG_PHASES.get(stage)
    detailed = [counts[key] for key in ("c_sq", "g_sq") if key in counts]
    tokens = sum(detailed) if detailed else counts.get("toks")
    if tokens is None and stage == "DECODE":
        tokens = counts["bs"]
    prefill_tokens, decode_tokens = counts.get("c_sq"), counts.get("g_sq")
    if phase == "prefill":
        prefill_tokens, decode_tokens = tokens, 0
    elif phase == "decode":
        prefill_tokens, decode_tokens = 0, tokens
    inferred = False if phase else None
    load = Load(phase, counts["bs"], tokens, prefill_tokens, decode_tokens, inferred)
    keys = ([f"{group}_{name}" for name in ("sk", "sqsq", "sqsk")] for group in "cg")
    return _with_sums(load, [[counts[key] for key in own] for own in keys if {*own} <= {*counts}])
