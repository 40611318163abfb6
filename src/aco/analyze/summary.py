"""The summary of a session: what `aco show --json` prints."""

from dataclasses import dataclass
from typing import Any

from aco.analyze import latency
from aco.analyze.attribution.chain import Chain
from aco.analyze.attribution.results import Attribution
from aco.analyze.bottleneck.classify import Bottleneck
from aco.analyze.bottleneck.metrics import Metrics
from aco.analyze.cases_apart import with_cases_apart
from aco.analyze.code.top import Code
from aco.analyze.completeness import Completeness, measure_completeness
from aco.analyze.counters.kernels import Counters
from aco.analyze.device_time.usage import DeviceTime
from aco.analyze.fingerprints.groups import KernelGroup
from aco.analyze.gpu_errors import GpuError
from aco.analyze.incident import IncidentFindings
from aco.analyze.kernels import Kernels
from aco.analyze.memory import Memory
from aco.analyze.section_inputs import SectionInputs
from aco.analyze.sections import SECTIONS
from aco.analyze.serving.results import Serving
from aco.analyze.sweep import Sweep
from aco.analyze.system import System
from aco.analyze.telemetry import Gpu
from aco.analyze.time_lost.findings import Forensics
from aco.analyze.time_lost.losses import TimeLost
from aco.analyze.totals import Totals
from aco.analyze.twin.roofline import Roofline
from aco.store.bundle import Bundle
from aco.store.documents import as_document
from aco.store.metadata import Source

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class Summary:
    """A session's results. sections.py computes the fields from `incident` to `forensics`."""

    schema_version: int
    path: str | None
    title: str | None
    incident: IncidentFindings | None
    steps: latency.Steps
    serving: Serving | None
    sweep: Sweep | None
    spans: Totals
    kernels: Kernels
    copies: Totals | None
    runtime_calls: Totals | None
    devices: list[str]
    gpus: list[Gpu]
    gpu_errors: list[GpuError] | None
    system: System
    metrics: Metrics
    bottleneck: Bottleneck
    attribution: Attribution | None
    roofline: Roofline | None
    kernel_counters: Counters | None
    timeline: DeviceTime | None
    code: Code | None
    memory: Memory | None
    time_lost: list[TimeLost]
    forensics: Forensics | None
    completeness: Completeness
    sources: list[Source]

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = as_document(self)
        return document


@dataclass(frozen=True)
class Analysis:
    """The summary, and the results that are saved beside it as tables."""

    summary: Summary
    # By case. A session that is not of `aco run` has only the key None.
    groups: dict[str | None, list[KernelGroup]]
    chain: Chain | None


def summarize(
    bundle: Bundle, forensics: Forensics | None = None, whole: Bundle | None = None
) -> Summary:
    """Summarise a session.

    For a bundle that was cut down to some steps, pass their `forensics`, and the `whole` that it
    was cut from: why a step or request was slow can be told only beside the others.
    """
    return analyze(bundle, forensics, whole).summary


def analyze(
    bundle: Bundle, forensics: Forensics | None = None, whole: Bundle | None = None
) -> Analysis:
    """Compute every section, and gather what they lack and warn of in `completeness`."""
    inputs, metadata = SectionInputs(bundle, forensics, whole), bundle.metadata
    results: dict[str, Any] = {}
    missing: dict[str, str] = {}
    warnings = list(metadata.warnings)
    for key, compute in SECTIONS.items():
        section = compute(inputs)
        results[key] = section.result
        missing |= section.missing
        warnings += section.warnings
    results = with_cases_apart(results)
    attribution, chain = inputs.attribution_and_chain
    completeness = measure_completeness(metadata, attribution, missing, warnings, inputs.suspects)
    summary = Summary(
        schema_version=SCHEMA_VERSION,
        path=str(bundle.path.absolute()) if bundle.path else None,
        title=metadata.title,
        completeness=completeness,
        sources=metadata.sources,
        **results,
    )
    groups: dict[str | None, list[KernelGroup]] = {
        name: own.groups for name, own in inputs.cases.items()
    }
    return Analysis(summary, groups or {None: inputs.groups}, chain)
