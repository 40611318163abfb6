"""The attributes of a step in OpenTelemetry, under its conventions' names where it has one."""

from collections.abc import Mapping
from typing import Any

from aco.analyze.serving.section import measure_serving
from aco.analyze.summary import Summary
from aco.analyze.time_lost.accounts import open_accounts
from aco.analyze.time_lost.slowest import slowest_steps
from aco.present.words.serving import parts_line
from aco.present.words.time_lost import why_slow
from aco.store.bundle import Bundle

_MOST_EXPLAINED = 200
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


def causes_of(bundle: Bundle, summary: Summary | None) -> dict[int, dict[str, Any]]:
    """Why each slow step was slow, by its id: the summary's few, or without one the 200 slowest."""
    if summary:
        steps = summary.forensics.slowest_steps if summary.forensics else []
        requests = summary.serving.slowest_requests if summary.serving else []
    else:
        accounts = open_accounts(bundle)
        serving = measure_serving(bundle, accounts, dict, shown=_MOST_EXPLAINED)
        steps = slowest_steps(accounts, _MOST_EXPLAINED) if accounts else []
        requests = serving.slowest_requests if serving else []
    found: dict[int, dict[str, Any]] = {}
    for step in steps:
        if step.step_id is not None:
            found[step.step_id] = {
                "aco.cause": step.cause,
                "aco.explanation": why_slow(step),
                "aco.usual_ns": step.median_ns,
            }
            for place in step.code[:1]:
                found[step.step_id] |= {
                    "code.function.name": place.function,
                    "code.file.path": place.file,
                    "code.line.number": place.line,
                }
    for request in requests:
        if request.cause:
            found[request.step_id] = found.get(request.step_id, {}) | {
                "aco.cause": request.cause,
                "aco.explanation": parts_line(request),
                "aco.usual_ns": request.usual_ns,
            }
    return found
