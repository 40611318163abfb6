"""Baseline files: one side of a comparison, in a form small enough to commit."""

import json
import os
from dataclasses import replace
from math import isfinite
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from aco.errors import AcoError
from aco.govern.regression.screening import MOST_LISTED
from aco.govern.regression.side import Side, StepRuns
from aco.store.files import atomic, read_json_text
from aco.store.versions import require_readable
from aco.version import __version__

FORMAT, SCHEMA_VERSION = "aco-baseline", 1

_REMAKE = "Make it again with `aco baseline SESSION -o FILE`."
_LONGEST_NS, _LEAST_RATIO = 2**63, 1e-9


def as_document(side: Side) -> dict[str, Any]:
    body: dict[str, Any] = TypeAdapter(Side).dump_python(side, exclude_defaults=True)
    return {"format": FORMAT, "schema_version": SCHEMA_VERSION, "aco_version": __version__} | body


def write_baseline(path: Path, side: Side) -> None:
    """Write a baseline atomically: after any failure the file is the old one or the new one."""
    text = _format_side(side) + "\n"
    with (
        atomic(Path(os.path.realpath(path))) as scratch,
        scratch.open("w", encoding="utf-8") as stream,
    ):
        stream.write(text)
        stream.flush()
        os.fsync(stream.fileno())


def _format_side(side: Side) -> str:
    if len(side.steps) <= MOST_LISTED:
        return _format_json(as_document(side), "")
    # So many names get only a line each, which is ten times as quick to write.
    as_text = TypeAdapter(StepRuns).serializer.to_json
    lines = ",\n".join(
        f"    {json.dumps(name)}: {as_text(step, exclude_defaults=True).decode()}"
        for name, step in side.steps.items()
    )
    rest = _format_json(as_document(replace(side, steps={})), "")
    return rest.replace('"steps": {}', f'"steps": {{\n{lines}\n  }}', 1)


def _format_json(value: Any, indent: str) -> str:
    """JSON with a line for each run and each part, so that version control shows what changed."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [
            f"{inner}{json.dumps(key)}: {_format_json(own, inner)}" for key, own in value.items()
        ]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value:
        lines = [inner + json.dumps(own, allow_nan=False) for own in value]
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    return json.dumps(value, allow_nan=False)


def read_baseline(path: Path) -> Side:
    document = _read_document(path)
    version = document.get("schema_version")
    if isinstance(version, int | float):
        require_readable(path, version, SCHEMA_VERSION)
    if version != SCHEMA_VERSION:
        raise AcoError(f"{path} is damaged (schema_version is {version!r})", _REMAKE)
    try:
        side = TypeAdapter(Side).validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise AcoError(f"{path} is damaged ({place}: {first['msg'].lower()})", _REMAKE) from None
    if problem := _problem_in(side):
        raise AcoError(f"{path} is damaged ({problem})", _REMAKE)
    return side


def _read_document(path: Path) -> dict[str, Any]:
    try:
        content = b"" if path.suffix == ".onnx" else read_json_text(path)
    except OSError as error:
        raise AcoError(f"cannot read {path}: {error.strerror}", "Check its permissions.") from None
    try:
        document = json.loads(content, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        if FORMAT.encode() in content[:1000]:
            raise AcoError(f"{path} is damaged ({error})", _REMAKE) from None
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise AcoError(
            f"{path} is neither a baseline nor a session",
            "Compare two models with `aco ab`."
            if path.suffix == ".onnx"
            else "Make a baseline with `aco baseline`. `aco import` makes a session of a trace.",
        )
    return document


def _finite(text: str) -> float:
    if not isfinite(number := float(text)):
        raise ValueError(f"{text} is not a time")
    return number


def _problem_in(side: Side) -> str | None:
    """Describe the first impossible value in a baseline. None if there is none."""
    for name, step in side.steps.items():
        if not step.runs or (step.device and not step.device.runs):
            return f"{name} has no runs"
        runs = step.runs + (step.device.runs if step.device else [])
        times = [
            time
            for own in (step, *runs, *filter(None, [step.device]))
            for time in (own.count - 1, own.median_ns, own.mad_ns, own.p99_ns, own.mean_ns)
        ]
        times += [run.p10_ns for run in runs]
        for traffic in filter(None, (run.traffic for run in runs)):
            times += [traffic.mean_ratio - _LEAST_RATIO, *traffic.sizes.values()]
            times += [time for count, ns in traffic.cells.values() for time in (count - 1, ns)]
        if own := step.breakdown:
            times += [own.step_ns, *(abs(part.ns) for part in own.parts + (own.stalls or []))]
        if not all(0 <= time < _LONGEST_NS for time in times):
            return f"{name} has a count or a time that is out of range"
    return None if side.steps else "it has no steps"
