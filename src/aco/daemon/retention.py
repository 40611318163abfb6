"""Keeps the lake under its size and age limits. Only sessions that the daemon wrote count."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from aco.daemon import folders
from aco.daemon.config import Config
from aco.store.kinds import policy_of
from aco.store.metadata import now_ns

# The share of max_size that a sweep leaves filled. The rest is room until the next sweep.
_FILLED_SHARE = 0.8
_MOST_RESERVE_BYTES = 256 << 20
# How often to look for sessions that users deleted or kept. A full lake has thousands to check.
_RECOUNT_NS = 60 * 10**9


@dataclass
class _Tracked:
    is_incident: bool
    uid: int
    # On the boot clock, so that a jump of the wall clock ages nothing.
    made_ns: int
    is_marked: bool = False
    size_bytes: int = 0


class Retention:
    """Tracks the size and age of the daemon's sessions, and deletes the oldest."""

    def __init__(self) -> None:
        self._kept: dict[Path, _Tracked] = {}
        self.size_bytes = 0
        self.removed = 0
        self._recount_ns = 0

    def __contains__(self, folder: Path) -> bool:
        return folder in self._kept

    def is_marked(self, folder: Path) -> bool:
        """Whether the daemon has written the session's marker, even if a user has deleted it."""
        return folder in self._kept and self._kept[folder].is_marked

    def add(self, folder: Path, marker: folders.Marker) -> None:
        kept = _Tracked(policy_of(marker.kind).excerpt, marker.uid, now_ns() - marker.age_ns())
        self._kept.setdefault(folder, kept).is_marked |= bool(folders.read_marker(folder))
        self.measure(folder)

    def measure(self, folder: Path) -> int:
        """Update and return the session's size. Call this whenever it may have grown."""
        if (kept := self._kept.get(folder)) is None:
            return 0
        self.size_bytes -= kept.size_bytes
        kept.size_bytes = folders.size_bytes(folder)
        self.size_bytes += kept.size_bytes
        return kept.size_bytes

    def sweep(self, config: Config, in_use: Collection[Path]) -> None:
        """Delete the sessions that are too old, then the oldest until the lake fits.

        Routine sessions go before any incident. A full disk removes only routine sessions.
        """
        oldest_ns = [now_ns() - config.max_age, now_ns() - config.incident_max_age]
        expired = [
            folder
            for folder, kept in self._kept.items()
            if kept.made_ns < oldest_ns[kept.is_incident] and folder not in in_use
        ]
        for folder in expired:
            self._remove(folder)
        most_bytes = int(_FILLED_SHARE * config.max_size)
        if self.size_bytes > most_bytes and now_ns() >= self._recount_ns:
            self._forget_unmarked(in_use)
        self._shrink(min(most_bytes, self.size_bytes + _spare_bytes(config)), False, in_use)
        self._shrink(most_bytes, True, in_use)

    def _forget_unmarked(self, in_use: Collection[Path]) -> None:
        """Stop counting sessions that a user has deleted, or kept by deleting the marker."""
        self._recount_ns = now_ns() + _RECOUNT_NS
        for folder, kept in list(self._kept.items()):
            lost_marker = kept.is_marked and not os.path.exists(f"{folder}/{folders.MARKER}")
            if lost_marker and folder not in in_use:
                self.size_bytes -= self._kept.pop(folder).size_bytes

    def _shrink(self, most_bytes: int, incidents: bool, in_use: Collection[Path]) -> None:
        """Delete incidents, or else routine sessions, until the lake has at most `most_bytes`.

        The user who holds the most loses one first, so nobody can push out another's history.
        """
        if self.size_bytes <= most_bytes:
            return
        queues: defaultdict[int, deque[Path]] = defaultdict(deque)
        held: Counter[int] = Counter()
        for folder, kept in sorted(self._kept.items(), key=lambda item: item[1].made_ns):
            if kept.is_incident == incidents and folder not in in_use:
                queues[kept.uid].append(folder)
                held[kept.uid] += kept.size_bytes
        while self.size_bytes > most_bytes and any(queues.values()):
            uid = max((uid for uid in queues if queues[uid]), key=held.__getitem__)
            held[uid] -= self._remove(queues[uid].popleft())

    def _remove(self, folder: Path) -> int:
        kept = self._kept.pop(folder)
        self.size_bytes -= kept.size_bytes
        # Whoever deletes the marker keeps the session. A full disk may have had no room for one.
        if folders.read_marker(folder) or not kept.is_marked:
            folders.remove_folder(folder)
            self.removed += 1
        return kept.size_bytes


def _spare_bytes(config: Config) -> int:
    """Free space beyond the room that is kept for an incident. Negative on a full disk."""
    disk = os.statvfs(".")
    total_bytes = disk.f_blocks * disk.f_frsize
    reserve_bytes = min(_MOST_RESERVE_BYTES, total_bytes // 10, config.max_size // 10)
    return disk.f_bavail * disk.f_frsize - reserve_bytes
