"""Keeps what was computed from a session, so that the next reader need not compute it again.

A saved file begins with a key, a hash of all that its contents were computed from, and is used only
by a reader who arrives at the same key. The key covers the inodes and change times of the session's
files, and a user reads only files of their own. So one that came with a session is never used.
docs/internals/saved-results.md has the rules. This module needs no pyarrow.
"""

import hashlib
import os
import stat
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from aco.store.files import atomic
from aco.store.session_layout import METADATA_FILE

# Their releases can change a result, or how it is printed.
_LIBRARIES = ("numpy", "pyarrow", "rich", "scipy")
_MOST_CACHED_FILES = 300
_LOADED_NS = time.time_ns()


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "aco")


def file_state(path: str | os.PathLike[str]) -> tuple[int, ...]:
    """Numbers that change when the file is written, replaced, removed or made unreadable."""
    try:
        found = os.stat(path)
    except OSError as error:
        return (error.errno or 0,)
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


@cache
def _code_state() -> str:
    """Identifies this installation of aco. Its version would miss a change between releases."""
    files = [spec.origin for spec in map(find_spec, _LIBRARIES) if spec and spec.origin]
    for folder, inner, names in os.walk(Path(__file__).parent.parent):
        inner[:] = [name for name in inner if name != "__pycache__"]
        files += [f"{folder}/{name}" for name in names]
    states = [file_state(file) for file in sorted(files)]
    # After an upgrade under a running process, the files are not the code that it runs.
    is_outdated = max(state[-1] for state in states) > _LOADED_NS
    return repr((states, is_outdated and _LOADED_NS))


@dataclass(frozen=True)
class Saved:
    """The saved results of a session in one state."""

    folder: Path
    # What the results were computed from, besides aco's own code. Its repr is hashed.
    state: object
    # Never write in the session's folder, only in the user's cache.
    read_only: bool = False

    def read(self, name: str, options: object = None) -> bytes | None:
        """What was written with this name, state and options, if it is still there and intact."""
        key = self._key(options)
        for path in self._places(name):
            with suppress(OSError), open(path, "rb", opener=_open_plainly) as file:
                found = os.fstat(file.fileno())
                is_own = stat.S_ISREG(found.st_mode) and found.st_uid == os.geteuid()
                if is_own and file.read(len(key)) == key:
                    checksum, contents = file.readline(16), file.read()
                    if checksum == _checksum(contents):
                        return contents
        return None

    def write(self, name: str, contents: bytes, options: object = None) -> None:
        """Saves the contents if it can. Without them, the next reader is only slower."""
        parts = self._key(options), _checksum(contents), contents
        beside, cached = self._places(name)
        with suppress(OSError):
            if not self.read_only and self.folder.stat().st_uid == os.geteuid():
                # Whoever may read the session can still copy all of its folder.
                return _write(beside, parts, (self.folder / METADATA_FILE).stat().st_mode & 0o644)
        with suppress(OSError):
            _write(cached, parts, 0o600)
            by_age = sorted(cached.parent.iterdir(), key=lambda path: -path.lstat().st_mtime_ns)
            for path in by_age[_MOST_CACHED_FILES:]:
                path.unlink()
        return None

    def forget(self, name: str) -> None:
        for path in self._places(name):
            with suppress(OSError):
                path.unlink()

    def _key(self, options: object) -> bytes:
        text = ascii((_code_state(), str(self.folder), self.state, options))
        return hashlib.sha256(text.encode()).hexdigest().encode()

    def _places(self, name: str) -> tuple[Path, Path]:
        session = hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:16]
        return self.folder / f".saved-{name}", cache_home() / "saved" / f"{session}-{name}"


def _open_plainly(path: str, flags: int) -> int:
    """Opens a file without following a link or waiting for a pipe."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _checksum(contents: bytes) -> bytes:
    return b" %08x\n" % zlib.crc32(contents)


def _write(path: Path, parts: tuple[bytes, ...], mode: int) -> None:
    with atomic(path) as scratch:
        descriptor = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with open(descriptor, "wb") as file:
            file.writelines(parts)
