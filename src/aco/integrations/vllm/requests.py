"""Makes a step of each request in vLLM's front end: the API server, or the process of `LLM`.

Only a request's id, sizes and times are read, never its text or its tokens' values.
"""

import re
import sys
import time
from typing import Any

from aco._native import begin_request
from aco.integrations.vllm.hooks import Part, find

# These routes give each prompt of a call the id that the client sees, with a number added.
_NUMBERED = re.compile(r"((?:cmpl|embd|pooling|classify|score)-.*)-\d+|(resp_.+)_\d+", re.DOTALL)


class RequestError(Exception):
    """Names the failure of a request that vLLM finished with the reason `error`."""


class _Request:
    """A request's step, and its moments in seconds. All but `arrived` are on the engine's clock."""

    __slots__ = (
        *("arrived", "first_token", "last_output", "preempted", "preempted_for", "preemptions"),
        *("queued", "scheduled", "step", "tokens", "zero"),
    )

    def __init__(self, step: Any, arrived: float) -> None:
        self.step, self.arrived = step, arrived
        self.tokens = self.preemptions = 0
        self.queued = self.scheduled = self.preempted = self.first_token = self.last_output = 0.0
        self.preempted_for = 0.0
        # The arrival, on the engine's clock.
        self.zero = arrived

    def note_events(self, events: list[Any], engine_time: float) -> None:
        """Note what the scheduler did since the last output, which these events came with."""
        has_resumed = False
        for event in events:
            if (kind := event.type.name) == "QUEUED":
                self.queued = self.queued or event.timestamp
            elif kind == "SCHEDULED":
                self.scheduled = self.scheduled or event.timestamp
                has_resumed = bool(self.preempted)
            elif kind == "PREEMPTED":
                self.preemptions += 1
                self.preempted, has_resumed = self.preempted or event.timestamp, False
        if not self.first_token:
            self._set_zero(engine_time)
        if has_resumed:
            # It lasts until this output, since its tokens had to be computed again.
            if not self.preempted_for:
                self.step.set(preempted_at_ns=_ns(self.preempted - self.zero))
            self.preempted_for += engine_time - self.preempted
            self.preempted = 0.0
            self.step.set(
                preempted_ns=_ns(self.preempted_for), resumed_at_ns=_ns(engine_time - self.zero)
            )

    def _set_zero(self, engine_time: float) -> None:
        """An engine on another host has another clock. Its output is then taken to be instant."""
        now = time.monotonic()
        if not self.arrived <= self.queued <= engine_time <= now:
            self.zero = self.arrived + engine_time - now

    def note_first_output(self, output: Any, engine_time: float) -> None:
        self.first_token = engine_time
        if output.new_token_ids:
            self.step.set(ttft_ns=_ns(time.monotonic() - self.arrived))
        if self.queued and self.scheduled:
            self.step.set(
                intake_ns=_ns(self.queued - self.zero),
                queue_ns=_ns(self.scheduled - self.queued),
                prefill_ns=_ns(engine_time - self.scheduled),
            )
        if prefill := getattr(output, "prefill_stats", None):
            self.step.set(cached_tokens=prefill.num_cached_tokens)

    def end(self, reason: str, error: object = None) -> None:
        self.step.set(output_tokens=self.tokens, preemptions=self.preemptions, finish_reason=reason)
        if self.tokens:
            self.step.set(decode_ns=_ns(self.last_output - self.first_token))
        self.step.end(RequestError if reason == "error" and error is None else error)


class Requests(Part):
    collector, subject = "vllm_requests", "vLLM's requests"

    def install(self) -> None:
        # By the front end's id() and the request's id: a program may have several engines.
        self._open: dict[int, dict[str, _Request]] = {}
        if getattr(sys.modules.get("vllm.envs"), "VLLM_USE_RUST_FRONTEND", False):
            return self.switch_off("VLLM_USE_RUST_FRONTEND=1 serves them outside Python")
        processor = find("vllm.v1.engine.output_processor", "OutputProcessor")
        self.wrap(processor, "add_request", after=self._added)
        self.wrap(processor, "process_outputs", before=self._received, after=self._processed)
        self.wrap(processor, "abort_requests", after=self._aborted)
        return self.wrap(processor, "propagate_error", before=self._failed)

    def end_open_steps(self) -> None:
        while self._open:
            for request in self._open.popitem()[1].values():
                request.end("unknown")

    def _added(self, _: None, front_end: Any, request: Any, *__: Any, **___: Any) -> None:
        requests, key = self._open.setdefault(id(front_end), {}), request.request_id
        state = front_end.request_states.get(key)
        # Streamed input adds to a request again and again, and its last piece may end it.
        if state is None:
            return self._end(front_end, [key], "stop")
        if key in requests:
            return None
        age = max(time.time() - request.arrival_time, 0.0)
        step = begin_request(
            "vllm.request",
            _ns(age),
            request_id=_as_the_client_sees(getattr(request, "external_req_id", None) or key),
            engine_request_id=key,
            prompt_tokens=state.prompt_len,
            requests_ahead=len(requests),
        )
        requests[key] = _Request(step, time.monotonic() - age)
        return None

    def _received(
        self,
        front_end: Any,
        engine_core_outputs: list[Any],
        engine_core_timestamp: float | None = None,
        *_: Any,
        **__: Any,
    ) -> None:
        """Count tokens before vLLM does, since it then drops those that follow a stop string."""
        find_request = self._open.get(id(front_end), {}).get
        engine_time = engine_core_timestamp or time.monotonic()
        for output in engine_core_outputs:
            if (request := find_request(output.request_id)) is None:
                continue
            if count := len(output.new_token_ids):
                request.step.token(count)
                request.tokens += count
                request.last_output = engine_time
            if output.events:
                request.note_events(output.events, engine_time)
            if not request.first_token:
                request.note_first_output(output, engine_time)

    def _processed(
        self, _: Any, front_end: Any, engine_core_outputs: list[Any], *__: Any, **___: Any
    ) -> None:
        states = front_end.request_states
        if len(states) < len(self._open.get(id(front_end), ())):
            for output in engine_core_outputs:
                if output.request_id not in states:
                    # The front end itself ends a request at a stop string.
                    reason = output.finish_reason
                    self._end(
                        front_end, [output.request_id], "stop" if reason is None else str(reason)
                    )

    def _aborted(self, keys: list[str], front_end: Any, *_: Any, **__: Any) -> None:
        self._end(front_end, keys, "abort")

    def _failed(self, front_end: Any, e: Exception) -> None:
        self._end(front_end, list(self._open.get(id(front_end), ())), "error", e)

    def _end(self, front_end: Any, keys: list[str], reason: str, error: object = None) -> None:
        requests = self._open.get(id(front_end), {})
        for key in keys:
            if request := requests.pop(key, None):
                request.end(reason, error)


def _as_the_client_sees(request_id: str) -> str:
    match = _NUMBERED.fullmatch(request_id)
    return match[1] or match[2] if match else request_id


def _ns(seconds: float) -> int:
    return max(round(seconds * 1e9), 0)
