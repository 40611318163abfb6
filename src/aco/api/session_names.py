"""Finds the folder of the session that a user named. This needs no pyarrow."""

import os
from pathlib import Path

from aco.errors import AcoError
from aco.store.lake.folders import bucket_address, resolve
from aco.store.metadata import METADATA_FILE


def folder_of(path: str | os.PathLike[str], to_judge: bool = False) -> Path:
    """The folder of a session, given its path, id or bucket address.

    `to_judge` is for comparisons and checks: `latest` then skips incidents.
    """
    if not isinstance(path, str | os.PathLike):
        raise AcoError(f"a session cannot be opened from {path!r}", "Give its folder's path.")
    if address := bucket_address(path):
        from aco.api.shared_lake import local_copy

        path = local_copy(address, to_judge)
    return _find_session(resolve(path, to_judge))


def _find_session(path: Path) -> Path:
    """The session's folder, given that folder, its session.json, or a root with just one."""
    if path.name == METADATA_FILE:
        return path.parent
    if os.path.exists(path / METADATA_FILE):
        return path
    if not os.path.isdir(path):
        problem = "is not a folder" if os.path.exists(path) else "does not exist"
        raise AcoError(
            f"{path} {problem}", "Give a session's folder, `latest`, or an id from `aco ls`."
        )
    found = sorted([*path.glob(f"*/{METADATA_FILE}"), *path.glob(f"*/*/{METADATA_FILE}")])
    if len(found) > 1:
        newest = max(found, key=lambda file: file.parent.name).parent
        raise AcoError(f"{path} holds {len(found)} sessions", f"Give one; the newest is {newest}.")
    return found[0].parent if found else path
