"""Every time to first token, between tokens and in a queue, of some requests."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from aco.analyze.serving.requests import Requests
from aco.arrays.ids import IdSet
from aco.arrays.integers import NULL, batches, integers, narrow_integers, narrowed

# Past this many times between tokens, a row of many tokens no longer counts for each of them.
MOST_GAPS = 20_000_000


@dataclass(frozen=True)
class Latencies:
    ttft_ns: np.ndarray
    inter_token_ns: np.ndarray
    queue_ns: np.ndarray
    output_tokens: int | None


def measure_latencies(requests: Requests, tokens: pa.Table) -> Latencies:
    """`tokens` has the rows of these requests, and of those whose own rows the daemon left out.

    Tokens that came together share the gap before them equally. A request without token rows
    counts by its attributes, with its mean time between tokens.
    """
    owners, known = IdSet([narrow_integers(tokens, "step_id")]), IdSet([requests.step_id])
    untimed = requests[~owners.holds(requests.step_id) & (requests.output_tokens != NULL)]
    paced = untimed[untimed.mean_gap_ns != NULL]
    firsts_ns, gaps, count = [requests.ttft_ns[requests.ttft_ns != NULL]], [], 0
    for own in (tokens[batch] for batch in batches(tokens.num_rows)):
        gaps_ns, counts, positions = (integers(own, key) for key in ("gap_ns", "count", "position"))
        is_first = (positions == 0) & (gaps_ns != NULL) & ~known.holds(integers(own, "step_id"))
        is_later = (positions > 0) & (gaps_ns != NULL)
        firsts_ns.append(gaps_ns[is_first])
        gaps.append((narrowed(gaps_ns[is_later] // counts[is_later]), narrowed(counts[is_later])))
        count += int(counts.sum())
    gaps.append((paced.mean_gap_ns, paced.output_tokens - paced.first_tokens))
    if (whole := sum(repeats.sum(dtype=float) for _, repeats in gaps)) > MOST_GAPS:
        gaps = [
            (ns, narrowed(np.ceil(own * (MOST_GAPS / whole)).astype(np.int64))) for ns, own in gaps
        ]
    has_tokens = tokens.num_rows or len(untimed)
    return Latencies(
        ttft_ns=np.concatenate(firsts_ns),
        inter_token_ns=np.concatenate([np.repeat(*own) for own in gaps], dtype=np.int64),
        queue_ns=requests.queue_ns[requests.queue_ns != NULL],
        output_tokens=count + int(untimed.output_tokens.sum()) if has_tokens else None,
    )
