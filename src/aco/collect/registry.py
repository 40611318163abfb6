"""The live collectors. Sessions, `aco record` and `aco doctor` all work from `COLLECTORS`.

`import aco` loads this, so a hook imports whatever is slow only when it needs it.
"""

from __future__ import annotations

import gc
import os
import sys

from aco._native import on_collection, wait_for_gpu_times
from aco.collect import probes
from aco.config.setting_values import values_or_defaults
from aco.host.gpus import host_root_path, vendors, why_no_kernels
from aco.store.kinds import NO_PYTHON_CODE, policy_of
from aco.store.session_layout import SPOOL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from aco._native import RecorderBuilder
    from aco.collect.attachment import Attachment, Document
    from aco.collect.probes import State

_KERNEL_FLUSH_TIMEOUT_NS = 10 * 10**9
# As long as a flush waits for kernels that are still running.
_GPU_TIME_TIMEOUT_NS = 10**9
_RING_FIX = "Point ACO_RING_DIR at a tmpfs with room, or give the container a larger --shm-size."


class LiveCollector:
    """One source of records in a live session. Give it only the hooks that it needs."""

    def __init__(
        self,
        name: str,
        *,
        # The setting that switches it off, by being false or 0.
        setting: str | None = None,
        needs_gpu: bool = False,
        # Its hooks run even where `setting` or `needs_gpu` rules it out, and decide for themselves.
        always_called: bool = False,
        # Whether a new session lists its state. If not, only its own notes put it there.
        listed: bool = True,
        # For `aco doctor`: a table that gets rows when it works, and what to do when it does not.
        # A collector without a fix is not tried.
        table: str | None = None,
        fix: str | None = None,
        # Once for a session, before it begins. Returns the state to list, in place of the one
        # that follows from `setting`. It may add to the draft of session.json.
        prepare: Callable[[Document], State] | None = None,
        # In `aco record`, with the program's command line. Returns variables for the program, and
        # the reason why this collector cannot work there, if there is one.
        environment: Callable[[Attachment, list[str]], tuple[dict[str, str], str | None]]
        | None = None,
        # In each process, if it is switched on: before the recorder starts, and just after.
        configure: Callable[[Attachment, RecorderBuilder], None] | None = None,
        start: Callable[[Attachment], None] | None = None,
        # These run even if it is switched off. `flush` waits until what it has seen is in the
        # rings. `stop` ends a recording, and is told whether the process has no other recorder.
        # `finish` is for a worker that is about to exit without running atexit handlers.
        flush: Callable[[Attachment], None] | None = None,
        stop: Callable[[Attachment, bool], None] | None = None,
        finish: Callable[[], None] | None = None,
    ) -> None:
        self.name, self.setting, self.needs_gpu, self.listed = name, setting, needs_gpu, listed
        self.always_called, self.table, self.fix = always_called, table, fix
        self.prepare, self.environment = prepare, environment
        self.configure, self.start = configure, start
        self.flush, self.stop, self.finish = flush, stop, finish

    def why_switched_off(self, settings: dict[str, Any]) -> str | None:
        """None if the settings leave it on. A setting of None means "auto", which is not off."""
        if self.setting is None or (value := settings[self.setting]) != 0:
            return None
        return f"the {self.setting} setting is {'off' if value is False else 0}"


def _start_gc(_: Attachment) -> None:
    if on_collection not in gc.callbacks:
        gc.callbacks.append(on_collection)


def _stop_gc(_: Attachment, is_last: bool) -> None:
    if is_last and on_collection in gc.callbacks:
        gc.callbacks.remove(on_collection)


def _configure_gc(attachment: Attachment, builder: RecorderBuilder) -> None:
    if not attachment.is_command:
        builder.record_gc()


def _configure_system(attachment: Attachment, builder: RecorderBuilder) -> None:
    # `aco record` samples its whole process tree from outside. Otherwise each process samples
    # itself, and a command has a sampler only to run the probes.
    if attachment.policy.wraps_program:
        samples = attachment.is_command
    else:
        samples = not attachment.is_command or attachment.document.get("with_probes", False)
    if samples:
        period_ns = round(1e9 / attachment.settings["sample_hz"])
        builder.sample_system(period_ns, sample_self=not attachment.is_command)


def _configure_stacks(attachment: Attachment, builder: RecorderBuilder) -> None:
    # The steps of `aco run` are single calls into a runtime, and its timings must not be disturbed.
    if not attachment.is_command and not attachment.policy.benchmarked:
        builder.sample_stacks(attachment.settings["stack_hz"])


def _prepare_stacks(draft: Document) -> State:
    if policy_of(draft["kind"]).benchmarked:
        return "off", NO_PYTHON_CODE
    return "on", None


def _start_telemetry(attachment: Attachment) -> None:
    if attachment.owner or attachment.policy.always_on:
        period_ns = round(1e9 / attachment.settings["gpu_hz"])
        attachment.recorder.sample_gpus(os.fsencode(host_root_path()), period_ns)


def _start_kernels(attachment: Attachment) -> None:
    # Tracing would slow the timed processes of `aco run`. Its profiled one asks for it itself.
    if attachment.is_command or attachment.policy.benchmarked:
        return
    if not attachment.in_background or _may_want_kernels(attachment):
        from aco.collect.gpu import hub

        hub.trace_into(attachment)


def _may_want_kernels(attachment: Attachment) -> bool:
    """False if kernels are certainly not wanted. It spares loading the code that decides."""
    return (
        attachment.settings["kernels"] is True
        or "ACO_GPU_SESSION" in os.environ
        # Loaded by `import aco` with ACO_KERNELS=1, and by a parent's aco.start().
        or "aco.collect.gpu.windows" in sys.modules
        or values_or_defaults()["kernels"] is True
    )


def _loaded_hub() -> Any:
    """The module gpu/hub.py, or None if this process has had no use for it."""
    if "aco.collect.gpu.hub" not in sys.modules:
        return None
    # This waits if another thread is still importing it.
    from aco.collect.gpu import hub

    return hub


def _flush_kernels(attachment: Attachment) -> None:
    if hub := _loaded_hub():
        hub.flush(attachment.folder / SPOOL, _KERNEL_FLUSH_TIMEOUT_NS)


def _stop_kernels(attachment: Attachment, _: bool) -> None:
    if hub := _loaded_hub():
        hub.close(attachment.folder / SPOOL)


def _finish_kernels() -> None:
    if hub := _loaded_hub():
        hub.finish()


def _kernels_environment(
    attachment: Attachment, command: list[str]
) -> tuple[dict[str, str], str | None]:
    from aco.collect.gpu import hub

    return hub.tracer_environment(attachment, command)


def _nvtx_environment(attachment: Attachment, _: list[str]) -> tuple[dict[str, str], None]:
    from aco.collect.gpu import hub

    return hub.nvtx_environment(attachment), None


# Hooks run in this order, and sessions and `aco doctor` list the collectors in it.
COLLECTORS = [
    # The recorder itself takes steps and spans.
    LiveCollector("steps", table="spans", fix=_RING_FIX),
    LiveCollector(
        "gc",
        setting="gc",
        table="gc_pauses",
        fix=_RING_FIX,
        configure=_configure_gc,
        start=_start_gc,
        stop=_stop_gc,
    ),
    LiveCollector(
        "stacks",
        setting="stack_hz",
        table="stack_samples",
        fix="Use CPython 3.11 to 3.14, with the GIL, and mount /proc.",
        prepare=_prepare_stacks,
        configure=_configure_stacks,
    ),
    LiveCollector(
        "system",
        setting="sample_hz",
        table="system_events",
        fix="Mount /proc.",
        configure=_configure_system,
    ),
    LiveCollector(
        "os",
        setting="sample_hz",
        table="thread_events",
        fix="Run as root or with CAP_BPF and CAP_PERFMON, and install libbpf.",
        prepare=probes.prepare,
        configure=probes.configure,
        start=probes.wait_until_running,
    ),
    LiveCollector(
        "gpu_time",
        setting="gpu_time",
        needs_gpu=True,
        listed=False,
        configure=lambda _, builder: builder.time_gpu_steps(),
        flush=lambda _: wait_for_gpu_times(_GPU_TIME_TIMEOUT_NS),
    ),
    LiveCollector(
        "kernels",
        setting="kernels",
        needs_gpu=True,
        # A worker may ask for kernels that its session did not, and the hub links NVTX ranges to
        # steps even on a host without a GPU.
        always_called=True,
        fix="Install ROCm 7 or later, or CUPTI for CUDA 12 or later, and stop other profilers.",
        prepare=lambda draft: ("off", why_no_kernels(draft["settings"]["kernels"])),
        environment=_kernels_environment,
        start=_start_kernels,
        flush=_flush_kernels,
        stop=_stop_kernels,
        finish=_finish_kernels,
    ),
    LiveCollector(
        "telemetry",
        setting="gpu_hz",
        needs_gpu=True,
        table="gpu_events",
        fix="AMD needs /sys to be readable, and NVIDIA the driver's libnvidia-ml.",
        prepare=lambda _: ("off", "no GPU was sampled"),
        start=_start_telemetry,
    ),
    LiveCollector(
        "nvtx", listed=False, table="spans", fix=_RING_FIX, environment=_nvtx_environment
    ),
]


def switched_on(settings: dict[str, Any]) -> list[LiveCollector]:
    """The collectors that these settings and this host allow."""
    has_gpu = bool(vendors())
    return [
        collector
        for collector in COLLECTORS
        if collector.always_called
        or ((has_gpu or not collector.needs_gpu) and not collector.why_switched_off(settings))
    ]


def first_states(draft: Document) -> dict[str, State]:
    """What a new session says of each collector, until its processes report on them."""
    has_gpu = bool(vendors())
    states: dict[str, State] = {}
    for collector in COLLECTORS:
        lacks_gpu = collector.needs_gpu and not has_gpu
        if not collector.listed or (lacks_gpu and not collector.always_called):
            continue
        if reason := collector.why_switched_off(draft["settings"]):
            states[collector.name] = ("off", reason)
        else:
            states[collector.name] = collector.prepare(draft) if collector.prepare else ("on", None)
    return states
