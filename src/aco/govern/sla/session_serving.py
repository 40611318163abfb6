"""The figures of a session's requests that an SLA is checked against."""

import numpy as np
import pyarrow as pa

from aco.analyze.serving.latencies import MOST_GAPS, measure_latencies
from aco.analyze.serving.requests import Requests, read_requests, read_tokens
from aco.arrays.grouped import Grouped
from aco.arrays.ids import IdSet
from aco.arrays.integers import NULL, integers
from aco.govern.sla.name_figures import Times
from aco.govern.sla.serving import Outcomes, ServingFigures
from aco.store.bundle import Bundle


class RequestsByName:
    """The requests and tokens of each name whose steps are requests."""

    def __init__(self, bundle: Bundle) -> None:
        self._tokens = read_tokens(bundle)
        self._requests = read_requests(bundle, self._tokens)
        columns = pa.array(self._requests.name, pa.string()), self._tokens["name"].cast(pa.string())
        names = pa.concat_arrays([columns[0], *columns[1].chunks])
        encoded = names.dictionary_encode("encode")
        self._numbers = {name: code for code, name in enumerate(encoded.dictionary.to_pylist())}
        codes = np.split(encoded.indices.to_numpy(), [len(self._requests)])
        self._groups = [Grouped(own, len(self._numbers)) for own in codes]

    def __contains__(self, name: str | None) -> bool:
        return name is not None and name in self._numbers

    def figures(self, name: str | None) -> ServingFigures | None:
        if name not in self:
            return None
        requests, tokens = (groups.rows(self._numbers[name]) for groups in self._groups)
        return _of_name(self._requests[requests], self._tokens.take(tokens))

    def times(self, kind: str, names: list[str]) -> tuple[Times, np.ndarray]:
        """What `measure_latencies` gives for one of SERVING_TIMES, for all names at once.

        Also returns the entry of each of `names`. It is -1 for one that has no requests, or needs
        `figures` because some are unfinished or there are too many times to hold.
        """
        requests, tokens, (of_requests, of_tokens) = self._requests, self._tokens, self._groups
        gaps_ns, counts, places = (integers(tokens, key) for key in ("gap_ns", "count", "position"))
        ids, has_gap = integers(tokens, "step_id"), gaps_ns != NULL
        own_ns, own_counts = requests.queue_ns, np.ones(len(requests), np.int64)
        kept = np.zeros(len(ids), bool)
        if kind == "ttft":
            own_ns, counts = requests.ttft_ns, np.ones(len(ids), np.int64)
            kept = (places == 0) & has_gap & ~IdSet([requests.step_id]).holds(ids)
        elif kind == "inter_token":
            own_ns = np.where(IdSet([ids]).holds(requests.step_id), NULL, requests.mean_gap_ns)
            own_counts, kept = (
                requests.output_tokens - requests.first_tokens,
                (places > 0) & has_gap,
            )
        is_known = own_ns != NULL
        repeats = np.append(own_counts[is_known], counts[kept])
        is_plain = of_requests.sums(~_is_finished(requests)) == 0
        if kind == "inter_token" and repeats.sum(dtype=float) > MOST_GAPS:
            is_plain[:] = repeats[:] = 0
        codes = np.append(of_requests.codes[is_known], of_tokens.codes[kept]).repeat(repeats)
        times_ns = np.append(own_ns[is_known], gaps_ns[kept] // counts[kept]).repeat(repeats)
        rows = np.array([self._numbers.get(name, -1) for name in names])
        rows[~np.append(is_plain, False)[rows]] = -1
        return Times.of_steps(Grouped(codes, of_requests.count), times_ns), rows


def _is_finished(requests: Requests) -> np.ndarray:
    return np.asarray(~requests.is_open & (requests.finish_reason != "abort"))


def _of_name(requests: Requests, tokens: pa.Table) -> ServingFigures:
    found = measure_latencies(requests, tokens)
    is_finished = _is_finished(requests)
    has_token = (requests.ttft_ns != NULL) | (requests.last_token_ns != NULL)
    is_unanswered = ~is_finished & ~has_token
    is_silent = ~is_finished & (requests.last_token_ns != NULL)
    silent_ns = np.where(is_silent, requests.end_ns - requests.last_token_ns, 0)
    # The next token of a silent request cannot come sooner than now.
    gaps = np.maximum(requests.output_tokens, 1) - requests.first_tokens + 1
    at_least_ns = (np.maximum(requests.decode_ns, 0) + silent_ns) // np.maximum(gaps, 1)
    return ServingFigures(
        ttft=found.ttft_ns,
        inter_token=found.inter_token_ns,
        queue=found.queue_ns,
        output_tokens=found.output_tokens,
        outcomes=Outcomes(
            requests.duration_ns,
            np.where(is_unanswered, requests.duration_ns, requests.ttft_ns),
            np.where(is_silent, at_least_ns, requests.mean_gap_ns),
            requests.failed,
            is_finished,
        ),
        unanswered_ns=requests.duration_ns[is_unanswered].tolist(),
        silent_ns=silent_ns[is_silent].tolist(),
    )
