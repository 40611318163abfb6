"""The sections of a session's summary, and the function that computes each.

docs/contributing.md says how to add one.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from aco.analyze import gpu_time, plausibility
from aco.analyze.attribution.results import Attribution
from aco.analyze.bottleneck.classify import Bottleneck
from aco.analyze.bottleneck.metrics import Metrics
from aco.analyze.bottleneck.phases import PhaseWork, measure_phases
from aco.analyze.code.top import Code, measure_code
from aco.analyze.completeness import is_on, why_off
from aco.analyze.counters.kernels import Counters
from aco.analyze.device_time.usage import DeviceTime, gap_warnings, joined_losses
from aco.analyze.gpu_errors import GpuError, find_gpu_errors
from aco.analyze.incident import IncidentFindings
from aco.analyze.kernels import (
    TOP,
    Kernels,
    listed_kernels,
    measure_kernels,
    with_groups,
    with_node_labels,
)
from aco.analyze.latency import Steps
from aco.analyze.memory import Memory, measure_memory
from aco.analyze.node_times import explain_launch_times
from aco.analyze.section_inputs import SectionInputs
from aco.analyze.serving.results import Serving
from aco.analyze.serving.section import explain_nulls, measure_serving
from aco.analyze.sweep import Sweep, measure_sweep
from aco.analyze.system import System
from aco.analyze.telemetry import (
    Gpu,
    contradictions,
    explain_missing_activity,
    measure_gpus,
    why_not_sampled,
)
from aco.analyze.time_lost.findings import Forensics
from aco.analyze.time_lost.losses import TimeLost
from aco.analyze.totals import Totals
from aco.analyze.twin.roofline import Roofline
from aco.arrays.columns import in_phase, largest_totals, listed_totals
from aco.store.kinds import policy_of

_Result = TypeVar("_Result", covariant=True)


@dataclass(frozen=True)
class Section(Generic[_Result]):
    """What one section contributes to the summary."""

    result: _Result
    # Why each null is null, by its path in the summary, such as "steps.median_ns".
    missing: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def _steps(inputs: SectionInputs) -> Section[Steps]:
    steps, warnings = inputs.steps_and_warnings
    is_import = policy_of(inputs.metadata.kind).imported
    reason = "the input marks no steps" if is_import else "no step has finished"
    if steps.count:
        # Where there are steps, only their GPU time can be missing.
        reason = gpu_time.explain_no_gpu_time(inputs.bundle, steps)
    else:
        reason = why_off(inputs.metadata, "steps", reason)
    return Section(replace(steps, open=inputs.open_steps), _nulls("steps", steps, reason), warnings)


def _code(inputs: SectionInputs) -> Section[Code | None]:
    if found := measure_code(inputs.samples, inputs.open_steps):
        return Section(found)
    return Section(None, {"code": why_off(inputs.metadata, "stacks", "no stack was sampled")})


def _memory(inputs: SectionInputs) -> Section[Memory | None]:
    if found := measure_memory(inputs.bundle):
        return Section(found)
    return Section(None, {"memory": _why_no_system_figure(inputs)})


def _kernels(inputs: SectionInputs) -> Section[Kernels]:
    rows = inputs.kernels
    kernels = measure_kernels(rows) if is_on(inputs.metadata, "kernels") else Kernels()
    if rows.num_rows == 0 and (listed := listed_totals(inputs.statistics, "kernel")):
        kernels = listed_kernels(listed)
    if kernels.count is not None:
        kernels = with_node_labels(with_groups(kernels, inputs.groups), inputs.graphs)
    kernels = replace(kernels, sampled=_is_sampled(inputs, "kernels"))
    warnings = plausibility.explain(inputs.suspects)
    if inputs.gpu_samples.num_rows:
        windows, traced = inputs.bundle.table("kernel_windows"), kernels.count == 0
        warnings += contradictions(
            inputs.gpu_samples, inputs.devices, inputs.all_kernels, windows, traced=traced
        )
    return Section(kernels, _nulls("kernels", kernels, inputs.why_no_kernels), warnings)


def _system(inputs: SectionInputs) -> Section[System]:
    return Section(inputs.system, _nulls("system", inputs.system, _why_no_system_figure(inputs)))


def _metrics(inputs: SectionInputs) -> Section[Metrics]:
    inputs = inputs.headline
    roofline, no_roofline = inputs.roofline_and_missing
    metrics = replace(inputs.diagnosis.metrics, heu=roofline.heu if roofline else None)
    no_graph = "it needs a model's graph and a profiled run, as `aco run` makes"
    if graphs := inputs.graphs:
        graph = next((each for each in graphs if each.name == inputs.steps.name), graphs[0])
        metrics = replace(metrics, kar=graph.kar, pfi=graph.pfi)
        no_graph = "it needs the model's graph: give `aco import` the .onnx file too"
        if graph.model:
            no_graph = "the profile marks no inference"
    reasons = inputs.diagnosis.metric_reasons | {
        "kar": no_graph,
        "pfi": no_graph,
        "heu": no_roofline.get("roofline.heu" if roofline else "roofline", ""),
        "ctx_switches": _why_no_system_figure(inputs),
    }
    return Section(metrics, _nulls("metrics", metrics, reasons))


def _time_lost(inputs: SectionInputs) -> Section[list[TimeLost]]:
    forensics, device_time = inputs.forensics, inputs.diagnosis.device_time
    losses, reason = joined_losses(forensics, device_time), _why_no_os_events(inputs)
    if forensics is None:
        return Section(
            losses, {"time_lost": f"OS causes not measured: {reason}" if device_time else reason}
        )
    if not forensics.unmeasured:
        return Section(losses)
    if forensics.source == "bpf":
        reason = "the system samples do not have it"
    elif forensics.source == "proc":
        reason = f"/proc cannot show them; the probes need {' and '.join(forensics.capabilities)}"
    return Section(
        losses, {"time_lost": f"{', '.join(forensics.unmeasured)} not measured: {reason}"}
    )


def _forensics(inputs: SectionInputs) -> Section[Forensics | None]:
    forensics, reason = inputs.forensics, _why_no_os_events(inputs)
    if forensics is None:
        return Section(None, {"forensics": reason})
    if forensics.source == "proc":
        reason = "the samples cover less than half of the steps' time"
    return Section(forensics, _nulls("forensics", forensics, reason))


def _device_time(inputs: SectionInputs) -> Section[DeviceTime | None]:
    warnings, inputs = explain_launch_times(inputs.workload.untraced), inputs.headline
    if found := inputs.diagnosis.device_time:
        return Section(found, {}, gap_warnings(found) + warnings)
    reason = inputs.diagnosis.metric_reasons["gpu_active_ratio"]
    return Section(None, {"timeline": reason}, warnings)


def _bottleneck(inputs: SectionInputs) -> Section[Bottleneck]:
    found, missing = inputs.headline.diagnosis.bottleneck, {}
    if found.class_ == "unknown":
        missing["bottleneck.class"] = (
            "there is too little evidence; its advice says what to collect"
        )
    no_basis = "there is no timeline of a device or of the steps' threads"
    return Section(found, missing | _nulls("bottleneck", found, no_basis))


def _roofline(inputs: SectionInputs) -> Section[Roofline | None]:
    return Section(*inputs.headline.roofline_and_missing)


def _kernel_counters(inputs: SectionInputs) -> Section[Counters | None]:
    found = inputs.diagnosis.counters
    return Section(found, {} if found else {"kernel_counters": "none were imported"})


def _sweep(inputs: SectionInputs) -> Section[Sweep | None]:
    found = measure_sweep(inputs, lambda key, own: SECTIONS[key](own).result)
    return Section(found, {} if found else {"sweep": "it needs an `aco run` of several cases"})


def _spans(inputs: SectionInputs) -> Section[Totals]:
    return Section(_totals(inputs, "spans", "marker", phase="timed", collector="spans"))


def _copies(inputs: SectionInputs) -> Section[Totals | None]:
    return _traced_totals(inputs, "copies", "copy")


def _runtime_calls(inputs: SectionInputs) -> Section[Totals | None]:
    return _traced_totals(inputs, "runtime_calls", "api")


def _devices(inputs: SectionInputs) -> Section[list[str]]:
    names = (row["name"] or row["architecture"] for row in inputs.devices.to_pylist())
    return Section(list(dict.fromkeys(filter(None, names))))


def _gpus(inputs: SectionInputs) -> Section[list[Gpu]]:
    gpus = measure_gpus(inputs.gpu_samples, inputs.devices, inputs.bundle.table("gpu_activity"))
    return Section(gpus, explain_missing_activity(inputs.metadata, gpus))


def _gpu_errors(inputs: SectionInputs) -> Section[list[GpuError] | None]:
    if (errors := find_gpu_errors(inputs.bundle)) is not None:
        return Section(errors)
    reason = why_not_sampled(inputs.metadata, "gpu_errors", "no GPU was watched")
    return Section(None, {"gpu_errors": reason})


def _attribution(inputs: SectionInputs) -> Section[Attribution | None]:
    found, missing = inputs.attribution_and_chain[0], {}
    if not (found and found.basis == "kernels" and found.total_ns):
        reason = why_off(inputs.metadata, "kernels", "there is no timeline of kernels")
        missing["completeness.attributed_ratio"] = reason
    if found is None:
        missing["attribution"] = "there is no timeline of kernels, operators or spans"
    return Section(found, missing)


def _serving(inputs: SectionInputs) -> Section[Serving | None]:
    def phases() -> Mapping[str, PhaseWork]:
        return measure_phases(inputs.bundle, inputs.workload, inputs.diagnosis)

    found = measure_serving(inputs.bundle, inputs.accounts, phases, inputs.whole)
    return Section(found, explain_nulls(found))


def _incident(inputs: SectionInputs) -> Section[IncidentFindings | None]:
    return Section(inputs.incident)


# Each key is a field of `Summary`. Warnings, and reasons for nulls, are listed in this order.
SECTIONS: dict[str, Callable[[SectionInputs], Section[object]]] = {
    "incident": _incident,
    "steps": _steps,
    "serving": _serving,
    "sweep": _sweep,
    "spans": _spans,
    "kernels": _kernels,
    "system": _system,
    "metrics": _metrics,
    "time_lost": _time_lost,
    "forensics": _forensics,
    "code": _code,
    "memory": _memory,
    "timeline": _device_time,
    "bottleneck": _bottleneck,
    "roofline": _roofline,
    "kernel_counters": _kernel_counters,
    "copies": _copies,
    "runtime_calls": _runtime_calls,
    "devices": _devices,
    "gpus": _gpus,
    "gpu_errors": _gpu_errors,
    "attribution": _attribution,
}


def require_every_section(renderer: str, shown: Iterable[str]) -> None:
    """Raise LookupError unless `shown` names all the sections, and nothing else."""
    keys = set(shown)
    if forgotten := SECTIONS.keys() - keys:
        raise LookupError(f"{renderer} does not show these sections: {sorted(forgotten)}")
    if unknown := keys - SECTIONS.keys():
        raise LookupError(f"{renderer} shows sections that do not exist: {sorted(unknown)}")


def _nulls(key: str, result: object, why: str | Mapping[str, str]) -> dict[str, str]:
    """Give each null field of `result` a reason. `why` is one for all, or one for each field."""
    return {
        f"{key}.{name}": why if isinstance(why, str) else why[name]
        for name, value in vars(result).items()
        if value is None
    }


def _why_no_system_figure(inputs: SectionInputs) -> str:
    if inputs.system.samples:
        return "the kernel does not report it"
    return why_off(inputs.metadata, "system", "there are no system samples")


def _why_no_os_events(inputs: SectionInputs) -> str:
    if not (inputs.forensics or inputs.steps.count):
        return "no steps"
    return why_off(inputs.metadata, "os", "the session has no scheduler events or totals")


def _traced_totals(inputs: SectionInputs, table: str, kind: str) -> Section[Totals | None]:
    """The totals of a table that only a GPU's trace fills, or None if nothing traced it."""
    totals = _totals(inputs, table, kind, phase="profiled", collector="kernels")
    if totals.count or any(table in source.rows for source in inputs.metadata.sources):
        return Section(totals)
    return Section(None, {table: "none were recorded"})


def _totals(inputs: SectionInputs, table: str, kind: str, phase: str, collector: str) -> Totals:
    """Add up a table by name. If it has no rows, use the imported statistics of that `kind`."""
    pieces = inputs.bundle.pieces(table, ["name", "start_ns", "end_ns", "phase"])
    top, count, total_ns = largest_totals((in_phase(piece, phase) for piece in pieces), TOP)
    if not top:
        listed = listed_totals(inputs.statistics, kind)
        top, count = listed[:TOP], sum(total.calls for total in listed)
        total_ns = sum(total.total_ns for total in listed)
    return Totals(count, total_ns, top, sampled=_is_sampled(inputs, collector))


def _is_sampled(inputs: SectionInputs, collector: str) -> bool:
    found = inputs.metadata.collectors.get(collector)
    return found is not None and found.sampled
