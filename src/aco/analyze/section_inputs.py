"""What several sections of the summary need from a session. Each thing is computed once."""

from functools import cached_property

import pyarrow as pa

from aco.analyze import gpu_time, latency, plausibility
from aco.analyze.attribution.chain import CHAIN_COLUMNS, Chain, attribute_kernels
from aco.analyze.attribution.host_time import attribute_host_time
from aco.analyze.attribution.launches import Links, link_launches
from aco.analyze.attribution.results import Attribution, Graph
from aco.analyze.attribution.tensorrt import attribute_engine_layers
from aco.analyze.bottleneck.diagnosis import Diagnosis, diagnose
from aco.analyze.cases import case_names, only_case
from aco.analyze.code.open_steps import OpenStep, find_open_steps
from aco.analyze.code.samples import Samples, read_samples
from aco.analyze.completeness import why_off
from aco.analyze.device_time.devices import KERNEL_COLUMNS
from aco.analyze.fingerprints.groups import KernelGroup
from aco.analyze.incident import IncidentFindings, explain_incident, with_incident_cause
from aco.analyze.kernels import GROUP_COLUMNS, kernel_groups
from aco.analyze.node_times import without_launch_times
from aco.analyze.rollups import with_rollups
from aco.analyze.system import System, measure_system
from aco.analyze.time_lost.accounts import Accounts, open_accounts
from aco.analyze.time_lost.findings import Forensics, find_time_lost
from aco.analyze.twin.roofline import Roofline, measure_roofline
from aco.analyze.twin.workload import SessionWork, find_workload
from aco.arrays.columns import in_phase
from aco.store.bundle import Bundle
from aco.store.narrow import read_narrow

# The kernels table is large, so it is read once, with the columns of every analysis.
_KERNEL_COLUMNS = (
    *plausibility.COLUMNS,
    *KERNEL_COLUMNS,
    *GROUP_COLUMNS,
    *CHAIN_COLUMNS,
    *gpu_time.WORK_COLUMNS,
)


class SectionInputs:
    """A session's tables and intermediate results, each read or computed on first use."""

    def __init__(
        self, bundle: Bundle, forensics: Forensics | None = None, whole: Bundle | None = None
    ) -> None:
        self.bundle, self.metadata, self.whole = bundle, bundle.metadata, whole
        # First, so that the rows of all steps are not in memory twice.
        self.steps_and_warnings = self._measure_steps()
        self.accounts: Accounts | None = open_accounts(bundle) if forensics is None else None
        if self.accounts:
            forensics = find_time_lost(self.accounts)
        self.incident: IncidentFindings | None = explain_incident(bundle, self.accounts, forensics)
        self.forensics = with_incident_cause(forensics, self.incident)

    @cached_property
    def all_kernels(self) -> pa.Table:
        """Every row of the kernels table, also from the warm-up of `aco run`."""
        return read_narrow(self.bundle, "kernels", [*_KERNEL_COLUMNS])

    @cached_property
    def kernels(self) -> pa.Table:
        """The kernels that the summary describes."""
        return without_launch_times(in_phase(self.all_kernels, "profiled"))

    @property
    def why_no_kernels(self) -> str:
        return why_off(self.metadata, "kernels", "no kernel ran")

    @cached_property
    def statistics(self) -> pa.Table:
        return self.bundle.table("statistics")

    @cached_property
    def devices(self) -> pa.Table:
        return self.bundle.table("devices")

    @cached_property
    def gpu_samples(self) -> pa.Table:
        return self.bundle.table("gpu_events")

    def _measure_steps(self) -> tuple[latency.Steps, list[str]]:
        rows = gpu_time.read_steps(self.bundle, latency.COLUMNS, self.all_kernels)
        return with_rollups(latency.measure_steps(rows), self.bundle.table("rollups"))

    @property
    def steps(self) -> latency.Steps:
        return self.steps_and_warnings[0]

    @cached_property
    def cases(self) -> dict[str, "SectionInputs"]:
        """The inputs of each case of an `aco run` that has steps, by its name."""
        names = [name for name in case_names(self.bundle) if name in self.steps.by_name]
        if len(names) == 1:
            return {names[0]: self}
        return {name: SectionInputs(only_case(self.bundle, name)) for name in names}

    @property
    def headline(self) -> "SectionInputs":
        """For results that cannot be added over cases: the inputs of the case `steps.name`."""
        return self.cases.get(self.steps.name or "", self)

    @cached_property
    def samples(self) -> Samples:
        return self.accounts.evidence.stack_samples if self.accounts else read_samples(self.bundle)

    @cached_property
    def open_steps(self) -> list[OpenStep]:
        return find_open_steps(self.bundle, self.samples)

    @cached_property
    def system(self) -> System:
        return measure_system(self.bundle.table("system_events"))

    @cached_property
    def groups(self) -> list[KernelGroup]:
        return kernel_groups(self.bundle, self.kernels)

    @cached_property
    def suspects(self) -> plausibility.Suspects:
        return plausibility.find_suspects(self.kernels)

    @cached_property
    def links(self) -> Links:
        return link_launches(self.bundle, self.kernels)

    @cached_property
    def attribution_and_chain(self) -> tuple[Attribution | None, Chain | None]:
        if self.kernels.num_rows:
            return attribute_kernels(self.bundle, self.kernels, self.links)
        return attribute_engine_layers(self.bundle) or attribute_host_time(self.bundle), None

    @property
    def graphs(self) -> list[Graph]:
        attribution, _ = self.attribution_and_chain
        return attribution.graphs if attribution else []

    @cached_property
    def workload(self) -> SessionWork:
        return find_workload(self.bundle, self.kernels, self.links, self.graphs)

    @cached_property
    def roofline_and_missing(self) -> tuple[Roofline | None, dict[str, str]]:
        return measure_roofline(self.workload)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnose(
            self.bundle,
            self.kernels,
            self.workload,
            self.gpu_samples,
            self.forensics,
            self.accounts,
            self.system.context_switches,
            self.why_no_kernels,
            self.attribution_and_chain[1],
        )
