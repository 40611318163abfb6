"""What held up a whole process or its host during some steps, whatever code they ran."""

from dataclasses import dataclass

import numpy as np

from aco.analyze.time_lost.causes import Cause
from aco.analyze.time_lost.evidence import Evidence

_USUAL_STEAL_PERCENTILE = 90


@dataclass(frozen=True)
class Stalls:
    """Each time is the mean over the steps."""

    # The process stood still.
    stopped_ns: int
    # The hypervisor took this much more from the host than it does at other times.
    stolen_ns: int
    # The host or the cgroup had tasks waiting for a CPU, for at most this long and for this reason.
    short_of_cpu_ns: int
    shortage: Cause


def stalls_during(evidence: Evidence, rows: np.ndarray) -> Stalls:
    lanes, starts, ends = evidence.steps.times_of(rows)
    asked, samples = (evidence.processes_of(lanes), starts, ends), evidence.samples
    # A sample is a total over about 100 ms, all of which may be in one step.
    touching = samples.flat.within(*asked)[1].rows
    throttled_ns, *waited_ns = (
        int(samples.amounts(column)[touching].sum())
        for column in ("throttled_ns", "host_cpu_pressure_ns", "run_queue_ns")
    )
    steal_ns = samples.amounts("host_steal_ns")
    other_ns = np.delete(steal_ns, touching)
    usual_ns = np.percentile(other_ns, _USUAL_STEAL_PERCENTILE) if len(other_ns) else 0
    is_quota = 2 * throttled_ns > (ends - starts).sum()
    return Stalls(
        stopped_ns=round(evidence.stops.flat.covered(*asked).mean()),
        stolen_ns=round(np.maximum(steal_ns[touching] - usual_ns, 0).sum() / len(rows)),
        short_of_cpu_ns=max(throttled_ns, *waited_ns) // len(rows),
        shortage=Cause.CPU_THROTTLING if is_quota else Cause.CPU_CONTENTION,
    )
