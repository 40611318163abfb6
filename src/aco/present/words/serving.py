"""The serving section, in words."""

from aco.analyze.serving.results import Load, Part, Serving, SlowRequest
from aco.present.words import frames, time_lost, units

CAUSES = {
    "queue": "queued",
    "preemption": "preempted",
    "prefill": "prefill",
    "long_prompt": "for a long prompt",
    "decode": "decode",
    "long_output": "for a long output",
    "prefill_interference": "waiting for other requests' prefills",
    "larger_batch": "for sharing larger batches than usual",
    "intake": "before the engine took it in",
    "delivery": "after its last token",
    "stalled": "with no progress",
    "between_steps": "between the engine's steps",
    "slow_steps": "in slower steps",
    "unexplained": "unexplained",
    "host_compute": "doing more work on the CPU",
    **time_lost.PHRASES,
    "blocked": "blocked or asleep",
    "gpu_time": "more time on the GPU",
    "gpu_throttling": "on a throttled GPU",
}
# Parts under this share of a request are added up as "other".
_NAMED_SHARE = 0.03
# Code or a task is named if it has this share of its part.
_BLAMED_SHARE = 0.2


def headline(serving: Serving) -> str:
    """Such as "96 requests, 2,310 tokens, 41.2 tokens/s". Empty if there are only engine steps."""
    facts = []
    if serving.requests is not None:
        facts.append(units.plural(serving.requests, "request"))
    if serving.open_requests:
        facts.append(f"{serving.open_requests:,} still open")
    if serving.output_tokens is not None:
        facts.append(units.plural(serving.output_tokens, "token"))
    if rate := serving.output_tokens_per_s:
        facts.append(f"{rate:,.{1 if rate < 100 else 0}f} tokens/s")
    if serving.preemptions:
        facts.append(units.plural(serving.preemptions, "preemption"))
    for reason, word in (("abort", "aborted"), ("error", "failed")):
        if count := serving.finish_reasons.get(reason):
            facts.append(f"{count:,} {word}")
    return ", ".join(facts)


def latency_rows(serving: Serving) -> list[dict[str, str]]:
    spreads = {
        "to first token": serving.ttft,
        "between tokens": serving.inter_token,
        "in the queue": serving.queue,
    }
    return [
        {
            "time": name,
            "count": units.count(spread.count),
            "median": units.duration(spread.median_ns),
            "mean": units.duration(spread.mean_ns),
            "P99": units.duration(spread.p99_ns),
        }
        for name, spread in spreads.items()
        if spread.count
    ]


def phase_rows(serving: Serving) -> list[dict[str, str]]:
    rows = [
        {
            "phase": name,
            "steps": units.count(phase.steps),
            "tokens": units.count(phase.tokens),
            "median": units.duration(phase.median_ns),
            "GPU median": units.duration(phase.device_median_ns),
            "in kernels": units.duration(phase.kernels_ns),
            "bottleneck": phase.bottleneck,
        }
        for name, phase in serving.phases.items()
    ]
    return units.without_columns_of(units.UNKNOWN, rows)


def load_line(load: Load) -> str:
    text = (
        f"At most {units.count(load.peak_running)} running and {units.count(load.peak_waiting)} "
        f"waiting, and {load.peak_kv_cache_usage:.0%} of the KV cache in use."
    )
    if load.prefix_hit_ratio is not None:
        text += f" The prefix cache held {load.prefix_hit_ratio:.0%} of the prompts' tokens."
    return text


def title(request: SlowRequest) -> str:
    """Such as "request 7f3 took 9.10 s (usual: 2.80 s)"."""
    name = f"request {request.request_id}" if request.request_id else f"a {request.name or 'step'}"
    verb = "took"
    if request.is_open:
        verb = "has been open for"
    elif request.finish_reason in ("abort", "error"):
        verb = "was aborted after" if request.finish_reason == "abort" else "failed after"
    duration, usual = units.duration(request.duration_ns), units.duration(request.usual_ns)
    return f"{name} {verb} {duration} (usual: {usual})"


def slow_request(request: SlowRequest) -> str:
    return f"{title(request)}: {parts_line(request)}."


def parts_line(request: SlowRequest) -> str:
    """The request's parts: its cause, and then the largest first."""
    named = [part for part in request.parts if part.ns >= _NAMED_SHARE * request.duration_ns]
    named.sort(key=lambda part: part.cause != request.cause)
    texts = [f"{units.duration(part.ns)} {phrase(part, request)}" for part in named]
    if (rest_ns := request.duration_ns - sum(part.ns for part in named)) >= (
        request.duration_ns / 100
    ):
        texts.append(f"{units.duration(rest_ns)} other")
    return ", ".join(texts)


def phrase(part: Part, request: SlowRequest) -> str:
    """What a part of a request was spent on, to follow its duration."""
    text = CAUSES.get(part.cause, part.cause)
    if part.slowed_steps:
        text = f"of slower engine steps ({text}"
    if part.cause == "queue" and request.queued_behind:
        text += f" behind {units.plural(request.queued_behind, 'running request')}"
        if (waiting := (request.requests_ahead or 0) - request.queued_behind) > 0:
            text += f" and {waiting:,} waiting"
    elif part.cause == "preemption" and (request.preemptions or 0) > 1:
        text += f" {request.preemptions:,} times"
    elif part.cause == "long_prompt":
        text += _sizes(request.prompt_tokens, request.usual_prompt_tokens)
    elif part.cause == "long_output":
        text += _sizes(request.output_tokens, request.usual_output_tokens)
    if tasks := [task for task in part.culprits if task.ns >= _BLAMED_SHARE * part.ns]:
        text += " behind " + " and ".join(
            f"{own.name or 'a task'} (pid {own.pid})" for own in tasks
        )
    if places := [place for place in part.code if place.ns >= _BLAMED_SHARE * part.ns]:
        text += f" in {' and '.join(map(frames.frame, places))}"
    return text + ")" * part.slowed_steps


def _sizes(tokens: int | None, usual: int | None) -> str:
    if tokens is None or usual is None:
        return ""
    return f" ({tokens:,} tokens; usual: {usual:,})" if tokens > usual else " that was not cached"
