"""The lines that the terminal and the report both show."""

from collections import Counter

from aco.analyze.latency import Latency
from aco.analyze.summary import Summary
from aco.analyze.totals import Totals
from aco.present.words import units
from aco.present.words.gpu_findings import gpu_label
from aco.store.kinds import NO_PYTHON_CODE

_SHARES = 6
_CAUSES = {
    "rings_full": "the rings were full",
    "write_failed": "the spool could not be written",
    "size_cap_or_damage": "the size cap was reached, or a segment is damaged",
    "vendor_dropped": "the vendor's tracer had no room for them",
    "probe_ring_full": "the probes' ring was full",
    "unpaired": "the kernel reported only one end of the wait",
    "exit_unseen": "a thread ended unseen",
    "too_many_threads": "the probes had no room for more threads",
    "never_delivered": "the vendor's tracer had not reported them when the session ended",
    "gpu_asleep": "the GPU was asleep, or idle and left to fall asleep",
    "gpu_unreadable": "the GPU did not answer",
    "sampler_stalled": "the sampler was held up",
}


def spread_between_runs(latency: Latency) -> str | None:
    medians = latency.run_medians_ns
    if len(medians) < 2:
        return None
    return f"{units.duration(min(medians))} to {units.duration(max(medians))}"


def kernel_shares(summary: Summary) -> dict[str, str]:
    """The largest families and libraries, by their share of kernel time."""
    kernels = summary.kernels
    return {
        title: ", ".join(
            f"{name} {units.share(time_ns, kernels.total_ns)}"
            for name, time_ns in list(times.items())[:_SHARES]
        )
        for title, times in (("families", kernels.by_family), ("libraries", kernels.by_library))
        if times and kernels.total_ns
    }


def kernel_totals(summary: Summary) -> str:
    kernels = summary.kernels
    text = f"{units.plural(kernels.count or 0, 'call')}, {units.duration(kernels.total_ns)} in all"
    if kernels.sampled:
        text += " (sampled)"
    elif summary.timeline and len(summary.timeline.devices) > 1:
        # The union of several devices' kernels is no device's busy time.
        text += f", on {len(summary.timeline.devices)} devices"
    elif (summary.sources or summary.devices) and kernels.busy_ns and kernels.span_ns:
        text += f"; busy {units.duration(kernels.busy_ns)} of {units.duration(kernels.span_ns)}"
    if summary.metrics.kar is not None:
        text += f"; {summary.metrics.kar:.2f} for each graph node (KAR)"
    return text


def totals(rows: Totals) -> str:
    return f"{units.plural(rows.count, 'call')}, {units.duration(rows.total_ns)} in all"


def origin(summary: Summary) -> str:
    """What an imported session was made from, and the GPUs that it ran on."""
    used = Counter(source.format for source in summary.sources if source.rows)
    ranks = {source.rank for source in summary.sources} - {None}
    parts = [
        format if count == 1 else f"{count} files of {format}" for format, count in used.items()
    ]
    if len(ranks) > 1:
        parts.append(f"{len(ranks)} ranks")
    return ", ".join(parts + summary.devices)


def gpu_rows(summary: Summary) -> list[dict[str, str]]:
    """A row for each GPU, without the columns that none has a reading for."""

    def shown(value: float | None, unit: str, scale: int = 1) -> str:
        return units.UNKNOWN if value is None else f"{value * scale:,.0f}{unit}"

    rows = [
        {
            "GPU": gpu_label(gpu, summary.gpus),
            "samples": units.count(gpu.samples),
            "busy": shown(gpu.mean_busy_pct, "%"),
            "power": shown(gpu.mean_power_w, " W"),
            "top clock": shown(gpu.max_sclk_mhz, " MHz"),
            "hottest": shown(gpu.max_temperature_c, " °C"),
            "memory": units.size(gpu.max_memory_used_bytes),
            "throttled": shown(gpu.throttle_ratio, "%", 100),
        }
        for gpu in summary.gpus
    ]
    return units.without_columns_of(units.UNKNOWN, rows)


def system_facts(summary: Summary) -> dict[str, str]:
    system = summary.system
    facts = {
        "CPU time": units.duration(system.cpu_ns),
        "waiting for a CPU": units.duration(system.run_queue_ns),
        "throttled": units.duration(system.throttled_ns),
        "peak memory": units.size(system.peak_rss_bytes),
        "context switches": units.count(system.context_switches),
        "major faults": units.count(system.major_faults),
    }
    if not system.samples:
        return {}
    return {"processes": units.count(system.processes)} | facts


def caveats(summary: Summary) -> list[str]:
    """Notes on what is missing from the session, or may make its figures wrong."""
    completeness = summary.completeness
    notes = []
    if completeness.status == "recording":
        notes.append("the session is still being recorded")
    if completeness.status == "interrupted":
        notes.append("the session was interrupted; this is what it holds")
    notes += [
        f"{lost:,} rows of {table} were dropped: {_CAUSES.get(cause, cause)}"
        for table, causes in completeness.dropped_by_table.items()
        for cause, lost in causes.items()
    ]
    if completeness.invalid:
        notes.append(f"invalid events or values, left out: {completeness.invalid:,}")
    notes += completeness.warnings
    return notes + [
        f"{name} collector {collector.state}: {collector.reason}"
        for name, collector in completeness.collectors.items()
        if collector.state != "on" and collector.reason != NO_PYTHON_CODE
        # Most GPUs have no such counters, and no other figure rests on them.
        if (name, collector.state) != ("gpu_activity", "off")
    ]
