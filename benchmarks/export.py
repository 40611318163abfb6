"""ten million spans to each format, against the first `aco show`; and a million GPU slices"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import long_sessions
from benchmarks.harness import note, target

SPANS, BOUND, MOST_MB = 10_000_000, 3, 700
FORMATS = ("perfetto", "chrome", "otlp", "speedscope", "folded")
LAUNCHES = 333_334


def write_session(folder):
    """Operators, launch calls and kernels. One kernel in ten overlaps the next."""
    import numpy as np
    import pyarrow as pa

    from aco.store.bundle import write_table
    from aco.store.metadata import Metadata, write_metadata

    index = np.arange(LAUNCHES)
    at = 10**12 + index * 20_000

    def texts(count, length):
        values = [str(number).ljust(length, "x") for number in range(count)]
        return pa.DictionaryArray.from_arrays((index % count).astype("int32"), values)

    def write(table, names, start, end, **columns):
        ids = {"pid": index * 0 + 5, "tid": index * 0 + 5, "operator_id": index}
        timed = {"name": names, "start_ns": at + start, "end_ns": at + end}
        write_table(folder, table, pa.table(timed | ids | columns))

    write_metadata(folder, Metadata("benchmark", "import", "complete"))
    write("operators", texts(50, 16), 0, 15_000, input_shapes=texts(200, 40))
    write("runtime_calls", texts(2, 16), 1000, 6000, correlation_id=index)
    launch = {"launch_ns": at + 1000, "correlation_id": index}
    launch |= {"device": index * 0, "stream": index * 0}
    launch |= {f"{part}_{axis}": index % 256 for part in ("grid", "block") for axis in "xyz"}
    write("kernels", texts(100, 150), 9000, np.where(index % 10, 18_000, 31_000), **launch)


def measured(*arguments):
    """The command's wall time, CPU time and peak memory in MB."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "aco", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    cpu_s = usage.ru_utime + usage.ru_stime
    return time.perf_counter() - start, cpu_s, usage.ru_maxrss * 1024 / 1e6


def exported(session, format, output):
    """As `measured`, and the file's size in MB."""
    figures = measured("export", session, "--json", "--format", format, "-o", output)
    size_mb = output.stat().st_size / 1e6
    output.unlink()
    return *figures, size_mb


def long_session(folder, session):
    """`session` must not have been read yet."""
    unread = shutil.copytree(session, folder / "unread")
    show_s, show_cpu_s, _ = measured("show", session)
    note("the first `aco show`", f"{show_s:.1f} s, {show_cpu_s:.1f} s of CPU")
    cases = [(format, session, format) for format in FORMATS]
    for label, source, format in [*cases, ("perfetto, as the first read", unread, "perfetto")]:
        wall_s, cpu_s, peak_mb, size_mb = exported(source, format, folder / "exported")
        note(label, f"{wall_s:.1f} s, {cpu_s:.1f} s of CPU, a file of {size_mb:,.0f} MB")
        target("  time / the first show's", wall_s / show_s, "x", at_most=BOUND)
        target("  CPU time / the first show's", cpu_s / show_cpu_s, "x", at_most=BOUND)
        target("  peak memory", peak_mb, " MB", at_most=MOST_MB, digits=0)


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        long_session(folder, long_sessions.finished(folder / "sessions", SPANS))
        # In another process, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_session, folder / "kernels").result()
        for format in FORMATS[:2]:
            _, cpu_s, peak_mb, size_mb = exported(folder / "kernels", format, folder / "exported")
            figures = f"{cpu_s:.1f} s of CPU, {peak_mb:.0f} MB, a file of {size_mb:.0f} MB"
            note(f"a million operators, calls and kernels: {format}", figures)


if __name__ == "__main__":
    run()
