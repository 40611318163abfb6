"""Everything that the fleet's analysis reads, in SQL that DuckDB and Spark both accept."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.pace import LONGER
from aco.store.lake.index import Lake
from aco.store.lake.views import SqlEngine

_MINUTE_NS = 60 * 10**9
_PERIOD_MINUTES = (1, 5, 15, 60, 180, 360, 1440, 2 * 1440, 7 * 1440, 28 * 1440, 364 * 1440)
_MOST_PERIODS = 24

# Incidents are left out: they repeat the worst of the steps that a rolling session holds.
_ROUTINE = "session_kind <> 'incident'"
# With no labels, only a program's name tells its steps from another's.
_SERVICE = "coalesce(s.service, CASE WHEN s.model IS NULL THEN s.title END)"
_STEPS = "session_steps t JOIN sessions s ON t.session_id = s.session_id"
_GROUP = f"s.model, {_SERVICE} AS service, s.hardware, s.version"
_OF_SESSION = "h JOIN sessions s ON h.session_id = s.session_id"
# ONNX Runtime waits for its GPU, so the host time of `aco run` is the whole time.
_MAY_RUN_AHEAD = "session_kind NOT IN ('incident', 'run')"
_ON_THE_HOST = f"s.{_ROUTINE} AND s.host IS NOT NULL AND t.median_ns > 0"
_ON_THE_GPU = f"""s.{_MAY_RUN_AHEAD} AND s.host IS NOT NULL AND t.device_median_ns > 0
    AND t.name IN (SELECT name FROM session_steps WHERE device_median_ns > {LONGER} * median_ns)"""
_READING = f"""{_SERVICE} AS service, s.model, t.name, s.hardware, s.gpu_count, s.host, s.version,
    s.software_id, CAST(floor((s.start_wall_ns - :origin) / :period) AS BIGINT) AS period"""

# No alias may be the name of a session's table, or the engine would list that table's files.
_QUERIES = {
    "hosts": """
        SELECT host, count(*) AS sessions, count(incident_trigger) AS incidents,
               count(CASE WHEN session_kind = 'rolling' THEN 1 END) AS rolling,
               max(CASE WHEN session_kind = 'rolling' THEN end_wall_ns END) AS last_rolled_wall_ns,
               min(start_wall_ns) AS first_wall_ns, max(end_wall_ns) AS last_wall_ns
        FROM sessions WHERE host IS NOT NULL GROUP BY host""",
    "latest": """
        SELECT host, hardware, gpu_count, driver, software_id FROM (
            SELECT *, row_number() OVER (
                PARTITION BY host
                ORDER BY session_kind = 'import', end_wall_ns DESC, session_id DESC) AS place
            FROM sessions WHERE host IS NOT NULL) ranked
        WHERE place = 1""",
    "models": """
        SELECT DISTINCT host, model FROM sessions WHERE host IS NOT NULL AND model IS NOT NULL""",
    "software": """
        SELECT s.software_id, w.name, w.release FROM session_software w
        JOIN (SELECT software_id, min(session_id) AS session_id FROM sessions GROUP BY 1) s
        ON w.session_id = s.session_id""",
    "totals": f"""
        SELECT {_GROUP}, t.name, count(DISTINCT s.host) AS hosts, count(*) AS sessions,
               CAST(sum(t.failed) AS BIGINT) AS failed, CAST(sum(t.items) AS BIGINT) AS items,
               CAST(sum(t.total_ns) AS BIGINT) AS total_ns, max(t.unknown_pace) AS unknown_pace,
               CAST(sum(s.end_wall_ns - s.start_wall_ns) AS BIGINT) AS window_ns
        FROM {_STEPS} WHERE s.{_ROUTINE} GROUP BY 1, 2, 3, 4, 5""",
    "buckets": f"""
        SELECT {_GROUP}, name, bucket, CAST(sum(count) AS BIGINT) AS amount
        FROM session_histograms {_OF_SESSION} WHERE s.{_ROUTINE} GROUP BY 1, 2, 3, 4, 5, 6""",
    "device_buckets": f"""
        SELECT {_GROUP}, name, bucket, CAST(sum(count) AS BIGINT) AS amount
        FROM session_device_histograms {_OF_SESSION} WHERE s.{_MAY_RUN_AHEAD}
        GROUP BY 1, 2, 3, 4, 5, 6""",
    "breaches": f"""
        SELECT {_GROUP}, count(*) AS incidents FROM sessions s
        WHERE incident_trigger = 'sla' GROUP BY 1, 2, 3, 4""",
    # The median of sessions' medians is used only to rank hosts, and is never shown as a
    # percentile. A name whose GPU sets the pace anywhere gets a second set of readings, of the
    # longer time.
    "readings": f"""
        SELECT {_READING}, 'host' AS source, median(t.median_ns) AS median_ns, count(*) AS sessions
        FROM {_STEPS} WHERE {_ON_THE_HOST} AND t.traffic IS NULL
        GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
        UNION ALL
        SELECT {_READING}, t.device_source AS source,
               median(greatest(t.median_ns, t.device_median_ns)) AS median_ns, count(*) AS sessions
        FROM {_STEPS} WHERE {_ON_THE_GPU} AND t.device_traffic IS NULL
        GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10""",
    # Sessions whose steps have phases or sizes become readings once their traffic is allowed for.
    "sized": f"""
        SELECT {_READING}, 'host' AS source, t.median_ns, t.traffic
        FROM {_STEPS} WHERE {_ON_THE_HOST} AND t.traffic IS NOT NULL
        UNION ALL
        SELECT {_READING}, t.device_source AS source,
               greatest(t.median_ns, t.device_median_ns) AS median_ns, t.device_traffic AS traffic
        FROM {_STEPS} WHERE {_ON_THE_GPU} AND t.device_traffic IS NOT NULL""",
    "gpus": f"""
        SELECT coalesce(name, hardware) AS name, model, host, gpu,
               median(busy_sclk_mhz) AS sclk_mhz, median(busy_temperature_c) AS temperature_c,
               median(throttle_ratio) AS throttle_ratio
        FROM session_gpus WHERE {_ROUTINE} AND host IS NOT NULL GROUP BY 1, 2, 3, 4""",
    "kernels": f"""
        SELECT fingerprint, min(short_name) AS short_name, min(family) AS family,
               min(library) AS library, count(DISTINCT host) AS hosts,
               CAST(sum(calls) AS BIGINT) AS calls, CAST(sum(total_ns) AS BIGINT) AS total_ns
        FROM session_kernels WHERE {_ROUTINE} GROUP BY 1
        ORDER BY total_ns DESC, fingerprint LIMIT 20""",
    "kernel_time": f"""
        SELECT CAST(sum(kernel_total_ns) AS BIGINT) AS total_ns FROM sessions WHERE {_ROUTINE}""",
}


@dataclass(frozen=True)
class Periods:
    """Equal intervals of time. Hosts are compared within one, since load affects them all alike."""

    first_wall_ns: int
    length_ns: int
    count: int


def periods_of(lake: Lake) -> Periods:
    """Divide the lake's time into a few periods of a round length."""
    # An old trace that was imported should not coarsen the rest.
    live = lake.table.filter(pc.not_equal(lake.table["kind"], "import"))
    starts = (live if live.num_rows else lake.table)["start_wall_ns"].to_numpy()
    # Nor should a few strays, as from a host whose clock is wrong. They fall outside the periods.
    early, late = np.quantile(starts, [0.05, 0.95], method="nearest")
    reach_ns = max((late - early) // 2, 1440 * _MINUTE_NS)
    starts = starts[(starts >= early - reach_ns) & (starts - reach_ns <= late)]
    for minutes in _PERIOD_MINUTES:
        length_ns = minutes * _MINUTE_NS
        first, last = int(starts.min()) // length_ns, int(starts.max()) // length_ns
        if last - first < _MOST_PERIODS:
            break
    return Periods(first * length_ns, length_ns, last - first + 1)


def run_queries(engine: SqlEngine, periods: Periods) -> dict[str, pa.Table]:
    """Run every query. The rows are sorted here, so that no result depends on the engine."""
    results = {}
    for name, text in _QUERIES.items():
        text = text.replace(":origin", str(periods.first_wall_ns))
        rows = engine.query(text.replace(":period", str(periods.length_ns)))
        results[name] = rows.sort_by([(column, "ascending") for column in rows.column_names])
    return results
