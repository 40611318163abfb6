"""Sampled Python stacks, for flame graph tools: speedscope's JSON, and folded stacks."""

import json
import re
from typing import BinaryIO

import numpy as np

from aco.analyze.code.frames import Frame
from aco.analyze.code.profile import State
from aco.analyze.code.samples import SampleRows, Samples
from aco.version import __version__

# The root of what suspended asyncio steps awaited. That time overlaps the threads' own.
_AWAITING = "(awaiting)"
_SEPARATORS = re.compile(r"[;\x00-\x1f\x7f\x85\u2028\u2029]")


def write_folded(samples: Samples, parts: list[SampleRows], title: str, stream: BinaryIO) -> None:
    """Write a line for each stack, outermost frame first, with its time in microseconds."""
    for rows in parts:
        root = [_AWAITING] if _is_awaited(rows) else []
        for frames, time_ns in samples.profile(rows).folded():
            path = ";".join(root + [_SEPARATORS.sub("_", _label(frame)) for frame in frames])
            stream.write(f"{path} {max(round(time_ns / 1000), 1)}\n".encode())


def write_speedscope(
    samples: Samples, parts: list[SampleRows], title: str, stream: BinaryIO
) -> None:
    """Write a profile for each process, in which its threads follow one another in time order."""
    numbers: dict[Frame, int] = {}
    paths = {
        stack: [
            numbers.setdefault(frame, len(numbers))
            for frame in reversed(samples.stacks.frames_of(stack))
        ]
        for stack in np.unique(np.concatenate([rows.stacks for rows in parts])).tolist()
    }
    profiles = []
    for rows in parts:
        for pid in np.unique(rows.pids).tolist():
            own = rows[rows.pids == pid]
            own = own[np.lexsort((own.starts, own.tids))]
            # Neighbours with one stack become one sample.
            firsts = np.flatnonzero(np.diff(own.stacks, prepend=-1))
            profiles.append(
                {
                    "type": "sampled",
                    "name": f"process {pid} {_AWAITING}" if _is_awaited(own) else f"process {pid}",
                    "unit": "nanoseconds",
                    "startValue": 0,
                    "endValue": int(own.times_ns.sum()),
                    "samples": [paths[stack] for stack in own.stacks[firsts].tolist()],
                    "weights": np.add.reduceat(own.times_ns, firsts).tolist(),
                }
            )
    frames = [
        {"name": frame.function, "file": frame.file} | ({"line": frame.line} if frame.line else {})
        for frame in numbers
    ]
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": title,
        "exporter": f"aco {__version__}",
        "activeProfileIndex": 0,
        "shared": {"frames": frames},
        "profiles": profiles,
    }
    stream.write(json.dumps(document, separators=(",", ":")).encode())


def _is_awaited(rows: SampleRows) -> bool:
    return bool((rows.states == State.AWAITING).all())


def _label(frame: Frame) -> str:
    return f"{frame.function} ({frame.file}{f':{frame.line}' if frame.line else ''})"
