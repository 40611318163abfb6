"""The job behind `aco import`.

What is needed only after the files have been read is imported then, so that reading starts sooner.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from aco.errors import AcoError
from aco.ingest.merge.inputs import (
    Listed,
    list_files,
    read_files,
    split_off_models,
    with_archives_unpacked,
)
from aco.store.metadata import Metadata, session_folder, write_metadata
from aco.store.progress import Progress
from aco.store.scratch import scratch_folder

if TYPE_CHECKING:
    from aco.api.session import Session

READING_THE_MODEL = "reading the model"


def import_files(paths: Sequence[Path], root: str, raw: bool, progress: Progress) -> Session:
    listed = list_files(paths)
    folder = session_folder(root)
    with ExitStack() as stack:
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            stack.callback(_remove_if_empty, folder.parent)
            # In the lake, since /tmp may be held in memory.
            scratch = stack.enter_context(scratch_folder(root))
        except OSError as error:
            raise AcoError(
                f"cannot make a session in {root}: {error.strerror}",
                "Give another folder with --out.",
            ) from None
        # The session is made out of sight, so that a kill leaves no half of one.
        draft = scratch / "draft" / folder.name
        draft.mkdir(parents=True)
        metadata = _fill(draft, listed, scratch, raw, progress)
        # Another import that failed may have removed it.
        folder.parent.mkdir(exist_ok=True)
        draft.rename(folder)

    from aco.api.session import Session, save_results
    from aco.store.bundle import Bundle

    session = Session(Bundle(folder, metadata))
    save_results(folder, session)
    return session


def _fill(folder: Path, listed: Listed, scratch: Path, raw: bool, progress: Progress) -> Metadata:
    listed = with_archives_unpacked(listed, scratch, progress)
    files, models = split_off_models(listed)
    inputs = read_files(files, scratch, progress)

    from aco.ingest.merge.alignment import align_run
    from aco.ingest.merge.process_files import group_by_process
    from aco.ingest.merge.provenance import describe_import, keep_raw
    from aco.ingest.merge.survey import Survey
    from aco.ingest.merge.tables import write_tables
    from aco.store.bundle import Bundle

    run = align_run(group_by_process([Survey(reading) for reading in inputs.readings]))
    write_tables(folder, run, progress)
    metadata = describe_import(folder, inputs, run, raw)
    metadata = replace(metadata, warnings=listed.warnings + metadata.warnings)
    if models:
        progress(READING_THE_MODEL, 1)
        # Its libraries would slow every other import.
        from aco.jobs.import_model import add_model

        said = add_model(folder, Bundle(folder, metadata), models, scratch)
        metadata = replace(metadata, warnings=metadata.warnings + said)
    if raw:
        keep_raw(folder, [reading.file for reading in inputs.readings])
    write_metadata(folder, metadata)
    return metadata


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
