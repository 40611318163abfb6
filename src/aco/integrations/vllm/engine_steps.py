"""Makes a step of each batch that a vLLM worker runs, from its forward pass through sampling."""

from typing import Any

from aco._native import trace
from aco.integrations.vllm.hooks import StepPart, find


class EngineSteps(StepPart):
    collector, subject = "vllm_engine", "vLLM's engine steps"

    def install(self) -> None:
        # Every executor calls its workers through this class, whatever their platform.
        wrapper = find("vllm.v1.worker.worker_base", "WorkerWrapperBase")
        self.wrap(
            wrapper, "execute_model", before=self._begin, after=self._executed, failed=self.leave
        )
        self._samples_apart = hasattr(
            find("vllm.v1.worker.worker_base", "WorkerBase"), "sample_tokens"
        )
        if self._samples_apart:
            self.wrap(
                wrapper,
                "sample_tokens",
                after=self._sampled,
                failed=self.leave,
                original=getattr(wrapper, "sample_tokens", _sample_tokens),
            )

    def _begin(self, wrapper: Any, scheduler_output: Any, *_: Any, **__: Any) -> None:
        # An empty batch only frees finished requests.
        if not (tokens := scheduler_output.total_num_scheduled_tokens):
            return self.leave()
        prefill_tokens, context_tokens = _measure(scheduler_output)
        phase, name = _MIXED if 0 < prefill_tokens < tokens else _PURE[prefill_tokens > 0]
        return self.enter(
            trace(
                name,
                phase=phase,
                batch_size=len(scheduler_output.num_scheduled_tokens),
                tokens=tokens,
                prefill_tokens=prefill_tokens,
                decode_tokens=tokens - prefill_tokens,
                context_tokens=context_tokens,
                rank=wrapper.global_rank,
            )
        )

    def _executed(self, output: Any, wrapper: Any, *_: Any, **__: Any) -> None:
        # None means that sampling follows, except in the early pipeline stages of a pooling model.
        if (
            output is not None
            or not self._samples_apart
            or wrapper.vllm_config.model_config.runner_type == "pooling"
        ):
            self.leave()

    def _sampled(self, *_: Any, **__: Any) -> None:
        self.leave()


_PURE = (("decode", "vllm.decode"), ("prefill", "vllm.prefill"))
_MIXED = ("mixed", "vllm.mixed")


def _sample_tokens(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    """What the wrapper's `__getattr__` does with this name."""
    return wrapper.worker.sample_tokens(*args, **kwargs)


def _measure(batch: Any) -> tuple[int, int]:
    """A batch's prefill tokens, and the summed length of its sequences.

    Computing a preempted request's tokens again counts as prefill, which is the work that it is.
    """
    scheduled, known = batch.num_scheduled_tokens, batch.scheduled_cached_reqs
    drafts, total = batch.scheduled_spec_decode_tokens, batch.total_num_scheduled_tokens
    prefill_tokens, context_tokens = 0, total + sum(known.num_computed_tokens)
    for new in batch.scheduled_new_reqs:
        prefill_tokens += scheduled[new.req_id]
        context_tokens += new.num_computed_tokens
    decoding = len(known.req_ids) + (sum(map(len, drafts.values())) if drafts else 0)
    # Most batches only decode, and need no loop over their requests.
    if prefill_tokens + decoding != total or not all(known.num_output_tokens):
        for request, produced in zip(known.req_ids, known.num_output_tokens, strict=True):
            count = scheduled[request]
            if not produced or (count > 1 and request not in drafts):
                prefill_tokens += count
    return prefill_tokens, context_tokens
