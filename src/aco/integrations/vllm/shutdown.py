"""Marks an orderly stop of vLLM, which kills its engine and workers with SIGKILL.

The daemon takes those for deaths, unless it has just seen the step `vllm.shutdown`.
"""

from typing import Any

from aco._native import trace
from aco.integrations.vllm.hooks import Part, find


class Shutdown(Part):
    collector, subject = "vllm_shutdown", "vLLM's orderly stops"

    def install(self) -> None:
        self._has_failed = False
        manager = find("vllm.v1.engine.utils", "CoreEngineProcManager")
        self.wrap(manager, "shutdown", before=self._stopping)
        # An engine whose worker died reports that, and may still be alive when it is stopped.
        processor = find("vllm.v1.engine.output_processor", "OutputProcessor")
        self.wrap(processor, "propagate_error", before=self._failed)

    def _failed(self, *_: Any, **__: Any) -> None:
        self._has_failed = True

    def _stopping(self, manager: Any, *_: Any, **__: Any) -> None:
        # vLLM's monitor calls it too, once an engine has died or the first call has begun.
        is_first = not (self._has_failed or manager.manager_stopped.is_set())
        if is_first and not manager.finished_procs():
            with trace("vllm.shutdown", stream=False):
                pass
