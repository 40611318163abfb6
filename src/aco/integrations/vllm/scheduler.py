"""Makes steps of the work of vLLM's scheduler, and records its queue and its KV cache.

The engine spins between these steps while it waits for the workers. That is in no step, so its
waits for a CPU count as no loss.
"""

import sys
import time
from typing import Any

from aco._native import counter, trace
from aco.integrations.vllm.hooks import StepPart, find

_GAUGES = ("vllm.running", "vllm.waiting", "vllm.kv_cache_usage")


class SchedulerSteps(StepPart):
    collector, subject = "vllm_scheduler", "vLLM's scheduler and its KV cache"

    def install(self) -> None:
        self._events = find("vllm.v1.engine", "EngineCoreEventType")
        # Whether the engine's loop has opened the coming `vllm.schedule`, and will end a step.
        self._is_early = self._in_loop = False
        self._gauges: tuple[float, ...] = (-1, -1, -1)
        # The class is chosen at start-up, and may be the user's own.
        config = find("vllm.config.scheduler", "SchedulerConfig")
        self.wrap(config, "get_scheduler_cls", after=self._watch)

    def _watch(self, scheduler: type, *_: Any) -> None:
        self.wrap(scheduler, "add_request", after=self._added)
        self.wrap(
            scheduler, "schedule", before=self._schedule, after=self._scheduled, failed=self.leave
        )
        self.wrap(
            scheduler,
            "update_from_output",
            before=self._update,
            after=self._updated,
            failed=self.leave,
        )

        # The rest of a turn of the engine's loop joins those steps, so that it has stacks too.
        core = getattr(sys.modules.get("vllm.v1.engine.core"), "EngineCoreProc", None)
        if core and hasattr(core, "_process_engine_step"):
            self.wrap(
                core,
                "_process_engine_step",
                before=self._turn,
                after=self._turned,
                failed=self.leave,
            )

    def _turn(self, core: Any, *_: Any, **__: Any) -> None:
        self._in_loop = True
        # Without requests the turn only waits for a worker.
        self._is_early = bool(core.scheduler.has_requests())
        if self._is_early:
            self.enter(trace("vllm.schedule", stream=False))

    def _turned(self, *_: Any, **__: Any) -> None:
        self._is_early = self._in_loop = False
        self.leave()

    def _added(self, _: None, scheduler: Any, request: Any, *__: Any, **___: Any) -> None:
        if not _sends_events(scheduler):
            request.record_event(self._events.QUEUED)

    def _schedule(self, *_: Any, **__: Any) -> None:
        if not self._is_early:
            self.enter(trace("vllm.schedule", stream=False))
        self._is_early = False

    def _scheduled(self, batch: Any, scheduler: Any, *_: Any, **__: Any) -> None:
        running, waiting = scheduler.get_request_counts()
        gauges = (running, waiting, scheduler.kv_cache_manager.usage)
        self.step.set(
            batch_size=len(batch.num_scheduled_tokens),
            running=running,
            waiting=waiting,
            kv_cache_usage=gauges[2],
        )
        if gauges != self._gauges:
            for name, value, before in zip(_GAUGES, gauges, self._gauges, strict=True):
                if value != before:
                    counter(name, value)
            self._gauges = gauges
        if batch.scheduled_new_reqs:
            self._count_prefix_hits(batch, scheduler.requests)
        if not _sends_events(scheduler):
            self._add_events(batch, scheduler.requests)
        self.leave()

    def _count_prefix_hits(self, batch: Any, requests: dict[str, Any]) -> None:
        """Count the prompts' tokens that were cached. As in vLLM, resumed requests are left out."""
        hits = queries = 0
        for new in batch.scheduled_new_reqs:
            if not (request := requests[new.req_id]).num_preemptions:
                hits += new.num_computed_tokens
                queries += request.num_tokens
        if queries:
            self.step.set(prefix_hit_tokens=hits, prefix_query_tokens=queries)
            counter("vllm.prefix_hit_ratio", hits / queries)

    def _add_events(self, batch: Any, requests: dict[str, Any]) -> None:
        """Tell the front end what the scheduler would with statistics on, as offline they are not.

        The events travel with the request's next output. vLLM ignores them there.
        """
        now = time.monotonic()
        for preempted in batch.preempted_req_ids or ():
            if preempted in requests:
                requests[preempted].record_event(self._events.PREEMPTED, now)
        for new in batch.scheduled_new_reqs:
            requests[new.req_id].record_event(self._events.SCHEDULED, now)
        for resumed in getattr(batch.scheduled_cached_reqs, "resumed_req_ids", ()):
            requests[resumed].record_event(self._events.SCHEDULED, now)

    def _update(self, _: Any, scheduler_output: Any, *__: Any, **___: Any) -> None:
        size = len(scheduler_output.num_scheduled_tokens)
        self.enter(trace("vllm.update", stream=False, batch_size=size))

    def _updated(self, *_: Any, **__: Any) -> None:
        if not self._in_loop:
            self.leave()


def _sends_events(scheduler: Any) -> bool:
    # vLLM 0.36 has the first name, and 0.32 the second.
    if (flag := getattr(scheduler, "collect_stats", None)) is None:
        flag = scheduler.log_stats
    return bool(flag)
