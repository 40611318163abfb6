"""The report's Serving section: the waterfall of requests, their parts, and the engine's load."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from aco.analyze.serving.requests import read_requests
from aco.analyze.serving.results import SlowRequest
from aco.analyze.serving.shares import moments_of
from aco.arrays.integers import NULL, integers
from aco.present.web.charts import BLUE, GREEN, GREY, ORANGE, PALETTE, PURPLE, RED, Chart
from aco.present.web.plots import small_chart, thinned
from aco.present.web.rendering import packed
from aco.present.web.time_shares import LayerBar
from aco.present.words import serving, units
from aco.store.attributes import attribute_rows
from aco.store.bundle import Bundle

_MOST_REQUESTS, _LONGEST_ID = 20_000, 120
# In the order of a request's moments. The last overlays the others.
STAGES = {"intake": GREY, "queue": ORANGE, "prefill": PURPLE, "decode": BLUE, "delivery": GREY}
STAGES |= {"preempted": RED}
_PART_COLOURS = STAGES | {"preemption": RED, "long_prompt": PALETTE[7], "long_output": PALETTE[5]}
_PART_COLOURS |= {"prefill_interference": PALETTE[6], "unexplained": GREY}
# The attributes of the scheduler's steps that each chart draws, with their colour and scale.
_LOADS = {
    ("Requests", "at once"): {"running": (BLUE, 1), "waiting": (ORANGE, 1)},
    ("KV cache in use", "%"): {"kv_cache_usage": (BLUE, 100)},
}


@dataclass(frozen=True)
class Waterfall:
    # From `packed`, for assets/waterfall.js. Its times count from the page's origin.
    data: str
    count: int
    left_out: int


def pack_waterfall(bundle: Bundle, origin_ns: int, listed: Collection[int]) -> Waterfall | None:
    """Of too many requests, it keeps the `listed` ones, the slowest, and those near the slowest."""
    requests = read_requests(bundle)
    if (count := len(requests)) == 0:
        return None
    slowest = np.argsort(-requests.duration_ns, kind="stable")
    distances = np.abs(np.arange(count) - slowest[0])
    distances[slowest[: _MOST_REQUESTS // 10]] = 0
    distances[np.isin(requests.step_id, [*listed])] = -1
    requests = requests[np.sort(np.argsort(distances, kind="stable")[:_MOST_REQUESTS])]
    start, *later = vars(moments_of(requests)).values()

    def known(values: np.ndarray) -> list[int | None]:
        return [None if own == NULL else own for own in values.tolist()]

    def texts(values: np.ndarray) -> list[str]:
        return [units.printable(units.shortened(own or "", _LONGEST_ID)) for own in values]

    document = {
        "stages": list(STAGES.items()),
        "steps": [*map(str, requests.step_id.tolist())],
        "labels": texts(
            np.where(requests.request_id.astype(bool), requests.request_id, requests.name)
        ),
        "starts": (start - origin_ns).tolist(),
        # For each stage, when each request left it, from its start.
        "ends": [(own - start).tolist() for own in later],
        "preempted": [known(requests.preempted_at_ns), known(requests.resumed_at_ns)],
        "tokens": [known(requests.prompt_tokens), known(requests.output_tokens)],
        "outcomes": texts(np.where(requests.is_open, "still open", requests.finish_reason)),
    }
    return Waterfall(packed(document), len(requests), count - len(requests))


def parts_of(request: SlowRequest) -> list[LayerBar]:
    """A request's parts. Those in which the host or the GPU slowed its steps share one colour."""
    return [
        LayerBar(
            f"{units.duration(own.ns)} {serving.phrase(own, request)}",
            own.ns,
            _PART_COLOURS.get(own.cause, GREEN),
        )
        for own in request.parts
        if own.ns > 0
    ]


def load_charts(bundle: Bundle, origin_ns: int) -> list[Chart]:
    """Charts of what the scheduler reported at its steps. A line breaks where it was idle."""
    rows = attribute_rows(bundle, [key for keys in _LOADS.values() for key in keys])
    charts = []
    for (title, unit), keys in _LOADS.items():
        curves = []
        for key, (colour, scale) in keys.items():
            own = rows.filter(pc.field("key") == key)
            values = pc.coalesce(own["float_value"], own["int_value"].cast("float64", safe=False))
            if curve := thinned(integers(own, "start_ns"), scale * values.to_numpy(), origin_ns):
                curves.append(replace(curve, label=key * (len(keys) > 1), colour=colour))
        charts += [small_chart(title, unit, curves)] if curves else []
    return charts
