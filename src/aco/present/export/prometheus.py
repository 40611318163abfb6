"""The daemon's status in Prometheus's text format. docs/deployment.md lists the metrics."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from aco.analyze.gpu_errors import severity_of
from aco.govern.daemon_status import (
    BOUNDS_NS,
    DaemonStatus,
    GpuErrorTotal,
    GpuTimeStatus,
    OwnCost,
    ServiceStatus,
    ServingStatus,
    StepStatus,
    TimesStatus,
)
from aco.govern.sla.evaluate import STATUSES, Finding, worst

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BOUNDS = [repr(bound / 1e9) for bound in BOUNDS_NS] + ["+Inf"]
_HELP = {
    "build_info": "The daemon's version.",
    "step_duration_seconds": "How long steps took. Every step is counted.",
    "step_device_seconds": "Steps' GPU time, between two timing events. It is not busy time.",
    "step_failures_total": "Steps that raised an exception.",
    "step_items_total": "Items that steps handled.",
    "open_steps": "Steps that have begun and not ended.",
    "stuck_steps": "Open steps that have shown no progress for far longer than is usual.",
    "time_to_first_token_seconds": "From the start of a request to its first token.",
    "inter_token_seconds": "Between the tokens of a request. Every token after the first counts.",
    "queue_seconds": "How long requests were queued.",
    "output_tokens_total": "Tokens that steps yielded.",
    "prompt_tokens_total": "Tokens in the prompts of the requests that have ended.",
    "preemptions_total": "Preemptions of the requests that have ended.",
    "requests_running": "Requests in the server's batch.",
    "requests_waiting": "Requests in the server's queue.",
    "kv_cache_used_ratio": "Share of the KV cache that is in use.",
    "prefix_hit_ratio": "Share of recent prompts' tokens that were in the prefix cache.",
    "cgroup_memory_used_bytes": "Memory of the cgroup nearest its limit, less reclaimable cache.",
    "cgroup_memory_limit_bytes": "The memory limit of that cgroup.",
    "processes": "Processes that are watched.",
    "service_resident_memory_bytes": "Resident memory, summed over the processes.",
    "time_lost_seconds_total": "Time that threads could not run their own code, in steps or not.",
    "sla_state": "1 for the state that a limit is in.",
    "gpu_info": "A GPU's name.",
    "gpu_busy_ratio": "Share of the time in which the GPU was busy.",
    "gpu_memory_busy_ratio": "Share of the time in which its memory was busy.",
    "gpu_clock_hertz": "The GPU's clocks.",
    "gpu_power_watts": "Power that the GPU draws.",
    "gpu_power_cap_watts": "The GPU's power limit.",
    "gpu_temperature_celsius": "The GPU's temperatures.",
    "gpu_memory_used_bytes": "GPU memory in use.",
    "gpu_memory_capacity_bytes": "GPU memory in all.",
    "gpu_throttled_ratio": "Share of the latest sample in which the GPU was throttled.",
    "gpu_active_ratio": "Mean activity of a part of the GPU over its latest interval.",
    "gpu_sm_occupancy_ratio": "Warps that were active, as a share of the most that can be.",
    "gpu_link_bytes_per_second": "Traffic on the GPU's links over its latest interval.",
    "gpu_errors_total": "Errors that the GPU's driver reported.",
    "gpu_last_xid": "The number of the GPU's latest Xid error.",
    "collector_state": "1 for the state that a collector is in.",
    "incidents_total": "Incidents that were frozen.",
    "triggers_suppressed_total": "Triggers that the rate limits held back.",
    "daemon_cpu_seconds_total": "CPU time of the daemon, and of its children that analyse.",
    "daemon_resident_memory_bytes": "The daemon's resident memory, with the rings that it maps.",
    "daemon_failures_total": "Tasks of the daemon that failed.",
    "flight_recorder_bytes": "Memory that the flight recorders hold.",
    "lake_bytes": "Disk space that the daemon's sessions take.",
    "lake_limit_bytes": "The cap on that space.",
    "sessions_removed_total": "Sessions that retention has deleted.",
    "records_total": "Records that were drained.",
    "dropped_records_total": "Records that were lost.",
    "refused_connections_total": "Clients that were turned away.",
}
_LOADS = {
    "running": "requests_running",
    "waiting": "requests_waiting",
    "kv_cache_usage": "kv_cache_used_ratio",
    "prefix_hit_ratio": "prefix_hit_ratio",
}
# A GPU's reading: its metric, its factor to that metric's unit, and further labels.
_READINGS: dict[str, tuple[str, float, dict[str, str]]] = {
    "gpu_busy_pct": ("busy_ratio", 0.01, {}),
    "memory_busy_pct": ("memory_busy_ratio", 0.01, {}),
    "sclk_mhz": ("clock_hertz", 1e6, {"clock": "shader"}),
    "mclk_mhz": ("clock_hertz", 1e6, {"clock": "memory"}),
    "power_w": ("power_watts", 1, {}),
    "power_cap_w": ("power_cap_watts", 1, {}),
    "edge_temperature_c": ("temperature_celsius", 1, {"sensor": "edge"}),
    "hotspot_temperature_c": ("temperature_celsius", 1, {"sensor": "hotspot"}),
    "memory_temperature_c": ("temperature_celsius", 1, {"sensor": "memory"}),
    "memory_used_bytes": ("memory_used_bytes", 1, {}),
    "memory_total_bytes": ("memory_capacity_bytes", 1, {}),
    "throttle_ratio": ("throttled_ratio", 1, {"reason": "any"}),
    "power_throttle_ratio": ("throttled_ratio", 1, {"reason": "power"}),
    "thermal_throttle_ratio": ("throttled_ratio", 1, {"reason": "thermal"}),
    "sm_active_pct": ("active_ratio", 0.01, {"part": "sm"}),
    "tensor_active_pct": ("active_ratio", 0.01, {"part": "tensor"}),
    "dram_active_pct": ("active_ratio", 0.01, {"part": "dram"}),
    "sm_occupancy_pct": ("sm_occupancy_ratio", 0.01, {}),
    **{
        f"{link}_{way}_bytes_per_s": ("link_bytes_per_second", 1, {"link": link, "direction": way})
        for link in ("nvlink", "pcie")
        for way in ("rx", "tx")
    },
}


class _Page:
    """Collects samples by metric, as the registry that `generate_latest` reads."""

    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}

    def add(self, name: str, value: float, labels: Mapping[str, str], suffix: str = "") -> None:
        """Add a sample. Only a histogram's samples have a `suffix`."""
        if name not in self._families:
            kind = "histogram" if suffix else "counter" if name.endswith("_total") else "gauge"
            self._families[name] = Metric(f"aco_{name.removesuffix('_total')}", _HELP[name], kind)
        self._families[name].add_sample(f"aco_{name}{suffix}", dict(labels), value)

    def add_histogram(
        self, name: str, times: StepStatus | GpuTimeStatus | TimesStatus, labels: dict[str, str]
    ) -> None:
        for bound, count in zip(_BOUNDS, [*times.at_most, times.count], strict=True):
            self.add(name, count, labels | {"le": bound}, "_bucket")
        self.add(name, times.count, labels, "_count")
        self.add(name, times.total_ns / 1e9, labels, "_sum")

    def add_each(self, name: str, label: str, values: Mapping[str, float]) -> None:
        for key, value in values.items():
            self.add(name, value, {label: key})

    def collect(self) -> Iterator[Metric]:
        return iter(self._families.values())


def render_metrics(status: DaemonStatus) -> bytes:
    page: Any = _Page()
    page.add("build_info", 1, {"version": status.aco_version})
    for service in status.services:
        _add_service(page, service)
    for gpu in status.gpus:
        device = {"device": str(gpu.device)}
        page.add("gpu_info", 1, device | {"name": gpu.name or ""})
        for column in _READINGS.keys() & gpu.readings.keys():
            name, factor, labels = _READINGS[column]
            page.add(f"gpu_{name}", gpu.readings[column] * factor, device | labels)
    _add_gpu_errors(page, status.gpu_errors)
    for name, collector in status.collectors.items():
        page.add("collector_state", 1, {"collector": name, "state": collector.state})
    _add_own(page, status.own)
    return generate_latest(page)


def _add_service(page: _Page, service: ServiceStatus) -> None:
    labels = {
        "uid": "" if service.uid is None else str(service.uid),
        "service": service.service,
        "model": service.model or "",
        "version": service.version or "",
    }
    page.add("processes", len(service.processes), labels)
    page.add("open_steps", sum(process.open_steps for process in service.processes), labels)
    page.add("stuck_steps", sum(stuck.count for stuck in service.stuck), labels)
    if service.cgroup_limit_bytes:
        page.add("cgroup_memory_used_bytes", service.cgroup_used_bytes or 0, labels)
        page.add("cgroup_memory_limit_bytes", service.cgroup_limit_bytes, labels)
    for name in _LOADS.keys() & service.load.keys():
        page.add(_LOADS[name], service.load[name], labels)
    if sizes := [process.rss_bytes for process in service.processes if process.rss_bytes]:
        page.add("service_resident_memory_bytes", sum(sizes), labels)
    for cause, lost_ns in service.time_lost_ns.items():
        page.add("time_lost_seconds_total", lost_ns / 1e9, labels | {"cause": cause})
    for step in service.steps:
        own = labels | {"step": step.name}
        page.add_histogram("step_duration_seconds", step, own)
        if step.device_times:
            page.add_histogram("step_device_seconds", step.device_times, own)
        page.add("step_failures_total", step.failed, own)
        page.add("step_items_total", step.items, own)
        if step.serving:
            _add_serving(page, step.serving, own)
    # A metric can have two limits, and Prometheus takes a series only once.
    limits: dict[tuple[str, str], list[Finding]] = {}
    for finding in service.sla:
        limits.setdefault((finding.step or "", finding.metric), []).append(finding)
    for (name, metric), findings in limits.items():
        for state in STATUSES:
            own = labels | {"step": name, "metric": metric, "state": state}
            page.add("sla_state", int(state == worst(findings)), own)


def _add_serving(page: _Page, serving: ServingStatus, labels: dict[str, str]) -> None:
    for name, times in {
        "time_to_first_token_seconds": serving.ttft,
        "inter_token_seconds": serving.inter_token,
        "queue_seconds": serving.queue,
    }.items():
        if times:
            page.add_histogram(name, times, labels)
    page.add("output_tokens_total", serving.output_tokens, labels)
    page.add("prompt_tokens_total", serving.prompt_tokens, labels)
    page.add("preemptions_total", serving.preemptions, labels)


def _add_gpu_errors(page: _Page, totals: list[GpuErrorTotal]) -> None:
    """Count errors by kind and class.

    The Xid is not a label, since Prometheus cannot see the first rise of a new series.
    """
    counts: Counter[tuple[int, str, str]] = Counter()
    last_xids = {}
    for total in sorted(totals, key=lambda total: -(total.age_ns or 0)):
        counts[total.device, total.kind, severity_of(total.kind, total.xid)] += total.count
        if total.kind == "xid":
            counts[total.device, "xid", "application"] += 0
        if total.xid is not None:
            last_xids[str(total.device)] = total.xid
    for (device, kind, severity), count in sorted(counts.items()):
        page.add(
            "gpu_errors_total", count, {"device": str(device), "kind": kind, "class": severity}
        )
    page.add_each("gpu_last_xid", "device", last_xids)


def _add_own(page: _Page, own: OwnCost) -> None:
    cpu_s = {"daemon": own.cpu_ns / 1e9, "analysis": own.analysis_cpu_ns / 1e9}
    page.add_each("daemon_cpu_seconds_total", "part", cpu_s)
    page.add_each("incidents_total", "trigger", own.incidents)
    page.add_each("triggers_suppressed_total", "trigger", own.suppressed)
    page.add_each("daemon_failures_total", "task", own.failures)
    page.add_each("dropped_records_total", "cause", own.dropped)
    page.add_each("refused_connections_total", "cause", own.refused)
    for name, value in {
        "daemon_resident_memory_bytes": own.rss_bytes,
        "flight_recorder_bytes": own.flight_bytes,
        "lake_bytes": own.lake_bytes,
        "lake_limit_bytes": own.max_lake_bytes,
        "sessions_removed_total": own.sessions_removed,
        "records_total": own.records,
    }.items():
        page.add(name, value, {})
