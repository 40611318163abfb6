"""a million spans a second for 30 s, with the default settings"""

import os
import tempfile
import time
from pathlib import Path

from benchmarks.harness import note, target

SECONDS, STEPS_A_SECOND, SPANS_A_STEP = 30, 1000, 1000


def resident_mb():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 1e6


def run():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ACO_OUT"] = folder
        before = resident_mb()
        import aco

        resident = []
        start, cpu_start = time.perf_counter(), time.process_time() - time.thread_time()
        for step in range(SECONDS * STEPS_A_SECOND):
            with aco.trace():
                for _ in range(SPANS_A_STEP):
                    with aco.span("x"):
                        pass
            if step % STEPS_A_SECOND == 0:
                resident.append(resident_mb())
            time.sleep(max(start + (step + 1) / STEPS_A_SECOND - time.perf_counter(), 0))
        elapsed = time.perf_counter() - start
        background = time.process_time() - time.thread_time() - cpu_start
        resident.append(resident_mb())
        path = aco.flush()
        spooled = sum(file.stat().st_size for file in (path / "spool").iterdir())
        opening = time.perf_counter()
        summary = aco.open(path).summary()
        opening = time.perf_counter() - opening
        aco._native.stop_all()

    emitted = SECONDS * STEPS_A_SECOND * SPANS_A_STEP
    note("spans a second", f"{emitted / elapsed:,.0f}")
    target("spans that are not in the session", emitted - summary.spans.count, at_most=0, digits=0)
    target("memory added, rings and imports included", max(resident) - before, " MB", at_most=16)
    target("growth after the first 5 s", max(resident[-1] - resident[5], 0), " MB", at_most=1)
    note("CPU of aco's threads", f"{background / elapsed:.1%} of a core")
    note("spool for each span", f"{spooled / emitted:.1f} bytes")
    note("first aco.open(), which writes the Parquet", f"{opening:.1f} s")
