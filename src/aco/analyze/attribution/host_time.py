"""Time by layer for a session without kernels, from its operators or else from its spans."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from aco.analyze.attribution.graphs import graphs_without_kernels
from aco.analyze.attribution.labels import NONE, Labels, sums_by
from aco.analyze.attribution.layers import LayerTree, layers_around, nesting_of
from aco.analyze.attribution.results import Attribution
from aco.analyze.attribution.span_pieces import span_pieces
from aco.arrays.columns import THREAD, NameTotal, durations_ns, sums, totals_by_name
from aco.arrays.integers import integers
from aco.store.bundle import Bundle
from aco.store.narrow import pieces_in_phase


def attribute_host_time(bundle: Bundle) -> Attribution | None:
    tree = LayerTree()
    flat: list[NameTotal] = []
    rows = bundle.table("operators", ["name", "start_ns", "end_ns", *THREAD])
    if rows.num_rows:
        parents, operators = nesting_of(rows).parents, Labels.of_column(rows["name"])
        middles = integers(rows, "start_ns") + durations_ns(rows) // 2
        layers = layers_around(bundle, "modules", tree, rows, middles)
        layers = np.where(
            layers == NONE, layers_around(bundle, "spans", tree, rows, middles), layers
        )
        summed = sums_by(own_times(rows, parents), layers, operators.codes)
    else:
        operators, (summed, flat) = Labels.absent(0), _sums_of_spans(bundle, tree)
        if not (summed or flat):
            return None
    summed = [(layer, operator, NONE, *cost) for layer, operator, *cost in summed]
    listed, count, by_operator, outside = tree.costs_of_sums(summed, operators.names, [], flat)
    total_ns = sum(own[-1] for own in summed) + sum(total.total_ns for total in flat)
    return Attribution(
        basis="host",
        total_ns=total_ns,
        attributed_ns=total_ns,
        unattributed_ns=0,
        operator_ns=sum(operator.total_ns for operator in by_operator),
        inferred_ns=0,
        replayed_ns=0,
        layers=listed,
        layer_count=count,
        operators=by_operator,
        graphs=graphs_without_kernels(bundle),
        outside_layers=outside,
    )


def _sums_of_spans(
    bundle: Bundle, tree: LayerTree
) -> tuple[list[tuple[int, ...]], list[NameTotal]]:
    """Returns the count and own time of nested spans by layer, and totals by name of the others."""
    calls: Counter[int] = Counter()
    times_ns: Counter[int] = Counter()

    def flat_pieces() -> Iterator[pa.Table]:
        for piece in span_pieces(partial(pieces_in_phase, bundle, "spans", phase="timed")):
            layers = tree.of_nested(Labels.of_column(piece.names), piece.parents)
            for layer, count, time_ns in sums_by(piece.own_ns, layers[: len(piece.own_ns)]):
                calls[layer] += count
                times_ns[layer] += time_ns
            yield piece.flat

    flat = totals_by_name(flat_pieces())
    return [(layer, NONE, count, times_ns[layer]) for layer, count in calls.items()], flat


def own_times(rows: pa.Table, parents: np.ndarray) -> np.ndarray:
    """Each row's duration, less that of its children."""
    whole_ns, is_inside = durations_ns(rows), parents != NONE
    # Children that run at once, as tasks or on a pool, can add up to more than their parent.
    own_ns = whole_ns - sums(parents[is_inside], whole_ns[is_inside], len(parents))
    return np.asarray(np.maximum(own_ns, 0))
