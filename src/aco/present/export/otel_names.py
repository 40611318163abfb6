"""The attributes of a step in OpenTelemetry, under its conventions' names where it has one."""

from collections.abc import Mapping
from typing import Any

from aco.analyze.summary import Summary
from aco.present.words.time_lost import why_slow as why_slow_in_words

_GEN_AI = {
    "request_id": "gen_ai.response.id",
    "prompt_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
}


def step_names(attributes: Mapping[str, Any], labels: Mapping[str, str]) -> dict[str, Any]:
    """A step's own attributes, and those of them that the GenAI or HTTP conventions name."""
    named = dict(attributes)
    if "prompt_tokens" in attributes or "output_tokens" in attributes:
        named |= {name: attributes.get(key) for key, name in _GEN_AI.items()}
        named["gen_ai.request.model"] = attributes.get("model") or labels.get("model")
        if isinstance(first_ns := attributes.get("ttft_ns"), int):
            named["gen_ai.response.time_to_first_chunk"] = first_ns / 1e9
        if isinstance(reason := attributes.get("finish_reason"), str):
            named["gen_ai.response.finish_reasons"] = [reason]
    if isinstance(status := attributes.get("status"), int) and 100 <= status < 600:
        named["http.response.status_code"] = status
    return named


def why_slow(summary: Summary) -> dict[int, dict[str, Any]]:
    """The cause of each step that the summary explains, by its id."""
    found: dict[int, dict[str, Any]] = {}
    for step in summary.forensics.slowest_steps if summary.forensics else []:
        if step.step_id is not None:
            found[step.step_id] = {
                "aco.cause": step.cause,
                "aco.explanation": why_slow_in_words(step),
                "aco.usual_ns": step.median_ns,
                **{f"aco.extra_ns.{cause}": ns for cause, ns in step.extra_ns.items()},
            }
    return found
