"""aco's findings on the corpus, beside those of HolisticTraceAnalysis and TraceLens

A peer gives figures, which become findings by the thresholds that TraceLens's own analysis uses.
TraceLens is used only if it can be imported: it is AMD-AGI/TraceLens, not the package of that name
on PyPI.
"""

import contextlib
import io
import logging
import tempfile
import warnings
from collections import Counter

from hta.trace_analysis import TraceAnalysis

from aco.jobs.import_ import import_files
from benchmarks.families import CORPUS
from benchmarks.harness import note, target

TRACES = (
    "h100_bert mi300x_bert h100_qwen mi300x_qwen b200_eager mi300x_resnet_rccl a100_alexnet "
    "a100_cudagraph_nccl mi250_toy_rocm62 amd_vllm_decode_hipgraph"
)
IDLE_PERCENT, EXPOSED_PERCENT, SMALL_PERCENT = 15, 5, 20
SMALL_CATEGORIES = {"elementwise", "reduce"}
# TraceLens counts copies under this operator. aco lists them apart from the kernels.
COPY = "aten::copy_"
# The patterns of aco's advice that answer each finding of a peer.
ANSWERS = {
    "idle": ("launch_overhead", "host_work", "sync_in_every_step", "pageable_copy", "exposed_copy"),
    "collectives": ("exposed_collectives",),
    "copies": ("pageable_copy", "exposed_copy"),
    "small kernels": ("unfused_", "unfolded_", "launch_overhead", "low_bandwidth"),
}


def by_hta(file):
    analysis = TraceAnalysis(trace_files={0: str(file)}, include_last_profiler_step=True)
    times = analysis.get_temporal_breakdown(visualize=False).iloc[0]
    kinds, _ = analysis.get_gpu_kernel_breakdown(visualize=False, include_memory_kernels=True)
    # HTA's kinds are of the time in which nothing else ran, in microseconds.
    alone = dict(zip(kinds["kernel_type"], kinds["sum"], strict=True))
    percents = {kind: 100 * own / times["kernel_time(us)"] for kind, own in alone.items()}
    return {
        "idle": times["idle_time_pctg"] > IDLE_PERCENT,
        "collectives": percents.get("COMMUNICATION", 0) > EXPOSED_PERCENT,
        "copies": percents.get("MEMORY", 0) > EXPOSED_PERCENT,
    }, None


def by_tracelens(file):
    from TraceLens import TreePerfAnalyzer

    analysis = TreePerfAnalyzer.from_file(str(file))
    percents = analysis.get_df_gpu_timeline().set_index("type")["percent"]
    operators = analysis.get_df_kernel_launchers_summary(analysis.get_df_kernel_launchers())
    is_small = operators["Categories"].map(lambda own: bool(SMALL_CATEGORIES & set(own)))
    is_small &= operators["name"] != COPY
    return {
        "idle": percents["idle_time"] > IDLE_PERCENT,
        "collectives": percents["exposed_comm_time"] > EXPOSED_PERCENT,
        "copies": percents["exposed_memcpy_time"] > EXPOSED_PERCENT,
        "small kernels": operators["Percentage (%)"][is_small].sum() > SMALL_PERCENT,
    }, list(operators["name"])


def quietly(peer, file):
    """A peer's findings and its operators by time. There are none if it cannot read the trace."""
    sink = io.StringIO()
    with contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
        try:
            flags, operators = peer(file)
        except Exception as error:
            return None, type(error).__name__
    return [finding for finding, is_found in flags.items() if is_found], operators


def answers(finding, summary):
    patterns = [item.pattern for item in summary.bottleneck.advice if item.pattern]
    return any(pattern.startswith(ANSWERS[finding]) for pattern in patterns)


def largest_operators(summary):
    """The first three, since TraceLens leaves out the kernels whose launch is not in the trace."""
    times = Counter({each.name: each.total_ns for each in summary.attribution.operators})
    times[COPY] += summary.copies.total_ns if summary.copies else 0
    return [name for name, _ in times.most_common(3)]


def run():
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    peers = {"HTA": by_hta}
    with contextlib.suppress(ImportError):
        from TraceLens import TreePerfAnalyzer  # noqa: F401

        peers["TraceLens"] = by_tracelens
    note("peers", ", ".join(peers))
    found = missed = own = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name in TRACES.split():
            file = CORPUS / f"kineto/{name}.json.gz"
            summary = import_files([file], scratch, False, lambda *_: None).summary()
            patterns = dict.fromkeys(item.pattern for item in summary.bottleneck.advice)
            own += len(list(filter(None, patterns)))
            print(f"  {name}\n    aco: {', '.join(filter(None, patterns))}")
            for title, peer in peers.items():
                findings, operators = quietly(peer, file)
                if findings is None:
                    print(f"    {title}: failed with {operators}")
                    continue
                lacking = [each for each in findings if not answers(each, summary)]
                if operators and operators[0] not in largest_operators(summary):
                    lacking.append(f"largest operator {operators[0]}")
                found, missed = found + len(findings) + bool(operators), missed + len(lacking)
                said = ", ".join(findings + [f"mostly {name}" for name in (operators or [])[:1]])
                print(f"    {title}: {said or 'nothing'}", *(f"[aco misses {n}]" for n in lacking))
    note("patterns that aco finds", own)
    note("findings of the peers", found)
    target("findings of the peers that aco misses", missed, at_most=0, digits=0)
