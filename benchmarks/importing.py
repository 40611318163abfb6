"""Kineto traces of 200 MB and 2 GB, beside HolisticTraceAnalysis 0.5.0 and TraceLens

TraceLens is used only if it can be imported: it is AMD-AGI/TraceLens, not the package of that name
on PyPI.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import Estimate, best_of, note, target
from benchmarks.kernel_traces import CORPUS, SOURCE, source_trace, write_repeated

# Each prints the number of kernels that it found, and the seconds that it took without imports.
READER = """
import sys, time
from pathlib import Path
import pandas  # pyarrow would load it later, since it is installed.
from aco.ingest.formats import format_of
from aco.ingest.input_file import InputFile
from aco.ingest.reading import Reading
start = time.perf_counter()
file = InputFile(Path(sys.argv[1]), Path(sys.argv[2]), lambda count: None)
reading = Reading(file, format_of(file), Path(sys.argv[2]))
reading.format.read(file, reading)
print(reading.rows["kernels"], time.perf_counter() - start)
"""
PEER = """
import sys, time
from hta.trace_analysis import TraceAnalysis
start = time.perf_counter()
analysis = TraceAnalysis(trace_files={0: sys.argv[1]}, include_last_profiler_step=True)
loaded = time.perf_counter() - start
analysis.get_gpu_kernel_breakdown(visualize=False)
print((analysis.t.get_trace(0)["stream"] != -1).sum(), loaded)
"""
TRACELENS = """
import sys
from TraceLens import TreePerfAnalyzer
analysis = TreePerfAnalyzer.from_file(sys.argv[1])
analysis.get_df_gpu_timeline()
analysis.get_df_kernel_launchers_summary(analysis.get_df_kernel_launchers())
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str

    @property
    def own_seconds(self):
        return float(self.output.split()[-1])


def write_trace(path, size_bytes):
    """Repeats the source's events, laid out as Kineto does, and returns the number of copies."""
    return write_repeated(path, *source_trace(), lambda copies, written: written >= size_bytes)


def measure(*arguments):
    # Linux counts a parent's peak as its child's too, so a small process stands between the two.
    parent = (
        "import resource, subprocess, sys, time\n"
        "start = time.perf_counter()\n"
        "subprocess.run(sys.argv[1:], check=True)\n"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN)\n"
        "cpu_seconds = used.ru_utime + used.ru_stime\n"
        "print(time.perf_counter() - start, cpu_seconds, used.ru_maxrss * 1024e-6)"
    )
    done = subprocess.run(
        [sys.executable, "-S", "-c", parent, sys.executable, *arguments],
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr)
    output, _, figures = done.stdout.rstrip().rpartition("\n")
    return Run(*map(float, figures.split()), output)


def checked_import(trace, count, total_ns):
    """Runs the command, and exits unless it finds that many kernels with that total."""
    run = measure("-m", "aco", "import", trace, "--json", "--out", trace.parent / "sessions")
    kernels = json.loads(run.output)["kernels"]
    if (found := (kernels["count"], kernels["total_ns"])) != (count, total_ns):
        sys.exit(f"the import of {trace.name} gave {found}, not {count, total_ns}")
    return run


def import_trace(trace, copies, rounds):
    """The command's time, and its highest peak of memory."""
    expected = json.loads((CORPUS / "expected.json").read_text())[SOURCE]
    totals = copies * expected["kernel_count"], copies * expected["kernel_sum_ns"]
    runs = [checked_import(trace, *totals) for _ in range(rounds)]
    seconds, cpu_seconds = best_of([run.seconds for run in runs]), min(r.cpu_seconds for r in runs)
    size = f"{trace.stat().st_size / 1e6:,.0f} MB"
    note(f"aco import of {size}, and its CPU", f"{seconds:.2f} s, {cpu_seconds:.2f} s")
    return seconds, max(run.peak_mb for run in runs)


def require_corpus():
    if not (CORPUS / SOURCE).exists():
        sys.exit("this benchmark needs the trace corpus: set ACO_SHARED")


def run():
    require_corpus()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        seconds, peak_mb = import_trace(trace, write_trace(trace, 200e6), rounds=6)
        small_bytes = trace.stat().st_size
        reader = best_of([measure("-c", READER, trace, folder).own_seconds for _ in range(2)])
        note("aco's reader alone", f"{reader:.2f} s")
        peer = measure("-c", PEER, trace)
        figures = f"{peer.seconds:.1f} s, {peer.cpu_seconds:.1f} s"
        note("HolisticTraceAnalysis: load and kernel breakdown, and its CPU", figures)
        note("its loading alone, and its peak", f"{peer.own_seconds:.1f} s, {peer.peak_mb:,.0f} MB")
        faster = Estimate.of(peer.seconds) / seconds
        target("the whole command is faster by", faster, "x", at_least=25, digits=1)
        faster = Estimate.of(peer.own_seconds) / reader
        target("the reader is faster than its loading by", faster, "x", at_least=50, digits=0)
        target("peak memory", peak_mb, " MB", at_most=250, digits=0)
        if find_spec("TraceLens"):
            peer = measure("-c", TRACELENS, trace)
            figures = f"{peer.seconds:.1f} s, {peer.peak_mb:,.0f} MB"
            note("TraceLens: timeline and operators' kernels, and its peak", figures)
            note("the whole command is faster by", f"{peer.seconds / seconds.value:.1f}x")
        else:
            note("TraceLens", "cannot be imported")

        large, peak_mb = import_trace(trace, write_trace(trace, 9.99 * small_bytes), rounds=1)
        target("ten times the size takes longer by", large / seconds, "x", at_most=11)
        target("peak memory at that size", peak_mb, " MB", at_most=1500, digits=0)
