"""An imported session's metadata: where it came from, and what it lacks."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from aco.ingest.input_file import InputFile
from aco.ingest.merge.alignment import AlignedRun
from aco.ingest.merge.inputs import ReadFiles
from aco.ingest.merge.process_files import ProcessFiles
from aco.ingest.merge.survey import Survey
from aco.ingest.reading import Reading
from aco.store.metadata import Anchor, Collector, Metadata, Source

RAW_FOLDER = "profiler/rocprof_raw"
_NAMED_FILES = 5


def describe_import(folder: Path, inputs: ReadFiles, run: AlignedRun, kept_raw: bool) -> Metadata:
    processes = list(run.shifts_ns)
    used = [
        (survey, _tables_from(process, survey))
        for process in processes
        for survey in process.surveys
    ]
    window, offset_ns = run.window, run.wall_offset_ns
    anchors = []
    if window and offset_ns is not None:
        anchors.append(Anchor(window.first_ns, window.first_ns + offset_ns))
    return Metadata(
        id=folder.name,
        kind="import",
        status="complete",
        title=_title([survey.reading.file.shown for survey, _ in used]),
        clock=run.clock if window else None,
        anchors=anchors,
        start_ns=window.first_ns if window else None,
        end_ns=window.last_ns if window else None,
        collectors=_collectors(processes),
        invalid=sum(
            survey.reading.unreadable + sum(survey.invalid.values())
            for survey, tables in used
            if tables or not survey.extents
        ),
        warnings=list(_warnings(inputs, run, kept_raw)),
        sources=[_source(survey, tables) for survey, tables in used],
        sealed=True,
    )


def keep_raw(folder: Path, files: list[InputFile]) -> None:
    root = os.path.commonpath([os.path.abspath(file.shown.parent) for file in files])
    for file in files:
        copy = folder / RAW_FOLDER / os.path.relpath(file.shown, root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file.path, copy)


def _tables_from(process: ProcessFiles, survey: Survey) -> dict[str, int]:
    return {
        table: survey.rows(table)
        for table, surveys in process.sources.items()
        if survey in surveys and table in survey.reading.rows
    }


def _title(paths: list[Path]) -> str:
    if len(paths) == 1:
        return paths[0].name
    return (
        os.path.basename(os.path.commonpath([os.path.abspath(path) for path in paths])) or "import"
    )


def _source(survey: Survey, tables: dict[str, int]) -> Source:
    reading, facts = survey.reading, survey.reading.facts
    return Source(
        file=reading.file.path.name,
        format=reading.format.name,
        size_bytes=reading.file.size_bytes,
        rows=tables,
        left_out=dict(reading.left_out),
        host=facts.host,
        pid=facts.pid,
        rank=facts.rank,
        world_size=facts.world_size,
        versions=facts.versions,
        with_stacks=facts.with_stacks,
    )


def _collectors(processes: list[ProcessFiles]) -> dict[str, Collector]:
    surveys = [survey for process in processes for survey in process.surveys]
    if any(process.sources["kernels"] for process in processes):
        kernels = Collector("on")
    elif any(survey.listed_kernel_ns() for survey in surveys):
        kernels = Collector("degraded", "the input holds statistics only, and has no timeline")
    else:
        kernels = Collector("off", "the input has no kernel times")
    collectors = {"kernels": kernels}
    if any(process.rows("gpu_events") for process in processes):
        collectors["telemetry"] = Collector("on")
    return collectors


def _is_empty(reading: Reading) -> bool:
    """Whether a file has no more than what a profiler writes about itself and the host."""
    tables = {table for table, rows in reading.rows.items() if rows} - {"devices", "marks"}
    is_inventory = reading.format.tool.endswith(("smi", "dcgmi"))
    return not (tables or is_inventory or reading.left_out.keys() - {"Trace", "overhead"})


def _warnings(inputs: ReadFiles, run: AlignedRun, kept_raw: bool) -> Iterator[str]:
    for error in inputs.broken:
        yield f"left out: {error}"
    if unknown := [path.name for path in inputs.unknown]:
        more = f" and {len(unknown) - _NAMED_FILES} more" if len(unknown) > _NAMED_FILES else ""
        yield f"left out, as no trace that aco knows: {', '.join(unknown[:_NAMED_FILES])}{more}"
    if all(map(_is_empty, inputs.readings)):
        names = ", ".join(each.file.path.name for each in inputs.readings[:_NAMED_FILES])
        yield f"the trace is empty: the profiler recorded no work in {names}"
    for reading in inputs.readings:
        yield from reading.warnings
        if reading.left_out and not any(reading.rows.values()):
            kinds = ", ".join(
                f"{count:,} of {kind}" for kind, count in reading.left_out.most_common(3)
            )
            yield f"{reading.file.path.name} holds only events that aco has no table for: {kinds}"
        if kept_raw and reading.facts.holds_environment:
            yield (
                f"{RAW_FOLDER}/ has {reading.file.path.name}, which holds its process's "
                "environment variables: look for secrets before you share the session"
            )
    for process in run.shifts_ns:
        yield from process.disagreements()
    yield from run.warnings
