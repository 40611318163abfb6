"""Step figures from roll-ups, which count every step even where its own row was not kept."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.latency import Latency, RowsByName, Steps
from aco.arrays.grouped import Grouped, rounded
from aco.arrays.grouped_histograms import Histograms
from aco.arrays.histogram import Histogram, summed
from aco.arrays.integers import integers, otherwise


def rollups_by_name(rollups: pa.Table) -> RowsByName:
    return RowsByName(rollups, otherwise(integers(rollups, "total_ns"), 0))


def merged_histogram(rollups: pa.Table, prefix: str = "") -> Histogram:
    """Merge the roll-ups' histograms of host time, or with the prefix `device_` of GPU time."""
    lists = (rollups[prefix + key] for key in ("buckets", "counts"))
    return summed(*(pc.list_flatten(column).to_numpy() for column in lists))


def merged_histograms(rollups: pa.Table, groups: Grouped, prefix: str = "") -> Histograms:
    """As `merged_histogram`, for each group of the roll-ups."""
    buckets, counts = (rollups[prefix + key].combine_chunks() for key in ("buckets", "counts"))
    owners = np.repeat(groups.codes, buckets.value_lengths().fill_null(0).to_numpy())
    columns = (column.flatten().to_numpy() for column in (buckets, counts))
    return Histograms.summed(Grouped(owners, groups.count), *columns)


def with_rollups(steps: Steps, rollups: pa.Table) -> tuple[Steps, list[str]]:
    """Use the roll-ups for each name that lacks some of its rows. Also returns a warning if so.

    A name whose rows were all kept keeps its exact figures.
    """
    if rollups.num_rows == 0:
        return steps, []
    rolled = rollups_by_name(rollups)
    of_rows = [*map(steps.by_name.get, rolled.names)]
    lacking = otherwise(rolled.totals("count"), 0) - [own.count if own else 0 for own in of_rows]
    if not (rowless := int(lacking[lacking > 0].sum())):
        return steps, []
    each = zip(rolled.names, lacking > 0, _measure(rolled, of_rows), of_rows, strict=True)
    by_name = {name: own if is_lacking else exact or own for name, is_lacking, own, exact in each}
    by_name |= {name: own for name, own in steps.by_name.items() if name not in by_name}
    main = next(iter(by_name))
    note = (
        f"{rowless:,} steps were kept only in roll-ups: counts are exact, the median and P99 are "
        "within 0.8%, and the rest covers only the steps that have rows"
    )
    return Steps(**vars(by_name[main]), name=main, by_name=by_name), [note]


def _measure(rolled: RowsByName, of_rows: list[Latency | None]) -> list[Latency]:
    host, device = (merged_histograms(rolled.table, rolled.groups, own) for own in ("", "device_"))
    on_host = host.percentiles_ns(50), host.deviations_ns(), host.percentiles_ns(99)
    each = map(
        Latency,
        host.totals.tolist(),
        *(rounded(times_ns, host.totals > 0) for times_ns in on_host),
        otherwise(rolled.totals("failed"), 0).tolist(),
        ([] for _ in rolled),
        *(rounded(device.percentiles_ns(percent), device.totals > 0) for percent in (50, 99)),
        otherwise(rolled.totals("device_count"), 0).tolist(),
        np.where(device.totals > 0, "events", np.array(None)).tolist(),
        (own.device_untimed if own else {} for own in of_rows),
    )
    return list(each)
