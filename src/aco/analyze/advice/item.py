"""One piece of advice, and the phrases that all pieces share."""

from collections.abc import Iterable
from dataclasses import dataclass, field

# Advice must save this share of the basis.
LEAST_SAVING = 0.01
_LONGEST_NAME = 70


@dataclass(frozen=True)
class Advice:
    action: str
    # These three are None for advice on what to collect.
    cause: str | None = None
    # All the time of the things that it is about, and the part that following it should save.
    saves_at_most_ns: int | None = None
    saves_ns: int | None = None
    # What was found, such as "unfused_rmsnorm".
    pattern: str | None = None
    evidence: str | None = None
    # What it is about, most time first. A `*` in a layer stands for any number.
    layers: list[str] = field(default_factory=list)
    operators: list[str] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)
    # A shell command that collects what is missing.
    command: str | None = None


def quoted(names: Iterable[str], most: int = 2) -> str:
    """The first few distinct names in backticks, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    shown = [
        "`{}`".format(name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…")
        for name in (name.replace("`", "'") for name in distinct[:most])
    ]
    if len(distinct) > most:
        shown.append(f"{len(distinct) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def duration(time_ns: float) -> str:
    size, unit = (1e6, "ms") if time_ns >= 1e6 else (1e3, "µs")
    return f"{time_ns / size:,.{int(time_ns < 100 * size)}f} {unit}"


def byte_count(size_bytes: float) -> str:
    size, unit = (1e6, "MB") if size_bytes >= 1e6 else (1e3, "kB")
    return f"{size_bytes / size:,.1f} {unit}"


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")
