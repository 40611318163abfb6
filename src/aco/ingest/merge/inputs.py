"""Finding the files under the paths that a user gives, and reading each of them."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from aco.errors import AcoError
from aco.ingest.archives import is_archive, unpack
from aco.ingest.formats import format_of
from aco.ingest.input_file import InputFile
from aco.ingest.reading import Reading
from aco.store.metadata import METADATA_FILE
from aco.store.progress import Progress

_WHAT_IS_READ = (
    "aco reads the output of PyTorch's, JAX's and TensorFlow's profilers, ONNX Runtime, trtexec, "
    "Triton, Nsight Systems (`nsys export --type sqlite`), Nsight Compute (`ncu --csv`), "
    "rocprofv3, rocprof, rocprof-compute, rocmProfileData, rocm-smi, amd-smi, nvidia-smi and "
    "dcgmi, and any Chrome trace."
)
_NOTHING = re.compile(rb"[\s\[\]{},]*")
_MODEL_ENDINGS = (".onnx", ".onnx.data", ".onnx_data")
_NSIGHT = "is in Nsight Systems' own format", "Convert it with `nsys export --type sqlite {}`."
# By the file's first bytes, or else by the ending of its name.
_NEEDS_CONVERTING = {
    b"NVIDIA Tegra Profiler Report": _NSIGHT,
    b"version https://git-lfs": ("is a Git LFS pointer", "Get the file with `git lfs pull`."),
    ".nsys-rep": _NSIGHT,
    ".qdrep": _NSIGHT,
    ".ncu-rep": ("is in Nsight Compute's own format", "Convert it with `ncu --csv --import {}`."),
    ".xlsx": ("is a spreadsheet", "Import the CSV that the profiler wrote."),
}


@dataclass
class ReadFiles:
    readings: list[Reading] = field(default_factory=list)
    # The errors of files that are damaged traces, or need converting first.
    broken: list[AcoError] = field(default_factory=list)
    unknown: list[Path] = field(default_factory=list)


@dataclass
class Listed:
    """The files to import. Each maps to its name for messages, which differs inside an archive."""

    files: dict[Path, Path] = field(default_factory=dict)
    # Those that the user named, and did not just have in a folder.
    named: set[Path] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)


def list_files(paths: Sequence[Path]) -> Listed:
    """Every file at or below the paths, once each. Hidden files and sessions are skipped."""
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise AcoError(f"{path} does not exist", "Give a trace, or a folder that holds one.")
        if (path / METADATA_FILE).exists():
            raise AcoError(f"{path} is already a session", f"See it with `aco show {path}`.")
        if not (path.is_dir() or path.is_file()):
            raise AcoError(f"{path} is not a regular file", "Save the trace to a file first.")
        for file in _walk(path) if path.is_dir() else [path]:
            files.setdefault(file.resolve(), file)
    if not files:
        raise AcoError(f"{paths[0]} holds no files", "Give a trace, or a folder that holds one.")
    return Listed({file: file for file in files.values()}, set(paths))


def with_archives_unpacked(listed: Listed, scratch: Path, progress: Progress) -> Listed:
    """Replaces each archive by its files. A broken one is an error only if it is alone."""
    result, errors = Listed(), []
    for path in listed.files:
        file = InputFile(path, scratch, lambda count: None)
        try:
            if not (os.access(path, os.R_OK) and is_archive(file, path not in listed.named)):
                result.files[path] = path
                continue
            progress(f"unpacking {path.name}", 0)
            if not (unpacked := unpack(file)).files:
                raise file.error("is an empty archive", "Pack the traces again.")
            result.files |= unpacked.files
            result.warnings += unpacked.warnings
        except AcoError as error:
            errors.append(error)
    if not result.files:
        raise errors[0]
    result.warnings += [f"left out: {error}" for error in errors]
    return result


def split_off_models(listed: Listed) -> tuple[dict[Path, Path], list[Path]]:
    """Separates the traces from the ONNX models, which only describe a profile's nodes."""
    files = listed.files
    traces = {file: files[file] for file in files if not file.name.lower().endswith(_MODEL_ENDINGS)}
    models = [file for file in files if file.suffix.lower() == ".onnx"]
    if not traces:
        raise AcoError(
            f"{next(iter(files.values()))} is a model, not a trace",
            "Give ONNX Runtime's or trtexec's profile with it, or measure it with `aco run`.",
        )
    return traces, models


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise AcoError(f"cannot read {error.filename}: {error.strerror}", "Check its permissions.")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".") and not os.path.exists(Path(parent, name, METADATA_FILE))
        )
        for name in sorted(names):
            if not name.startswith(".") and (path := Path(parent, name)).is_file():
                yield path


def read_files(paths: Mapping[Path, Path], scratch: Path, progress: Progress) -> ReadFiles:
    """Reads each file in its own format. Raises AcoError if none can be read."""
    inputs = ReadFiles()
    total_bytes = sum(path.stat().st_size for path in paths) or 1
    done_bytes = 0

    def advance(count: int) -> None:
        nonlocal done_bytes
        done_bytes += count
        progress(f"reading {file.path.name}", done_bytes / total_bytes)

    for path, shown in paths.items():
        file = InputFile(path, scratch, advance, shown)
        try:
            if reading := _read(file, scratch):
                inputs.readings.append(reading)
            else:
                inputs.unknown.append(path)
        except AcoError as error:
            inputs.broken.append(error)
        file.report_position(file.size_bytes)
    if inputs.readings:
        return inputs
    if inputs.broken:
        raise inputs.broken[0]
    if len(paths) == 1:
        raise AcoError(f"{file.shown} is not a trace or log that aco knows", _WHAT_IS_READ)
    raise AcoError(
        f"none of the {len(paths)} files is a trace or log that aco knows", _WHAT_IS_READ
    )


def _read(file: InputFile, scratch: Path) -> Reading | None:
    try:
        head = file.head
    except OSError as error:
        raise file.error(f"cannot be read: {error.strerror}", "Check its permissions.") from None
    if (format := format_of(file)) is None:
        _explain_unknown(file, head)
        return None
    reading = Reading(file, format, scratch)
    try:
        format.read(file, reading)
    except pa.ArrowInvalid as error:
        problem = f"is not sound {format.name} ({str(error).splitlines()[0][:200]})"
        raise file.error(problem, "Export it again.") from None
    if file.damage:
        reading.warn(f"is incomplete: {file.damage}; what came before is kept")
    return reading


def _explain_unknown(file: InputFile, head: bytes) -> None:
    """Raises AcoError with advice if the file is empty, damaged, or needs converting first."""
    for sign, (problem, fix) in _NEEDS_CONVERTING.items():
        by_name = isinstance(sign, str) and file.name.lower().endswith(sign)
        if by_name or (isinstance(sign, bytes) and file.binary_head.startswith(sign)):
            raise file.error(problem, fix.format(shlex.quote(str(file.shown))))
    if b"==PROF==" in head or b"==ERROR== ERR_NVGPU" in head:
        said = re.findall(rb"==(?:ERROR|WARNING)== *([ -~]{1,200})", head)
        quoted = f" ({said[0].decode()})" if said else ""
        raise file.error(
            f"is Nsight Compute's log, without a table of metrics in CSV{quoted}",
            "Run `ncu --csv`, or convert a report with `ncu --csv --import REPORT.ncu-rep`.",
        )
    if file.damage:
        raise file.error(f"gives nothing: {file.damage}", "Copy or record it again.")
    if _NOTHING.fullmatch(head):
        raise file.error(
            "is empty: it holds no events", "Record it again, and let the profiler finish writing."
        )
