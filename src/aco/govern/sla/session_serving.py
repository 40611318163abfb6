"""The figures of a session's requests that an SLA is checked against."""

import numpy as np
import pyarrow as pa

from aco.analyze.serving.latencies import measure_latencies
from aco.analyze.serving.requests import Requests, read_requests, read_tokens
from aco.arrays.grouped import Grouped
from aco.arrays.integers import NULL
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


def _of_name(requests: Requests, tokens: pa.Table) -> ServingFigures:
    found = measure_latencies(requests, tokens)
    is_finished = ~requests.is_open & (requests.finish_reason != "abort")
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
