"""Gives ranks of their own to data-parallel replicas, which each count theirs from 0."""

import re
from collections import Counter
from collections.abc import Sequence

from aco.ingest.merge.process_files import ProcessFiles

# As in vLLM's dp1_pp0_tp0_rank0, and in SGLang's TP-0-DP-1.
_REPLICA_IN_NAME = re.compile(r"(?i)(?<![a-z])dp-?(\d{1,6})")


def are_replicas(one: ProcessFiles, other: ProcessFiles) -> bool:
    """Whether two processes of one rank that ran at the same time are really two."""
    signs = zip(_identity(one), _identity(other), strict=True)
    return any(own and theirs and own.isdisjoint(theirs) for own, theirs in signs)


def number_replicas(processes: Sequence[ProcessFiles]) -> None:
    """If ranks repeat, count them by replica and then by rank. Hosts without ranks get one each."""
    hosts = sorted({each.host for each in processes if each.host and each.format.has_run_folders})
    if len(hosts) > 1:
        for process in processes:
            _set_rank(process, hosts.index(process.host or hosts[0]), len(hosts))
        return
    ranks = {process: process.rank for process in processes if process.rank is not None}
    if len(set(ranks.values())) == len(ranks):
        return
    size = max(max(rank + 1, process.world_size or 0) for process, rank in ranks.items())
    replicas = max(Counter(ranks.values()).values())
    seen: Counter[int] = Counter()
    for process in sorted(ranks, key=_order):
        _set_rank(process, seen[ranks[process]] * size + ranks[process], size * replicas)
        seen[ranks[process]] += 1


def _identity(process: ProcessFiles) -> tuple[set[object], ...]:
    name = _REPLICA_IN_NAME.search(process.surveys[0].reading.file.name)
    return (
        {int(name[1])} if name else set(),
        {process.host} if process.host else set(),
        {*process.values("device", "kernels")},
        {pid for survey in process.surveys for pid in survey.pids},
    )


def _order(process: ProcessFiles) -> list[list[str]]:
    return [sorted(f"{value:>20}" for value in values) for values in _identity(process)]


def _set_rank(process: ProcessFiles, rank: int, world_size: int) -> None:
    process.rank, process.world_size = rank, world_size
    for survey in process.surveys:
        survey.reading.facts.rank, survey.reading.facts.world_size = rank, world_size
