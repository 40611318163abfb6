"""Unpacking zip and tar archives into the scratch folder, within the limits on input."""

import io
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

from aco.errors import AcoError
from aco.ingest import limits
from aco.ingest.input_file import InputFile

_ENDINGS = (".zip", ".tar", ".tgz", ".tzst", ".txz", ".tbz2")
# Spreadsheets, arrays and checkpoints are zip files too.
_OTHER_ZIPS = (".xlsx", ".ods", ".docx", ".npz", ".pt", ".pth", ".keras", ".whl")
# A member that is cut off loses the piece that was being read.
_PIECE_BYTES = 1 << 16
# RuntimeError is for a feature that zipfile lacks.
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, RuntimeError, ValueError),
)
_UNPACK_IT = "Unpack it yourself, and import the folder."


class _PastLimitError(AcoError):
    """The whole archive is refused, and not only the member that was being unpacked."""


@dataclass
class Unpacked:
    """The files of one archive."""

    # For each file in the scratch folder, its name for messages: the archive's path and its own.
    files: dict[Path, Path] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def is_archive(file: InputFile, is_in_folder: bool) -> bool:
    """Check for zip or tar. Inside a folder only a file that is named like one is opened."""
    name = file.name.lower()
    if name.endswith(_OTHER_ZIPS) or (is_in_folder and not name.endswith(_ENDINGS)):
        return False
    return _is_zip(file) or file.binary_head[257:262] == b"ustar"


def unpack(archive: InputFile) -> Unpacked:
    """Unpack the regular files of an archive, and of the archives in it."""
    unpacker = _Unpacker(archive)
    unpacker.add(archive, depth=1)
    return unpacker.result


def _is_zip(file: InputFile) -> bool:
    return file.binary_head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


class _Unpacker:
    """Writes members under names of its own making, and counts all of them against the limits."""

    def __init__(self, archive: InputFile) -> None:
        self.result = Unpacked()
        self._archive = archive
        self._room_bytes = int(limits.MAX_DISK_SHARE * shutil.disk_usage(archive.scratch).free)
        self._written_bytes = self._unpacked_bytes = self._members = 0

    def add(self, archive: InputFile, depth: int) -> None:
        if depth > limits.MAX_ARCHIVE_DEPTH:
            raise self._refusal(
                f"has archives inside archives, past the limit of {limits.MAX_ARCHIVE_DEPTH} levels"
            )
        root = archive.scratch / f"archive-{os.urandom(4).hex()}" / archive.path.name
        before = len(self.result.files)
        members = self._zipped(archive) if _is_zip(archive) else self._tarred(archive)
        problem = None
        try:
            for name, content in members:
                self._add_member(archive, root, name, content, depth)
        except _DAMAGE as error:
            problem = f"is cut off or damaged ({archive.damage or error})"
        if archive.compression:
            archive.plain_path.unlink()
        if problem and len(self.result.files) == before:
            raise archive.error(f"is an archive that {problem}", "Copy or pack it again.")
        if problem:
            self.result.warnings.append(f"{archive.path.name} {problem}; what came before is kept")

    def _zipped(self, archive: InputFile) -> Iterator[tuple[str, IO[bytes]]]:
        with zipfile.ZipFile(archive.plain_path) as opened:
            members = opened.infolist()
            self._count(len(members), sum(member.file_size for member in members))
            for member in members:
                if member.flag_bits & 1:
                    raise archive.error("is protected by a password", _UNPACK_IT)
                # zipfile unpacks the other methods without a bound on memory.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise archive.error("is packed with another method than deflate", _UNPACK_IT)
                if stat.S_ISLNK(member.external_attr >> 16):
                    self._leave_out(archive, member.filename, "a link")
                elif not member.is_dir():
                    with opened.open(member) as content:
                        yield member.filename, content

    def _tarred(self, archive: InputFile) -> Iterator[tuple[str, IO[bytes]]]:
        with tarfile.open(archive.plain_path, "r:") as opened:
            for member in opened:
                self._count(1, max(member.size, 0))
                if member.isfile() and (content := opened.extractfile(member)):
                    yield member.name, content
                elif not member.isdir():
                    self._leave_out(archive, member.name, "a link or a device")
        if archive.damage:
            raise EOFError

    def _add_member(
        self, archive: InputFile, root: Path, name: str, content: IO[bytes], depth: int
    ) -> None:
        # No part of the name can lead out of the folder.
        parts = [part for part in PurePosixPath(name.replace("\\", "/")).parts if part.strip("./")]
        if not parts or any(part.startswith(".") or part == "__MACOSX" for part in parts):
            return
        if len(parts) > limits.MAX_FOLDER_DEPTH:
            self._leave_out(archive, name[:80], f"over {limits.MAX_FOLDER_DEPTH} folders deep")
            return
        path, shown = root.joinpath(*parts), archive.shown.joinpath(*parts)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            copy = path.open("xb")
        except (OSError, ValueError):
            self._leave_out(archive, name, "a name that is repeated or cannot be used")
            return
        # Listed first, so that a member that is cut off gives what it can.
        self.result.files[path] = shown
        with copy:
            self._write(content, copy)
        member = InputFile(path, archive.scratch, lambda count: None, shown)
        before_bytes = self._unpacked_bytes
        # Otherwise each level of packing would multiply the limit.
        for chunk in member.binary_chunks() if member.compression else ():
            self._count(0, len(chunk))
        if is_archive(member, is_in_folder=True):
            del self.result.files[path]
            # Its members are the same bytes again, so the larger of the two counts is kept.
            whole_bytes, self._unpacked_bytes = self._unpacked_bytes, before_bytes
            self._add_inner(member, depth + 1)
            self._unpacked_bytes = max(self._unpacked_bytes, whole_bytes)

    def _add_inner(self, archive: InputFile, depth: int) -> None:
        try:
            self.add(archive, depth)
        except _PastLimitError:
            raise
        except AcoError as error:
            self.result.warnings.append(f"left out: {error}")

    def _write(self, content: IO[bytes], copy: io.BufferedWriter) -> None:
        while piece := content.read(_PIECE_BYTES):
            self._written_bytes += len(piece)
            if self._written_bytes > self._room_bytes:
                raise self._refusal(limits.fills_the_disk(self._room_bytes))
            copy.write(piece)

    def _count(self, members: int, size_bytes: int) -> None:
        self._members += members
        self._unpacked_bytes += size_bytes
        if self._members > limits.MAX_MEMBERS:
            raise self._refusal(f"has more than the limit of {limits.MAX_MEMBERS:,} members")
        if limits.expands_too_far(self._unpacked_bytes, self._archive.size_bytes):
            raise self._refusal(limits.EXPANDS_TOO_FAR)

    def _leave_out(self, archive: InputFile, name: str, what: str) -> None:
        if len(self.result.warnings) < limits.MAX_LISTED_MEMBERS:
            self.result.warnings.append(f"left out, as {what}: {name!r} in {archive.path.name}")

    def _refusal(self, problem: str) -> AcoError:
        return _PastLimitError(f"{self._archive.shown} {problem}", _UNPACK_IT)
