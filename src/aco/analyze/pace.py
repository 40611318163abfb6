"""Whether a step's host time or GPU time sets its pace. The daemon imports this: no pyarrow."""

from collections.abc import Mapping
from typing import Literal

# Whether a result is about host time or GPU time.
Clock = Literal["host", "device"]

# GPU time must be this many times the host time to count as longer. For a step that waits for its
# GPU, the two differ by microseconds, either way.
LONGER = 1.02
# Why a step has no GPU time.
REASONS = {
    "sampled": "too short to time each one within the overhead budget",
    "overlap": "another step was open on the same stream",
    "unknown_stream": "the stream is not known; name it with aco.trace(stream=...)",
    "onnxruntime": "ONNX Runtime waits for its GPU, so the host time includes it",
    "stream_changed": "the current stream at the end was not the one at the start",
    "graph_capture": "a graph was being captured",
    "backlog": "too many earlier steps were still waiting for the GPU",
    "unfinished": "still on the GPU when recording stopped",
    "error": "the GPU's runtime reported an error",
    "not_received": "the time did not reach this session",
    "incomplete_trace": "the trace lacks kernels, or does not say which step launched them",
}
# With these reasons, the GPU's time is still accounted for.
_HARMLESS = ("sampled", "onnxruntime")


def gpu_sets_pace(device_ns: float | None, host_ns: float | None) -> bool:
    """Whether the host ran ahead of its GPU, given the same statistic of both times."""
    return device_ns is not None and device_ns > LONGER * (host_ns or 0)


def why_pace_is_unknown(untimed: Mapping[str, int], steps: int) -> str | None:
    """A reason, if most of the steps used a GPU for an unknown time. Otherwise None."""
    if not untimed:
        return None
    counts = {reason: count for reason, count in untimed.items() if reason not in _HARMLESS}
    if 2 * sum(counts.values()) <= steps:
        return None
    reason = max(counts, key=counts.__getitem__)
    return f"the steps used a GPU for an unknown time ({REASONS.get(reason, reason)})"
