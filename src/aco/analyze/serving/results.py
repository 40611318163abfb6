"""The `serving` section of the summary."""

from dataclasses import dataclass, field

from aco.analyze.bottleneck.phases import PhaseWork
from aco.analyze.code.profile import Place
from aco.analyze.time_lost.losses import Culprit


@dataclass(frozen=True)
class Spread:
    count: int = 0
    median_ns: int | None = None
    p99_ns: int | None = None
    mean_ns: int | None = None


@dataclass(frozen=True, kw_only=True)
class Phase(PhaseWork):
    """The engine steps of one phase."""

    steps: int
    median_ns: int
    device_median_ns: int | None
    # Summed over the steps. None if they do not say.
    tokens: int | None


@dataclass(frozen=True)
class Part:
    """A share of a request's time."""

    cause: str
    ns: int
    # What the usual request would have spent on it.
    usual_ns: int = 0
    # True if this is the host's or the GPU's reason why engine steps were slower than their like.
    slowed_steps: bool = False
    # The code that those steps ran beyond the usual, and the tasks that held them up.
    code: list[Place] = field(default_factory=list)
    culprits: list[Culprit] = field(default_factory=list)


@dataclass(frozen=True)
class SlowRequest:
    request_id: str | None
    duration_ns: int
    # The part that exceeds its usual time by most. None if the request was no slower than usual.
    cause: str | None
    # They add up to `duration_ns`.
    parts: list[Part]
    name: str | None
    step_id: int
    start_ns: int
    # The median duration of the requests of its name.
    usual_ns: int
    # If so, `duration_ns` is its age.
    is_open: bool
    prompt_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    usual_prompt_tokens: int | None
    usual_output_tokens: int | None
    ttft_ns: int | None
    preemptions: int | None
    finish_reason: str | None
    # The requests that the engine was running while this one was queued, and all that were in the
    # server when it arrived.
    queued_behind: int | None
    requests_ahead: int | None


@dataclass(frozen=True)
class Load:
    """What the scheduler reported."""

    peak_running: int | None
    peak_waiting: int | None
    peak_kv_cache_usage: float | None
    # The share of the prompts' tokens that the prefix cache held.
    prefix_hit_ratio: float | None


@dataclass(frozen=True)
class Serving:
    """The figures of requests are None where there are only engine steps, as in a trace."""

    requests: int | None
    output_tokens: int | None
    output_tokens_per_s: float | None
    preemptions: int | None
    ttft: Spread
    inter_token: Spread
    queue: Spread
    phases: dict[str, Phase]
    slowest_requests: list[SlowRequest]
    prompt_tokens: int | None
    open_requests: int
    finish_reasons: dict[str, int]
    load: Load | None
