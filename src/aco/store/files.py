"""Writing files so that a reader never sees half of one, and reading them within limits."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from aco.errors import AcoError
from aco.store.documents import indented

MAX_JSON_BYTES = 64 << 20
# A parsed value takes up to a hundred bytes of memory, however short it is in the file.
MAX_JSON_VALUES = 5_000_000
_CHUNK_BYTES = 1 << 20
CHECK_THE_FILE = "Check that it is the file that you meant."


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, document: object) -> None:
    write_text(path, indented(document) + "\n")


def read_limited(path: Path, most_bytes: int) -> bytes:
    """Reads a whole file, or raises AcoError past `most_bytes`, even for an endless pipe."""
    chunks, size_bytes = [], 0
    with path.open("rb") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            if (size_bytes := size_bytes + len(chunk)) > most_bytes:
                problem = f"{path} is larger than the limit of {most_bytes >> 20} MiB"
                raise AcoError(problem, CHECK_THE_FILE)
            chunks.append(chunk)
    return b"".join(chunks)


def read_json_text(path: Path) -> bytes:
    """The text of a JSON file, if it is small enough to parse."""
    content = read_limited(path, MAX_JSON_BYTES)
    if sum(map(content.count, b",[{")) > MAX_JSON_VALUES:
        problem = f"{path} has more than the limit of {MAX_JSON_VALUES:,} values"
        raise AcoError(problem, CHECK_THE_FILE)
    return content


def read_json(path: Path) -> Any:
    """Parses a JSON file, or returns None if there is no such file."""
    try:
        return json.loads(read_json_text(path))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise AcoError(f"cannot read {path}: {error.strerror}", "Check its permissions.") from None
    except RecursionError:
        raise damaged(path, "it nests deeper than Python's limit on recursion") from None
    except ValueError as error:
        raise damaged(path, error) from None


def damaged(path: Path, cause: object) -> AcoError:
    return AcoError(f"{path} is damaged ({cause})", "Restore it from a copy, or record again.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps others from changing the folder meanwhile, where the file system has locks."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        # Closing alone would leave the lock with a child that was forked meanwhile.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
