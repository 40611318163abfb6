"""Tries each collector of the registry in a child process, and reports whether it works here."""

import gc
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from aco._native import disabled, span, trace
from aco.collect.gpu import cuda, hub, rocm
from aco.collect.registry import COLLECTORS, LiveCollector
from aco.collect.stacks_outside import limits_from_outside
from aco.config.settings import Settings
from aco.errors import HostError
from aco.host.gpus import HOW_TO_GET_KERNELS, NO_GPU, vendors
from aco.lab import isolated
from aco.lab.doctor.nvtx import record_a_range
from aco.lab.recording import recorded
from aco.store.metadata import Collector, Metadata, read_metadata
from aco.store.progress import Progress
from aco.store.scratch import scratch_folder

# These settings switch off the costly collectors.
_QUIET = {"kernels": False, "sample_hz": 0, "gpu_hz": 0, "stack_hz": 0}
_SAMPLE_HZ, _SAMPLING_S = 100, 0.1
_LONGEST_SAMPLING_S = 5
_GPU_FIX = (
    "With a GPU, load its driver. Give a container `--device /dev/kfd --device /dev/dri` (AMD) "
    "or `--gpus all` (NVIDIA)."
)


@dataclass(frozen=True)
class CollectorReport:
    name: str
    # As in a session: on, off, degraded or failed.
    state: str
    reason: str | None = None
    fix: str | None = None


def _record_a_while(out: str, setting: str | None) -> str:
    """The default trial: one short step, with this setting on and the costly ones off."""
    settings: dict[str, object] = {**_QUIET}
    if setting:
        settings[setting] = _SAMPLE_HZ if setting.endswith("_hz") else True
    with recorded(out, **settings) as folder, trace("step"):
        time.sleep(_SAMPLING_S)
    return str(folder)


def _record_step(out: str) -> str:
    with recorded(out, **_QUIET) as folder, trace("step"), span("span"):
        return str(folder)


def _record_collection(out: str) -> str:
    with recorded(out, **_QUIET) as folder, trace("step"):
        gc.collect()
    return str(folder)


def _record_stacks(out: str) -> str:
    from aco.collect import recorders
    from aco.spool.assemble import assemble

    with recorded(out, **_QUIET | {"stack_hz": _SAMPLE_HZ}) as folder, trace("step"):
        # On a busy host the sampler's thread may take a while to start.
        deadline = time.monotonic() + _LONGEST_SAMPLING_S
        while time.monotonic() < deadline:
            time.sleep(_SAMPLING_S)
            recorders.flush()
            session, _ = assemble(folder)
            if session.table("stacks").num_rows or session.metadata.collectors["stacks"].reason:
                break
    return str(folder)


def _record_telemetry(out: str) -> str:
    with recorded(out, **_QUIET | {"gpu_hz": _SAMPLE_HZ}) as folder:
        isolated.stage("sampling the GPUs")
        # NVML can take seconds to start, on the sampler's own thread.
        deadline = time.monotonic() + _LONGEST_SAMPLING_S
        while time.monotonic() < deadline and not _has_reported(folder, "telemetry"):
            time.sleep(_SAMPLING_S)
        time.sleep(_SAMPLING_S)
    return str(folder)


def _has_reported(folder: Path, name: str) -> bool:
    """Whether the collector has noted a state since the session began."""
    from aco.collect import recorders
    from aco.spool.assemble import assemble

    before = read_metadata(folder).collectors[name]
    recorders.flush()
    return assemble(folder)[0].metadata.collectors[name] != before


def _record_runtime_start(out: str) -> str:
    """Start each GPU runtime under the tracer. It launches nothing, so a serving GPU is safe."""
    from aco.lab.gpu.device import Runtime

    isolated.stage("arming the tracer")
    hub.arm()
    problems = []
    for vendor in vendors():
        try:
            Runtime(vendor)
        except HostError as problem:
            problems.append(problem)
    if len(problems) == len(vendors()):
        raise problems[0]
    with recorded(out, **_QUIET | {"kernels": True}) as folder:
        return str(folder)


def _tracers(settings: Settings) -> str:
    """Which tracing libraries are used, and how to get kernels outside a recording."""
    finders = {"rocm": rocm.find_sdk, "cuda": cuda.find_cupti}
    paths = [str(path) for vendor in vendors() if (path := finders[vendor]())]
    through = f"through {' and '.join(paths) or 'a library on the search path'}"
    return through if settings.kernels else f"{through}; {HOW_TO_GET_KERNELS}"


# For collectors that need more than the default trial. Each runs in the child, records a session
# under the folder that it is given, and returns the session's path.
_TRIALS: dict[str, Callable[[str], str]] = {
    "steps": _record_step,
    "gc": _record_collection,
    "stacks": _record_stacks,
    "kernels": _record_runtime_start,
    "telemetry": _record_telemetry,
    "nvtx": record_a_range,
}
# What to add to the report of a collector that works.
_DETAILS: dict[str, Callable[[Settings], str | None]] = {
    "kernels": _tracers,
    "stacks": lambda _: limits_from_outside(),
}


def try_collectors(settings: Settings, progress: Progress) -> list[CollectorReport]:
    reports: list[CollectorReport] = []
    tried = [collector for collector in COLLECTORS if collector.fix]
    for collector in tried:
        progress(f"trying {collector.name}", len(reports) / len(tried))
        reports.append(_obstacle(collector, settings) or try_collector(collector, settings))
    # The trials write to a temporary folder, so none of them has tested the real one.
    if reports[0].state == "on" and not _can_write_under(Path(settings.out)):
        reports[0] = replace(
            reports[0],
            state="off",
            reason=f"sessions cannot be written under {settings.out}",
            fix="Name a folder that can be written, with ACO_OUT.",
        )
    return reports


def _obstacle(collector: LiveCollector, settings: Settings) -> CollectorReport | None:
    """The report of a collector that is off before any trial, or None."""
    name = collector.name
    if disabled():
        return CollectorReport(name, "off", "ACO_DISABLE is set", "Unset it.")
    if collector.needs_gpu and not vendors():
        return CollectorReport(name, "off", NO_GPU, _GPU_FIX)
    if collector.why_switched_off(vars(settings)):
        variable = f"ACO_{collector.setting}".upper()
        return CollectorReport(name, "off", f"{variable} switches it off", "Unset it.")
    return None


def try_collector(collector: LiveCollector, settings: Settings) -> CollectorReport:
    """Record a session in a child process, and judge the collector by what it left there."""
    from aco.spool.assemble import assemble

    name, table = collector.name, collector.table
    with scratch_folder() as out:
        try:
            if trial := _TRIALS.get(name):
                returned = isolated.call(trial, str(out))
            else:
                returned = isolated.call(_record_a_while, str(out), collector.setting)
        except HostError as error:
            state = "failed" if isinstance(error, isolated.ChildDied) else "off"
            return CollectorReport(name, state, error.message, error.fix)
        session, _ = assemble(Path(returned.value))
        has_rows = table is None or session.table(table).num_rows > 0
    own = session.metadata.collectors.get(name)
    warned = " ".join(returned.warnings)
    if own and own.state != "on" and not _only_stalled(own, session.metadata):
        # A session keeps a short reason, where the warning also has the fix.
        is_fuller = warned and (own.reason or "") not in warned
        state, reason = str(own.state), warned if is_fuller else own.reason or warned
    elif not has_rows:
        state, reason = "failed", warned or f"it left no row in {table}"
    elif warned:
        state, reason = "degraded", warned
    else:
        return CollectorReport(name, "on", _DETAILS[name](settings) if name in _DETAILS else None)
    # A collector's message is a cause and, after its first full stop, a fix.
    cause, _, fix = reason.partition(". ")
    return CollectorReport(name, state, cause.rstrip("."), fix or collector.fix)


def _only_stalled(own: Collector, metadata: Metadata) -> bool:
    """Whether it is degraded only because a busy host kept its sampler off the CPU."""
    causes = {cause for by_cause in metadata.dropped.values() for cause in by_cause}
    return own.reason == "records were dropped" and causes == {"sampler_stalled"}


def _can_write_under(folder: Path) -> bool:
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)
