"""Time by layer for a session without kernels, from its operators or else from its spans."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.attribution.graphs import graphs_without_kernels
from aco.analyze.attribution.labels import NONE, Labels
from aco.analyze.attribution.layers import LayerTree, layers_around, nesting_of, span_parents
from aco.analyze.attribution.results import Attribution
from aco.arrays.columns import THREAD, NameTotal, durations_ns, in_phase, sums, totals_by_name
from aco.arrays.integers import NULL, integers
from aco.store.bundle import Bundle
from aco.store.conform import conform

_SPAN_COLUMNS = ["name", "start_ns", "end_ns", "span_id", "parent_id", "phase"]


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
    else:
        rows, flat = _nested_and_flat_spans(bundle)
        if rows.num_rows == 0 and not flat:
            return None
        parents, operators = span_parents(rows), Labels.absent(rows.num_rows)
        layers = tree.of_nested(Labels.of_column(rows["name"]), parents)
    own_ns = own_times(rows, parents)
    no_kernel = Labels(np.zeros(rows.num_rows, np.int32), [""])
    listed, count, by_operator, outside = tree.costs(layers, operators, no_kernel, own_ns, flat)
    total_ns = int(own_ns.sum()) + sum(total.total_ns for total in flat)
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


def _nested_and_flat_spans(bundle: Bundle) -> tuple[pa.Table, list[NameTotal]]:
    """Returns the rows of spans with a parent or child, and totals by name of the others.

    Adding the others up piece by piece saves holding their rows in memory.
    """
    parents = [pc.unique(piece["parent_id"]) for piece in bundle.pieces("spans", ["parent_id"])]
    parent_ids = np.sort(pa.chunked_array(parents, pa.int64()).drop_null().to_numpy())
    nested = [conform("spans", pa.table({}), _SPAN_COLUMNS)]

    def flat_pieces() -> Iterator[pa.Table]:
        for whole in bundle.pieces("spans", _SPAN_COLUMNS):
            piece = in_phase(whole, "timed")
            if len(parent_ids):
                ids = integers(piece, "span_id")
                is_parent = parent_ids.take(np.searchsorted(parent_ids, ids), mode="clip") == ids
                is_nested = is_parent | (integers(piece, "parent_id") != NULL)
                nested.append(piece.filter(is_nested))
                piece = piece.filter(~is_nested)
            yield piece

    flat = totals_by_name(flat_pieces())
    return pa.concat_tables(nested).unify_dictionaries(), flat


def own_times(rows: pa.Table, parents: np.ndarray) -> np.ndarray:
    """Each row's duration, less that of its children."""
    whole_ns, is_inside = durations_ns(rows), parents != NONE
    # Children that run at once, as tasks or on a pool, can add up to more than their parent.
    own_ns = whole_ns - sums(parents[is_inside], whole_ns[is_inside], len(parents))
    return np.asarray(np.maximum(own_ns, 0))
