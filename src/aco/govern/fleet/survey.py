"""The whole analysis of a fleet."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pyarrow.compute as pc

from aco.govern.fleet.inventory import drift, inventory
from aco.govern.fleet.latency import latencies, overall_state
from aco.govern.fleet.outliers import excess_over_peers, excess_over_twins, odd_gpus, slow_hosts
from aco.govern.fleet.queries import periods_of, run_queries
from aco.govern.fleet.readings import FEWEST_HOSTS, readings_of
from aco.govern.fleet.result import SCHEMA_VERSION, Fleet, Kernel
from aco.govern.fleet.rollouts import regressions
from aco.govern.fleet.sized_readings import with_sized_readings
from aco.store.lake.index import Lake
from aco.store.lake.views import SqlEngine

if TYPE_CHECKING:
    from aco.govern.sla.limits import Sla


def survey(lake: Lake, engine: SqlEngine, sla: Sla | None = None) -> Fleet:
    """Analyse a lake, which must hold at least one session."""
    periods = periods_of(lake)
    found = run_queries(engine, periods)
    readings = readings_of(with_sized_readings(found["readings"], found["sized"]))
    over_twins = excess_over_twins(readings)
    unfair = [own.host for own in slow_hosts(readings, over_twins, periods)]
    regressed, is_explained = regressions(readings, found["software"], unfair, periods)
    over = excess_over_peers(readings, over_twins)
    # A host is not to blame for a release that is known to be slow.
    slow = slow_hosts(readings, np.where(is_explained, over_twins, over), periods)
    latency = latencies(
        found["totals"], found["buckets"], found["device_buckets"], found["breaches"], sla
    )
    hosts = inventory(found["hosts"], found["latest"], found["models"], readings, periods)
    kernel_ns = found["kernel_time"]["total_ns"][0].as_py()
    kernels = [
        Kernel(**row, share=row["total_ns"] / kernel_ns if kernel_ns else None)
        for row in found["kernels"].to_pylist()
    ]
    notes = []
    if unjudged := len(hosts) - len(np.unique(readings.host[~np.isnan(over)])):
        notes.append(
            f"{unjudged:,} of {len(hosts):,} hosts could not be compared: that takes "
            f"{FEWEST_HOSTS} with the same service, model, step and hardware"
        )
    if nameless := lake.table["host"].null_count:
        notes.append(f"{nameless:,} sessions name no host, and count only in latency and kernels")
    state, unjudged_limits = overall_state(latency, sla) if sla else (None, [])
    return Fleet(
        schema_version=SCHEMA_VERSION,
        lake=lake.root,
        sessions=lake.table.num_rows,
        synthetic=pc.sum(lake.table["synthetic"]).as_py(),
        periods=periods,
        slow_hosts=slow,
        odd_gpus=odd_gpus(found["gpus"]),
        regressions=regressed,
        drift=drift(found["latest"], found["software"]),
        sla=state,
        latency=latency,
        kernels=sorted(kernels, key=lambda kernel: (-kernel.total_ns, kernel.fingerprint)),
        hosts=hosts,
        notes=notes + unjudged_limits,
        skipped=lake.skipped,
    )
