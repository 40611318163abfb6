"""Decides which session this process records into, and starts and stops its recorders.

A process has its own recorder, and a recording (aco.record) may take over from it for a while.
A program's first step runs this code on the program's thread. So it imports only modules that load
quickly, and leaves slow work to other threads.
"""

from __future__ import annotations

import errno
import os
import sys
from _thread import RLock

from aco._native import (
    disabled,
    missed_steps,
    offer_broker,
    socket_paths,
    stop_all,
    stop_background,
    stop_recorder,
    warn_of_failed_start,
)
from aco.collect import attach, late_workers, lineage, session_files
from aco.collect.attach import is_disk_full, is_resource_limit, start_error
from aco.collect.attachment import Attachment as Attachment
from aco.collect.registry import COLLECTORS
from aco.collect.session_files import accepts_recorders
from aco.config.setting_values import resolve_values, values_or_defaults
from aco.errors import AcoError, AlreadyRecordingError, SettingError
from aco.store.kinds import policy_of
from aco.store.session_layout import now_ns, session_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path
    from typing import Any

    from aco.collect.attachment import Document, Placement
    from aco.config.settings import Settings
    from aco.store.metadata import Kind

_FLUSH_TIMEOUT_NS = 10 * 10**9
# How long the end of a recording waits for its last write, which is enough for a healthy disk.
# After that the drain finishes in the background.
_STOP_TIMEOUT_NS = 5 * 10**6
_SPARE_SESSION_BYTES = 8 << 20
# If a session is this old and has no env.json, one process in this many writes it before going on.
_ENVIRONMENT_OVERDUE_NS = 10**9
_ENVIRONMENT_TURN = 32


class _State:
    """This process's recorders. A forked child starts with a fresh one."""

    def __init__(self) -> None:
        self.lock = RLock()
        self.starting = False
        # The recorder that lasts as long as the process.
        self.own: Attachment | None = None
        # True once `own` is final. It may be None for good, if the parent's session has ended.
        self.own_settled = False
        # The settings of an aco.start() that failed, kept for the next try.
        self.chosen_settings: dict[str, Any] | None = None
        # A parent's aco.record(), which lasts only until the parent leaves its block.
        self.joined: Attachment | None = None
        # The recording that this process owns, and the session that it offered before that.
        self.recording: Attachment | None = None
        self.offer_before_recording: str | None = None
        # Recordings that have ended but whose last records may still be on their way.
        self.ending: list[Attachment] = []


_state = _State()


def _forget_parent() -> None:
    global _state
    _state = _State()


def _prepare_for_workers() -> None:
    own = _state.own
    if own and own.policy.always_on and os.geteuid() == 0 and not _daemon_listens(own.settings):
        late_workers.prepare(own)


os.register_at_fork(before=_prepare_for_workers, after_in_child=_forget_parent)


def start_for_event(is_step: bool) -> bool:
    """Start a recorder if this event needs one. Returns True once that is settled.

    If it raises, the caller says why, and calls again for a later event.
    """
    with _state.lock:
        # A finalizer or signal handler can open a step while the recorder is being started.
        if _state.starting:
            return False
        _state.starting = True
        try:
            if _state.own_settled:
                return True
            if _state.recording or _joined_recording_is_open() or _join_parent(for_event=True):
                return _state.own_settled
            if is_step:
                _start_own(_state.chosen_settings or values_or_defaults(), for_event=True)
            return True
        finally:
            _state.starting = False


def start(arguments: Mapping[str, object]) -> None:
    """aco.start(): start the process's own recorder now, or join the parent's session.

    A failure is a warning, and is retried later, unless the caller named an unusable folder.
    """
    settings = resolve_values(arguments)
    if disabled():
        return None
    chosen_folder = arguments.get("out") is not None
    with _state.lock:
        if _state.own_settled:
            return _refuse_changes(arguments, settings)
        try:
            if _state.recording or not (_joined_recording_is_open() or _join_parent()):
                _start_own(settings, chosen_folder=chosen_folder)
        except AcoError as error:
            if chosen_folder and not is_disk_full(error.__context__):
                raise
            _state.chosen_settings = settings
            _warn_of(error)


def _warn_of(error: AcoError) -> None:
    warn_of_failed_start(str(error).encode(errors="backslashreplace"))


def finish() -> None:
    """At exit, do what was put off: count steps that had no recorder, and write env.json."""
    stop_background()
    late_workers.remove_if_unneeded()
    if missed_steps() and not current() and not disabled():
        try:
            start_for_event(True)
        except (AcoError, OSError, ImportError, MemoryError):
            return  # The first failure has been reported.
    if _state.own:
        session_files.try_to_write_environment(_state.own.path)


def _refuse_changes(arguments: Mapping[str, object], settings: dict[str, Any]) -> None:
    """Raise if aco.start() asks for settings that differ from the running recorder's."""
    # Under `aco record`, and in a worker, the session's settings are not this process's to choose.
    if not _state.own or not _state.own.policy.always_on or lineage.is_worker():
        return
    for name in arguments:
        if settings[name] != _state.own.settings[name]:
            raise SettingError(
                f"the recorder is already running, so {name} cannot change",
                "Call aco.start() before the first aco.trace(), or use aco.record().",
            )


def _joined_recording_is_open() -> bool:
    return _state.joined is not None and accepts_recorders(_state.joined.path)


def _join_parent(for_event: bool = False) -> bool:
    """Join the session that a parent process offers, if this process belongs in it.

    Returns True if that session decides what this process records, even if that is nothing.
    """
    folder = lineage.inherited_session()
    if folder is None:
        return False
    try:
        return _join(folder, session_files.read_document(folder), for_event)
    except (FileNotFoundError, NotADirectoryError):
        # A command's session loses its spool when it is first read. Its program may still be
        # running, and then records nothing more.
        _state.own_settled = session_files.is_finished_command(folder)
        return _state.own_settled
    except PermissionError as error:
        # aco-collect takes the records of a worker that has nowhere to write. An orphan has no
        # parent left to open files for it, and must find another place too.
        if _daemon_listens(values_or_defaults()) or lineage.is_orphan():
            return False
        raise start_error(error, folder) from None
    except OSError as error:
        raise start_error(error, folder) from None


def _join(folder: str, document: Document, for_event: bool) -> bool:
    policy, is_open = policy_of(document["kind"]), accepts_recorders(folder)
    # An always-on session takes only its program's workers. Its spool may also be gone: if
    # aco-collect took all its records, the last process to end removes it.
    if policy.always_on and not (lineage.is_worker() and is_open):
        return False
    attachment = _attach(folder, document, for_event=for_event) if is_open else None
    if policy.lasts_for_block:
        _state.joined = attachment
        return is_open
    _state.own, _state.own_settled = attachment, True
    return True


def _daemon_listens(settings: dict[str, Any]) -> bool:
    return any(map(os.path.exists, socket_paths(os.fsencode(settings["socket"]))))


def _attach_own(settings: dict[str, Any], chosen_folder: bool, for_event: bool) -> Attachment:
    """Create or join the always-on session of this process and its forks."""

    def attach_under(root: str, tries_left: int = 2) -> Attachment:
        folder = session_path(root, lineage.FAMILY_START_NS, lineage.FAMILY_TOKEN)
        try:
            document = session_files.create_files(folder, "process", settings)
            return _attach(folder, document, for_event=for_event)
        except FileNotFoundError:
            # Another process has just removed its empty session, or the folder of that date.
            if not tries_left:
                raise
            return attach_under(root, tries_left - 1)

    try:
        return attach_under(settings["out"])
    except OSError as error:
        if chosen_folder or is_resource_limit(error):
            raise
        if isinstance(error, PermissionError) and (place := late_workers.inherited_place()):
            return _attach(*place, for_event=for_event)
        if not _daemon_listens(settings):
            raise
    # As in a read-only container. This session is used only while the daemon is away.
    root = os.path.join(settings["ring_dir"], f"aco-{os.geteuid()}-sessions")
    os.makedirs(root, 0o700, exist_ok=True)
    if os.lstat(root).st_uid != os.geteuid():
        raise PermissionError(errno.EACCES, root)
    settings = settings | {"max_size": min(settings["max_size"], _SPARE_SESSION_BYTES)}
    return attach_under(root)


def _start_own(
    settings: dict[str, Any], *, chosen_folder: bool = False, for_event: bool = False
) -> None:
    try:
        _state.own = _attach_own(settings, chosen_folder, for_event)
    except OSError as error:
        raise start_error(error, settings["out"]) from None
    _state.own_settled = True
    if _state.recording:
        _state.offer_before_recording = _state.own.path
    else:
        lineage.offer(_state.own.path)
    attach.warn_if_no_gpu(settings)


def _attach(
    folder: str, document: Document, *, owner: bool = False, for_event: bool = False
) -> Attachment:
    """Start a recorder in that session. `for_event` means that a request is waiting for it."""
    in_background = for_event and policy_of(document["kind"]).always_on
    attachment = Attachment(folder, document, owner=owner, in_background=in_background)
    attach.attach_recorder(attachment)
    # Short-lived processes exit before their background thread has written env.json.
    is_overdue = (
        attachment.recorder.ordinal() % _ENVIRONMENT_TURN == _ENVIRONMENT_TURN - 1
        and now_ns() - document["start_ns"] > _ENVIRONMENT_OVERDUE_NS
    )
    if not in_background or is_overdue or not session_files.write_environment_later(folder):
        session_files.try_to_write_environment(folder)
    # multiprocessing ends a forked worker with os._exit, which skips the atexit handlers.
    if lineage.is_worker() and (util := sys.modules.get("multiprocessing.util")):
        util.Finalize(None, _finish_worker, exitpriority=-sys.maxsize)
    return attachment


def _finish_worker() -> None:
    finish()
    for collector in COLLECTORS:
        if collector.finish:
            collector.finish()
    stop_all()


def begin_recording(
    settings: Settings,
    kind: Kind,
    title: str | None = None,
    delay_ns: int = 0,
    duration_ns: int | None = None,
) -> Attachment | None:
    """Create a session that this process owns, and offer it to the children that it starts.

    Returns None for an aco.record() block if the disk is full, so that the program goes on.
    """
    from pathlib import Path

    with _state.lock:
        if _state.recording:
            raise AlreadyRecordingError(
                f"this process is already recording into {_state.recording.path}",
                "End that aco.record() block before starting another.",
            )
        folder = session_path(settings.out)
        try:
            attach.create_session(folder, kind, settings, title, delay_ns, duration_ns)
            _state.recording = _attach(folder, session_files.read_document(folder), owner=True)
        except OSError as error:
            attach.discard_session(Path(folder))
            if not policy_of(kind).lasts_for_block or not is_disk_full(error):
                raise start_error(error, settings.out) from None
            _warn_of(start_error(error, settings.out))
            return None
        _state.joined = None
        _state.offer_before_recording = lineage.inherited_session()
        lineage.offer(folder)
        if _state.recording.policy.wraps_program and (broker := offer_broker()):
            os.environ[lineage.BROKER_VARIABLE] = broker
        return _state.recording


def end_recording(recording: Attachment) -> None:
    """Stop the recording, and go back to the process's own recorder if it has one."""
    with _state.lock:
        # A forked child leaves the same `with` block, but the recording is its parent's.
        if _state.recording is not recording:
            return
        stop_recorder(recording=True)
        for collector in COLLECTORS:
            if collector.stop:
                collector.stop(recording, _state.own is None)
        lineage.offer(_state.offer_before_recording)
        if recording.policy.wraps_program:
            os.environ.pop(lineage.BROKER_VARIABLE, None)
        _state.recording = None
        _state.ending = [
            earlier for earlier in _state.ending if not earlier.recorder.wait_until_finished(0)
        ] + [recording]
    recording.recorder.wait_until_finished(_STOP_TIMEOUT_NS)


def current() -> Attachment | None:
    """The attachment that takes this process's events now."""
    return _state.recording or (_state.joined if _joined_recording_is_open() else _state.own)


def trace_kernels() -> None:
    """Trace kernels into the current session. A process of `aco run` does so only when asked."""
    from aco.collect.gpu import hub

    if attachment := current():
        hub.trace_into(attachment)


def flush() -> Path | None:
    """aco.flush(): write out the current recorder. Returns the session that has its records."""
    attachment = current()
    if attachment is None:
        return None
    _flush(attachment)
    placement = attachment.placement()
    return placement.session if placement else attachment.folder


def _flush(attachment: Attachment) -> None:
    for collector in COLLECTORS:
        if collector.flush:
            collector.flush(attachment)
    attachment.recorder.flush(_FLUSH_TIMEOUT_NS)
    session_files.try_to_write_environment(attachment.path)


def flush_into(folder: Path) -> None:
    """Write out whatever this process has recorded into that session, so that it can be read."""
    for attachment in (_state.own, _state.joined, _state.recording, *_state.ending):
        placement = attachment.placement() if attachment else None
        is_placed_there = placement is not None and placement.session.name == folder.name
        if attachment and (attachment.document["id"] == folder.name or is_placed_there):
            _flush(attachment)


def placement_of(folder: Path) -> Placement | None:
    """Where aco-collect keeps the records that were meant for that session, if it takes them."""
    own = _state.own
    return own.placement() if own and own.folder == folder else None
