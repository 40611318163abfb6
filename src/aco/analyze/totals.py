"""The totals of a table of named rows, such as spans or copies."""

from dataclasses import dataclass

from aco.arrays.columns import NameTotal


@dataclass(frozen=True)
class Totals:
    """The count and time of a table's rows, and the names with the most time."""

    count: int
    total_ns: int
    top: list[NameTotal]
    # True if the overhead budget allowed only some of the rows to be recorded.
    sampled: bool = False
