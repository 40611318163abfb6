"""A long session is analysed a piece at a time, with the results of analysing it whole."""

import tracemalloc
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from support.pieces import in_small_pieces
from support.timelines import row, session_of

from aco.analyze import gpu_time
from aco.analyze.attribution.host_time import attribute_host_time
from aco.analyze.summary import summarize
from aco.analyze.time_lost import heavy_steps, owners, shares
from aco.api.session import bundle_of
from aco.govern.regression.side import side_of_sessions
from aco.present.web.report import render_report
from aco.store.bundle import Bundle
from aco.store.metadata import read_metadata
from benchmarks.session_shapes import SHAPES, write_session


def built(shape, rows):
    folder = Path(f"{shape}-{rows}")
    write_session(folder, SHAPES[shape], rows)
    return Bundle(folder, read_metadata(folder))


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_spans_keep_their_layers_and_own_times_across_pieces(is_shuffled):
    spans = [row("run", 0, 1000, span_id=1), row("alone", 2000, 2007, span_id=2)]
    for n in range(10):
        spans.append(row("layer", 100 * n, 100 * n + 50, span_id=10 + n, parent_id=1))
        spans.append(row("mlp", 100 * n, 100 * n + 20, span_id=20 + n, parent_id=10 + n))
    spans.append(row("orphan", 0, 3, span_id=40, parent_id=99))
    bundle = in_small_pieces(bundle_of(session_of(spans=spans)), 3, is_shuffled)
    layers = attribute_host_time(bundle).layers
    assert [(own.path, own.calls, own.total_ns, own.own_ns) for own in layers] == [
        ("run", 21, 1000, 500),
        ("run/layer", 20, 500, 300),
        ("run/layer/mlp", 10, 200, 200),
        ("alone", 1, 7, 7),
        ("orphan", 1, 3, 3),
    ]


@pytest.mark.parametrize(
    "shape",
    [
        "pool",
        *(
            pytest.param(own, marks=pytest.mark.full)
            for own in ("attributes", "threads", "kernels")
        ),
    ],
)
def test_the_summary_and_the_diff_do_not_depend_on_the_size_of_the_pieces(shape, monkeypatch):
    def results(bundle):
        return replace(summarize(bundle), path=None).to_dict(), asdict(side_of_sessions([bundle]))

    bundle = built(shape, 3000)
    whole = results(bundle)
    assert whole[0]["forensics"]["measured"]
    for module, name in (
        (owners, "_PART_SIZE"),
        (shares, "_PAIRS_A_BATCH"),
        (gpu_time, "_WINDOW_ROWS"),
        (heavy_steps, "_BATCH_SIZE"),
    ):
        monkeypatch.setattr(module, name, 400)
    monkeypatch.setattr(heavy_steps, "_LEAST_BATCH", 20)
    assert results(in_small_pieces(bundle, 701)) == whole


@pytest.mark.full
def test_a_report_s_memory_does_not_grow_with_its_spans():
    def peak_bytes(bundle):
        tracemalloc.start()
        try:
            render_report(bundle, summarize(bundle))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # At a million spans the peak has not yet levelled off.
    shorter, longer = (peak_bytes(built("long-steps", rows)) for rows in (2_500_000, 5_000_000))
    assert longer - shorter < 4 * 2_500_000
