"""Names the Python code that ran while a device was idle."""

import re
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from aco.analyze.code.frames import Frame, Owner, owner_of
from aco.analyze.code.samples import read_samples
from aco.analyze.device_time.host import ThreadKey
from aco.analyze.device_time.host_work import innermost_times, overlapping_rows
from aco.arrays.columns import by_text
from aco.arrays.intervals import Intervals
from aco.store.bundle import Bundle

_LISTED = 5
# How PyTorch's profiler names a call. Its path starts inside the folder that it was imported from.
_CALL = re.compile(r"(?P<file>[^<].*)\((?P<line>\d{1,9})\): (?P<function>.+)")


@dataclass(frozen=True)
class GapCode(Frame):
    """A function that ran while a device was idle for one cause."""

    ns: int
    cause: str


def place_of(frame: Frame) -> str:
    line = "" if frame.line is None else f":{frame.line}"
    return f"{frame.function} ({PurePosixPath(frame.file).name}{line})"


def code_during(bundle: Bundle, waits: Mapping[ThreadKey, Intervals], cause: str) -> list[GapCode]:
    """The program's own functions that the threads ran during `waits`, most time first."""
    if not any(waits.values()):
        return []
    if samples := read_samples(bundle):
        profile = samples.during({(pid, tid): own for (_, pid, tid), own in waits.items()})
        places = profile.places(_LISTED)
        return [GapCode(own.function, own.file, own.line, own.ns, cause) for own in places]
    # Short gaps lie between any two launches, so the calls in them are as many as all calls.
    if cause == "launch":
        return []
    times: Counter[str] = Counter()
    for thread, rows in overlapping_rows(bundle, "python_calls", waits).items():
        if (is_own := by_text(rows, "name", _is_own_code)).any():
            times += innermost_times(rows.take(np.flatnonzero(is_own)), waits[thread])[0]
    calls = ((_CALL.fullmatch(name), time_ns) for name, time_ns in times.most_common(_LISTED))
    return [
        GapCode(call["function"], call["file"], int(call["line"]), time_ns, cause)
        for call, time_ns in calls
        if call
    ]


def _is_own_code(name: str) -> bool:
    if not (call := _CALL.fullmatch(name)):
        return False
    file = call["file"]
    if file.partition("/")[0].removesuffix(".py") in sys.stdlib_module_names:
        return False
    return owner_of(file if file.startswith("/") else f"/site-packages/{file}") >= Owner.PACKAGE
