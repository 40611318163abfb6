"""The job behind `aco export`."""

import gzip
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, cast

from aco.api.session import Session, bundle_of
from aco.errors import AcoError, closest
from aco.jobs.output_file import opened_output, refuse_own_files
from aco.present.export.chrome import EXACT_NS, origin_for_chrome, write_chrome
from aco.present.export.perfetto import origin_for_perfetto, write_perfetto
from aco.present.timeline.columns import NEVER
from aco.present.timeline.timeline import Timeline, build_timeline
from aco.present.timeline.window import Window, window_of
from aco.store.bundle import Bundle
from aco.store.progress import Progress


@dataclass(frozen=True)
class _Format:
    origin: Callable[[Timeline], int]
    write: Callable[[Timeline, int, BinaryIO], None]
    exact_ns: int | None = None


_FORMATS = {
    "perfetto": _Format(origin_for_perfetto, write_perfetto),
    "chrome": _Format(origin_for_chrome, write_chrome, exact_ns=EXACT_NS),
}
_NAMES = [*_FORMATS, "speedscope", "folded", "otlp"]
# The first that matches a file's name, less any ".gz", gives its format.
_ENDINGS = {
    ".speedscope.json": "speedscope",
    ".speedscope": "speedscope",
    ".folded": "folded",
    ".otlp.json": "otlp",
    ".otlp.jsonl": "otlp",
    ".otlp": "otlp",
    ".json": "chrome",
    "": "perfetto",
}

_UNITS_NS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
_SPELLINGS = {"µs": "us", "μs": "us", "m": "min"}
_TIME = re.compile(r"([0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})\s*(\D*)")


@dataclass(frozen=True)
class Export:
    """What an export wrote, for the command to print."""

    format: str
    slices: int
    flows: int
    counter_samples: int
    # Add this to a time in the exported file to get a time on the session's clock.
    origin_ns: int
    # Rows that could not be placed, by table.
    left_out: dict[str, int]
    warnings: list[str]
    stack_samples: int = 0


def parse_time(flag: str, text: str) -> int:
    """Parse a time such as "1.5s" into nanoseconds. `flag` names it in the error."""
    if match := _TIME.fullmatch(text.strip().lower()):
        number, unit = Fraction(match[1]), _SPELLINGS.get(match[2], match[2])
        if number == 0 and not unit:
            return 0
        if unit in _UNITS_NS:
            return round(number * _UNITS_NS[unit])
    raise AcoError(
        f"{flag} cannot be {text!r}",
        f"Give the time since the session's start with a unit ({', '.join(_UNITS_NS)}), "
        "such as 1.5s or 200ms.",
    )


def choose_format(name: str | None, output: Path) -> str:
    """Return the format that was named, or else the one that the file's ending suggests."""
    if name is None:
        file = output.name.lower().removesuffix(".gz")
        return next(format for ending, format in _ENDINGS.items() if file.endswith(ending))
    if name.lower() not in _NAMES:
        raise AcoError(f"there is no format named {name!r}", closest(name, _NAMES))
    return name.lower()


def export(
    session: Session,
    output: Path,
    format_name: str,
    from_ns: int | None,
    to_ns: int | None,
    progress: Progress,
) -> Export:
    """Write the session in any format. `from_ns` and `to_ns` count from the session's start."""
    if format_name in _FORMATS:
        return export_timeline(session, output, format_name, from_ns, to_ns, progress)
    assert session.path is not None
    refuse_own_files(session.path, output)
    bundle = bundle_of(session)
    window = window_of(
        bundle.metadata.start_ns or 0, bundle.metadata.end_ns or NEVER, from_ns, to_ns
    )
    if format_name == "otlp":
        return _export_otlp(bundle, output, window)
    return _export_stacks(bundle, output, format_name, window)


def export_timeline(
    session: Session,
    output: Path,
    format_name: str,
    from_ns: int | None = None,
    to_ns: int | None = None,
    progress: Progress = lambda label, share: None,
) -> Export:
    """Write the session's timeline. `from_ns` and `to_ns` count from the session's start."""
    format = _FORMATS[format_name]
    assert session.path is not None
    refuse_own_files(session.path, output)
    timeline = build_timeline(bundle_of(session), from_ns, to_ns, progress)
    origin_ns = format.origin(timeline)
    with _opened(output) as stream:
        format.write(timeline, origin_ns, stream)
    return Export(
        format=format_name,
        slices=timeline.slice_count,
        flows=timeline.flows.count,
        counter_samples=timeline.sample_count,
        origin_ns=origin_ns,
        left_out=dict(+timeline.unplaced),
        warnings=list(_warnings(timeline, format, origin_ns)),
    )


def _export_stacks(bundle: Bundle, output: Path, format_name: str, window: Window) -> Export:
    # Imported late, like the other analyses, since a timeline needs none.
    from aco.analyze.code.samples import read_samples
    from aco.analyze.completeness import why_off
    from aco.present.export.stacks import write_folded, write_speedscope

    samples = read_samples(bundle)
    parts = [samples.counted(), samples.awaited()]
    if not any(map(len, parts)):
        why = why_off(bundle.metadata, "stacks", "none was sampled")
        raise AcoError(
            f"the session has no Python stacks: {why}", "Export it with --format perfetto."
        )
    parts = [rows[window.holds(rows.starts, rows.ends)] for rows in parts]
    if not (count := sum(map(len, parts))):
        raise AcoError("no stack was sampled in that window", "Give a wider one.")
    with _opened(output) as stream:
        write = write_folded if format_name == "folded" else write_speedscope
        write(samples, parts, bundle.metadata.title or "aco", stream)
    return Export(format_name, 0, 0, 0, 0, {}, [], stack_samples=count)


def _export_otlp(bundle: Bundle, output: Path, window: Window) -> Export:
    from aco.present.export.otel_spans import span_batches
    from aco.present.export.otlp import Encoding, write_otlp

    endings: dict[str, Encoding] = {".json": "json", ".jsonl": "jsonl"}
    encoding = endings.get(Path(output.name.lower().removesuffix(".gz")).suffix, "protobuf")
    with _opened(output) as stream:
        count = write_otlp(span_batches(bundle, window=window), bundle.metadata, encoding, stream)
        if not count:
            raise AcoError(
                "there are no steps or spans to export", "Give another window or format."
            )
    anchors = bundle.metadata.anchors
    origin_ns = anchors[0].session_ns - anchors[0].wall_ns if anchors else 0
    warnings = [] if anchors else ["the session has no wall clock, so its times count from 1970"]
    return Export("otlp", count, 0, 0, origin_ns, {}, warnings)


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    with opened_output(path) as stream:
        if not path.name.lower().endswith(".gz"):
            yield stream
            return
        with gzip.GzipFile("", "wb", compresslevel=1, fileobj=stream, mtime=0) as packed:
            yield cast(BinaryIO, packed)


def _warnings(timeline: Timeline, format: _Format, origin_ns: int) -> Iterator[str]:
    for table, rows in (+timeline.unplaced).items():
        yield f"rows of {table} left out because they lack a valid time or value: {rows:,}"
    if early := timeline.flows.reversed:
        yield f"flows reversed because the device's work starts before its launch: {early:,}"
    if format.exact_ns and timeline.last_ns - origin_ns > format.exact_ns:
        yield "viewers round the times of a JSON file this long; use --format perfetto or a window"
