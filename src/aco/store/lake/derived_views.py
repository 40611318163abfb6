"""SQL that some tables need beyond the removal of repeated rows."""

import pyarrow as pa
import pyarrow.compute as pc

from aco.store.kinds import POLICIES
from aco.store.lake.index import Lake
from aco.store.lake.views import LABELS

_ROLLING_KINDS = [kind for kind, policy in POLICIES.items() if policy.rolling]


def rolling_starts(lake: Lake) -> pa.Table:
    """When each rolling session began, on its own clock and on the wall clock."""
    entries = lake.table.filter(pc.is_in(lake.table["kind"], pa.array(_ROLLING_KINDS)))
    return pa.table(
        {
            "session_id": entries["id"],
            "began_ns": pc.struct_field(entries["recorded"], "start_ns"),
            "began_wall_ns": entries["start_wall_ns"],
        }
    )


def uncarried_attributes(attributes: str) -> str:
    """A query for those attributes, less the ones that a later rolling session has too.

    The daemon repeats an open step's attributes in each new session. They count in the last one,
    where the step ends.
    """
    keys = ("pid", "step_id", "start_ns", '"key"')
    return f"""SELECT a.* FROM {attributes} a ANTI JOIN (
            SELECT {", ".join(keys)}, max_by(t.session_id, began_ns) AS home
            FROM {attributes} t JOIN aco_rolling_starts s ON t.session_id = s.session_id
            WHERE start_ns < began_ns AND span_id IS NULL GROUP BY {", ".join(keys)}) c
        ON {" AND ".join(f"a.{key} = c.{key}" for key in keys)} AND a.session_id <> c.home"""


def span_histograms(buckets: str) -> str:
    """A query for the buckets of `span_rollups`, one in a row.

    `buckets` is the engine's way to select `bucket` and `count` from the lists.
    """
    columns = ", ".join(f'r."{name}"' for name in ("name", "pid", "start_ns", "end_ns", *LABELS))
    # As middle_ns in arrays/histogram.py.
    shift = "greatest(floor(bucket / 64) - 1, 0)"
    middle = f"floor((bucket - 64 * {shift} + 0.5) * power(2, {shift}) - 0.5)"
    return f"""SELECT {columns}, r.end_ns - s.began_ns + s.began_wall_ns AS end_wall_ns,
            r.bucket, r."count", CAST({middle} AS BIGINT) AS duration_ns
        FROM (SELECT {columns}, {buckets} FROM span_rollups r) r
        LEFT JOIN aco_rolling_starts s ON r.session_id = s.session_id"""
