"""Rows that are both in a process's own session and in the daemon's lake.

If the daemon and its client are both killed, the client's rings can still hold a batch that the
daemon has written. They are recovered into the client's own session, which leaves those rows out.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from aco.arrays.integers import integers
from aco.errors import AcoError
from aco.spool.ledger import Ledger
from aco.store.bundle import Bundle
from aco.store.kinds import policy_of
from aco.store.metadata import read_metadata
from aco.store.schema import SPOOLED, TABLES

Tables = Iterable[tuple[str, pa.Table]]
Select = Callable[[Path, Callable[[str, pa.Table], pa.Table]], Bundle]
# A row is offered to the daemon within this long of its end.
_NEAR_NS = 60 * 10**9
# Only the first batch after the last that the daemon confirmed can be a repeat. It is far smaller.
_MOST_ROWS = 1 << 18


def without_repeats(read: Callable[[], Tables], ledger: Ledger, select: Select) -> Tables:
    """The tables that `read` gives, less the rows that the lake has too.

    If the lake cannot be read, every row stays. `select` reads some of the rows of a session in it.
    """
    if ledger.state != "recovered" or not ledger.daemon_session:
        yield from read()
        return
    since_ns = ledger.served_until_ns - _NEAR_NS
    ends_ns: defaultdict[str, set[int]] = defaultdict(set)
    for name, rows in read():
        if name in SPOOLED and TABLES[name].is_timed:
            own = integers(rows, "end_ns")
            ends_ns[name].update(own[own >= since_ns][: _MOST_ROWS - len(ends_ns[name])].tolist())
    stored = _stored_in(Path(ledger.daemon_session).parent.parent, since_ns, ends_ns, select)
    for name, rows in read():
        if stored[name]:
            rows = rows.filter(np.array([own not in stored[name] for own in _times(rows)], bool))
        yield name, rows


def _times(rows: pa.Table) -> Iterator[tuple[int, int]]:
    """Each row's start and end. In nanoseconds, they identify a row of a table on one host."""
    return zip(integers(rows, "start_ns").tolist(), integers(rows, "end_ns").tolist(), strict=True)


def _stored_in(
    lake: Path, since_ns: int, ends_ns: Mapping[str, set[int]], select: Select
) -> defaultdict[str, set[tuple[int, int]]]:
    """The times of the lake's rows that have one of those ends, by table."""

    def suspects(name: str, rows: pa.Table) -> pa.Table:
        if not ends_ns.get(name) or not rows.num_rows:
            return rows[:0]
        return rows.filter(np.isin(integers(rows, "end_ns"), list(ends_ns[name])))

    stored: defaultdict[str, set[tuple[int, int]]] = defaultdict(set)
    if not any(ends_ns.values()):
        return stored
    until_ns = max(max(own) for own in ends_ns.values() if own) + _NEAR_NS
    for path in lake.glob("*/*/session.json"):
        with suppress(AcoError, OSError):
            metadata = read_metadata(path.parent)
            start_ns, end_ns = metadata.start_ns or 0, metadata.end_ns or since_ns
            if policy_of(metadata.kind).rolling and start_ns <= until_ns and end_ns >= since_ns:
                bundle = select(path.parent, suspects)
                for name in ends_ns:
                    stored[name].update(_times(bundle.table(name)))
    return stored
