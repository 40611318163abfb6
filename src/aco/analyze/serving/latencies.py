"""Every time to first token, between tokens and in a queue, of some requests."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from aco.analyze.serving.requests import Requests
from aco.arrays.integers import NULL, integers

# Past this many times between tokens, a row of many tokens no longer counts for each of them.
_MOST_GAPS = 20_000_000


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
    owners, gaps_ns, counts = (integers(tokens, key) for key in ("step_id", "gap_ns", "count"))
    positions = integers(tokens, "position")
    is_first = (positions == 0) & (gaps_ns != NULL) & ~np.isin(owners, requests.step_id)
    is_later = (positions > 0) & (gaps_ns != NULL)
    untimed = requests[~np.isin(requests.step_id, owners) & (requests.output_tokens != NULL)]
    paced = untimed[untimed.mean_gap_ns != NULL]
    each_ns = np.append(gaps_ns[is_later] // counts[is_later], paced.mean_gap_ns)
    repeats = np.append(counts[is_later], paced.output_tokens - paced.first_tokens)
    if (whole := repeats.sum(dtype=float)) > _MOST_GAPS:
        repeats = np.ceil(repeats * (_MOST_GAPS / whole)).astype(np.int64)
    has_tokens = tokens.num_rows or len(untimed)
    return Latencies(
        ttft_ns=np.append(requests.ttft_ns[requests.ttft_ns != NULL], gaps_ns[is_first]),
        inter_token_ns=np.repeat(each_ns, repeats),
        queue_ns=requests.queue_ns[requests.queue_ns != NULL],
        output_tokens=int(counts.sum() + untimed.output_tokens.sum()) if has_tokens else None,
    )
