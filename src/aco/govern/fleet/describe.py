"""Building a session's entry in the index of a lake."""

import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from aco.analyze.fingerprints.groups import as_rows
from aco.analyze.kernels import kernel_groups
from aco.analyze.summary import summarize
from aco.analyze.telemetry import BUSY_PCT, SampledGpu, sampled_gpus
from aco.govern.fleet.describe_steps import describe_steps
from aco.spool.outcome import HANDED_OVER
from aco.store.bundle import Bundle
from aco.store.files import damaged
from aco.store.kinds import policy_of
from aco.store.lake.entries import Entry, GpuEntry, KernelEntry, Recorded
from aco.store.lake.folders import made_wall_ns
from aco.store.lake.index import stamp_of, storable
from aco.store.lake.saved_entry import tables_in
from aco.store.metadata import BOTTLENECK_FILE, ENVIRONMENT_FILE, MODEL_FILE, Metadata

_KERNEL_GROUPS = 30
_KERNEL_COLUMNS = list(KernelEntry.__annotations__)
_GPU_COLUMNS = ["rank", "pid", "device", "source", "gpu_busy_pct", "sclk_mhz", "power_w"]
_GPU_COLUMNS += ["hotspot_temperature_c", "edge_temperature_c", "throttle_ratio"]


# What a JSON file of the wrong shape, or a table with wrong values, raises.
_MALFORMED = (TypeError, AttributeError, LookupError, ValueError, OverflowError, pa.ArrowException)


def describe(bundle: Bundle, path: str, afresh: bool = False) -> Entry:
    """Build a session's entry. With `afresh`, saved results are ignored and computed again."""
    try:
        return _describe(bundle, path, afresh)
    except _MALFORMED as error:
        raise damaged(Path(path), error) from None


def _describe(bundle: Bundle, path: str, afresh: bool) -> Entry:
    metadata = bundle.metadata
    tables = tables_in(str(bundle.path))
    present = {
        *tables,
        *bundle.packed,
        *(name for name, rows in bundle.held.items() if rows.num_rows),
    }
    environment = bundle.document(ENVIRONMENT_FILE) or {}
    installed, git = environment.get("stack") or {}, environment.get("git") or {}
    labels, incident = _labels(bundle, environment), metadata.incident
    devices = bundle.table("devices") if present & {"devices", "gpu_events"} else None
    gpu_names = _gpu_names(devices, installed)
    drivers = [f"{item['name']} {item['version']}" for item in installed.get("drivers") or []]
    start_ns, end_ns = _wall_times(metadata)
    software = _software(metadata, environment, installed)
    gpus = []
    if "gpu_events" in present:
        gpus = sampled_gpus(bundle.table("gpu_events", _GPU_COLUMNS), devices)
    steps = describe_steps(bundle)
    return Entry(
        id=storable(metadata.id),
        path=path,
        kind=metadata.kind,
        status=metadata.status,
        title=_text(metadata.title),
        date=time.strftime("%Y-%m-%d", time.gmtime((made_wall_ns(metadata.id) or start_ns) // 1e9)),
        start_wall_ns=start_ns,
        end_wall_ns=end_ns,
        host=_text(labels.get("host")),
        service=_text(labels.get("service")),
        model=_text(labels.get("model")),
        version=_text(labels.get("version")),
        hardware=_joined(gpu_names) or _text((environment.get("cpu") or {}).get("model")),
        gpu_count=len(gpu_names),
        driver=_joined(drivers),
        software=software,
        software_id=stamp_of(sorted(software.items())),
        commit=_text(git.get("commit")),
        branch=_text(git.get("branch")),
        incident_trigger=incident.trigger if incident else None,
        incident_message=_text(incident.message) if incident else None,
        bottleneck=_bottleneck(bundle, afresh),
        synthetic="synthetic" in metadata.labels,
        steps=steps,
        **kernel_fields(_kernel_groups(bundle, present, afresh)),
        gpus=list(map(_gpu, gpus)),
        tables=tables,
        recorded=_recorded(metadata, environment),
        incident_wall_ns=_wall_time_of(incident.time_ns, metadata) if incident else None,
        incident_cause=_text(incident.cause) if incident else None,
        incident_explanation=_text(incident.explanation) if incident else None,
        handed_over=HANDED_OVER in metadata.warnings and not (steps or "open_steps" in present),
    )


def _text(value: object) -> str | None:
    return None if value is None else storable(str(value))


def _joined(names: list[Any]) -> str | None:
    return _text(" + ".join(sorted({name for name in names if name})) or None)


def _labels(bundle: Bundle, environment: dict[str, Any]) -> dict[str, str | None]:
    """The session's labels, with the host and the model worked out where they are not set."""
    metadata = bundle.metadata
    hosts = [source.host for source in metadata.sources]
    models = (bundle.document(MODEL_FILE) or {}).get("models") or []
    derived = {
        "host": _joined(hosts) or (environment.get("host") or {}).get("name"),
        "model": _joined([model["name"] for model in models]),
    }
    if policy_of(metadata.kind).imported:
        derived["model"] = metadata.title
    return derived | metadata.labels


def _wall_times(metadata: Metadata) -> tuple[int, int]:
    """The session's start and end on the wall clock. A trace without one is dated by its import."""
    made_ns = made_wall_ns(metadata.id) or 0
    if not metadata.anchors or metadata.start_ns is None:
        return made_ns, made_ns + (metadata.end_ns or 0) - (metadata.start_ns or 0)
    first, last = metadata.anchors[0], metadata.anchors[-1]
    start_ns = first.wall_ns + metadata.start_ns - first.session_ns
    return start_ns, start_ns + max((metadata.end_ns or last.session_ns) - metadata.start_ns, 0)


def _wall_time_of(time_ns: int, metadata: Metadata) -> int | None:
    return next((own.wall_ns + time_ns - own.session_ns for own in metadata.anchors), None)


def _gpu_names(devices: pa.Table | None, installed: dict[str, Any]) -> list[str | None]:
    if listed := installed.get("gpus"):
        return [gpu.get("name") or gpu.get("architecture") or gpu.get("vendor") for gpu in listed]
    rows = devices.to_pylist() if devices else []
    # A trace and a log of one run each list the same GPUs.
    sources = Counter(row["source"] for row in rows if row["name"] or row["architecture"])
    named = {
        row["pci_address"] or row["device"]: row["name"] or row["architecture"]
        for row in rows
        if sources and row["source"] == sources.most_common(1)[0][0]
    }
    return list(named.values())


def _software(metadata: Metadata, environment: Any, installed: dict[str, Any]) -> dict[str, str]:
    """The version of each driver, runtime, library and framework, by name."""
    versions: dict[str, str | None] = {
        name: text for source in metadata.sources for name, text in source.versions.items()
    }
    versions["Linux"] = (environment.get("kernel") or {}).get("release")
    versions["Python"] = environment.get("python")
    for kind in ("drivers", "runtimes", "libraries", "frameworks"):
        versions |= {part["name"]: part["version"] for part in installed.get(kind) or []}
    return {storable(name): storable(str(text)) for name, text in versions.items() if text}


def _recorded(metadata: Metadata, environment: dict[str, Any]) -> Recorded | None:
    """Which processes and times a daemon's session covers. None for any other session."""
    if not policy_of(metadata.kind).made_by_daemon or metadata.start_ns is None:
        return None
    machine = (environment.get("host") or {}).get("name") or metadata.labels.get("host")
    pids = sorted({process.pid for process in metadata.processes if process.pid})
    return Recorded(_text(machine) or "", metadata.start_ns, metadata.end_ns, pids)


def _kernel_groups(bundle: Bundle, present: set[str], afresh: bool) -> pa.Table:
    is_saved = "kernel_groups" in present and not (afresh or bundle.held)
    if not is_saved and present & {"kernels", "statistics"}:
        return as_rows(kernel_groups(bundle))
    return bundle.table("kernel_groups", _KERNEL_COLUMNS)


def kernel_fields(rows: pa.Table) -> dict[str, Any]:
    """The fields of an entry that come from its kernel groups."""
    # A sweep has a row for each case.
    sums: dict[str, KernelEntry] = {}
    for row in rows.to_pylist():
        if known := sums.get(row["fingerprint"]):
            row |= {
                "calls": row["calls"] + known.calls,
                "total_ns": row["total_ns"] + known.total_ns,
            }
        sums[row["fingerprint"]] = KernelEntry(*(row[name] for name in _KERNEL_COLUMNS))
    groups = sorted(sums.values(), key=lambda group: -group.total_ns)
    total_ns = sum(group.total_ns for group in groups) if groups else None
    return {"kernel_total_ns": total_ns, "kernels": groups[:_KERNEL_GROUPS]}


def _bottleneck(bundle: Bundle, afresh: bool) -> str | None:
    saved = (bundle.document(BOTTLENECK_FILE) or {}).get("class")
    return summarize(bundle).to_dict()["bottleneck"]["class"] if afresh and saved else saved


def _gpu(gpu: SampledGpu) -> GpuEntry:
    is_busy = gpu.rows["gpu_busy_pct"].to_numpy() >= BUSY_PCT

    def mean(column: str) -> float | None:
        values = gpu.rows[column].to_numpy()
        known = values[is_busy & np.isfinite(values)]
        return float(known.sum() / len(known)) if len(known) else None

    number = f"{gpu.device}" if gpu.rank is None else f"{gpu.rank}/{gpu.device}"
    return GpuEntry(
        gpu=gpu.pci_address or number,
        name=gpu.name,
        samples=gpu.rows.num_rows,
        busy_sclk_mhz=mean("sclk_mhz"),
        busy_temperature_c=mean("hotspot_temperature_c") or mean("edge_temperature_c"),
        busy_power_w=mean("power_w"),
        throttle_ratio=mean("throttle_ratio"),
    )
