"""Finds kernel times that are valid but probably wrong.

They are reported, and stay in the totals.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from aco.arrays.integers import NULL, groups, integers, stable_order
from aco.arrays.nesting import count_enclosed

_LANE = ("rank", "pid", "device", "stream", "queue")
COLUMNS = ["name", "start_ns", "end_ns", "launch_ns", *_LANE]
_LISTED = 20
# With programmatic dependent launch, one short successor can really finish first.
_FEWEST_COVERED = 2


@dataclass(frozen=True)
class Covering:
    """A kernel that seems to outlast later ones on its stream, a sign of a wrong end time."""

    name: str
    start_ns: int
    end_ns: int
    covered: int


@dataclass(frozen=True)
class Suspects:
    covering_count: int
    covering_ns: int
    # Longest first.
    covering: list[Covering]
    # Kernels that start before their launch, and by how much at most: the two clocks disagree.
    before_launch_count: int
    before_launch_ns: int


def find_suspects(kernels: pa.Table) -> Suspects:
    starts, ends = integers(kernels, "start_ns"), integers(kernels, "end_ns")
    covered = np.zeros(kernels.num_rows, np.int32)
    for (*_, stream, queue), rows in groups(*(integers(kernels, key) for key in _LANE)).items():
        if stream != NULL or queue != NULL:
            rows = rows[stable_order(starts[rows])]
            covered[rows] = count_enclosed(starts[rows], ends[rows])
    flagged = np.flatnonzero(covered >= _FEWEST_COVERED)
    durations = ends[flagged] - starts[flagged]
    launches = integers(kernels, "launch_ns")
    early = (launches - starts)[launches > starts]
    return Suspects(
        covering_count=len(flagged),
        covering_ns=int(durations.sum()),
        covering=[
            Covering(
                kernels["name"][row].as_py(), int(starts[row]), int(ends[row]), int(covered[row])
            )
            for row in flagged[np.argsort(-durations, kind="stable")[:_LISTED]]
        ],
        before_launch_count=len(early),
        before_launch_ns=int(early.max(initial=0)),
    )


def explain(suspects: Suspects) -> list[str]:
    """A warning for each kind of suspect that was found."""
    notes = []
    for longest in suspects.covering[:1]:
        notes.append(
            f"kernels that cover later ones on their own stream: {suspects.covering_count:,}, with "
            f"{suspects.covering_ns / 1e6:,.3f} ms of the total; their end times may be wrong "
            f"(the longest, {longest.name[:80]}, covers {longest.covered:,})"
        )
    if suspects.before_launch_count:
        notes.append(
            f"kernels that start before their launch: {suspects.before_launch_count:,}, by up to "
            f"{suspects.before_launch_ns / 1e3:,.1f} µs; the host and device clocks disagree"
        )
    return notes
