"""Kernel time by fingerprint, by family and by library."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from aco.analyze.fingerprints.identify import Fingerprint, fingerprint
from aco.arrays.columns import NameTotal, durations_ns, totals_by_name
from aco.store.schema import NODE_SOURCE


@dataclass(frozen=True)
class KernelGroup:
    fingerprint: Fingerprint
    # Most time first.
    names: tuple[str, ...]
    calls: int
    total_ns: int


def group_kernels(totals: Iterable[NameTotal]) -> list[KernelGroup]:
    """Group totals by their kernels' fingerprints, largest first."""
    return _grouped((fingerprint(total.name), total) for total in totals)


def group_kernel_rows(kernels: pa.Table) -> list[KernelGroup]:
    """Group the rows of the `kernels` table, which may be ONNX Runtime's nodes."""
    if kernels["op_type"].null_count == kernels.num_rows:
        return group_kernels(totals_by_name([kernels]))
    keys = ["name", "source", "op_type", "provider"]
    rows = kernels.select(keys).unify_dictionaries().append_column("ns", [durations_ns(kernels)])

    sums = rows.group_by(keys).aggregate([("ns", "count"), ("ns", "sum")])
    return _grouped(
        (_fingerprint_of(row), NameTotal(row["name"], row["ns_count"], row["ns_sum"]))
        for row in sums.to_pylist()
    )


def as_rows(groups: Iterable[KernelGroup], case: str | None = None) -> pa.Table:
    """The groups as rows of the `kernel_groups` table."""
    return pa.Table.from_pylist(
        [
            vars(group.fingerprint)
            | {"fingerprint": group.fingerprint.id, "names": list(group.names)}
            | {"calls": group.calls, "total_ns": group.total_ns, "case": case}
            for group in groups
        ]
    )


def time_by_family(groups: Iterable[KernelGroup]) -> dict[str, int]:
    return _summed((group.fingerprint.family, group.total_ns) for group in groups)


def time_by_library(groups: Iterable[KernelGroup]) -> dict[str, int]:
    return _summed((group.fingerprint.library, group.total_ns) for group in groups)


def _fingerprint_of(row: dict[str, Any]) -> Fingerprint:
    # A real kernel has its node's operator too, but may only be preparing for it.
    if row["source"] != NODE_SOURCE:
        return fingerprint(row["name"])
    return fingerprint(row["name"], row["op_type"], row["provider"])


def _grouped(totals: Iterable[tuple[Fingerprint, NameTotal]]) -> list[KernelGroup]:
    members = defaultdict(list)
    for found, total in sorted(totals, key=lambda pair: (-pair[1].total_ns, pair[1].name)):
        members[found].append(total)
    groups = [
        KernelGroup(
            found,
            tuple(dict.fromkeys(total.name for total in alike)),
            sum(total.calls for total in alike),
            sum(total.total_ns for total in alike),
        )
        for found, alike in members.items()
    ]
    return sorted(groups, key=lambda group: (-group.total_ns, group.fingerprint.id))


def _summed(times: Iterable[tuple[str, int]]) -> dict[str, int]:
    sums: Counter[str] = Counter()
    for key, time_ns in times:
        sums[key] += time_ns
    return dict(sums.most_common())
