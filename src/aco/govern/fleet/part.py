"""The findings about one service or model, which need the rest of the fleet to compare with."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from aco.govern.fleet.result import Fleet, FleetWorkload, SlowHost

_Finding = TypeVar("_Finding")


def with_findings_of_whole(
    part: Fleet, whole: Fleet, service: str | None, model: str | None
) -> Fleet:
    """Add to the survey of a service or model what the whole fleet's survey found about it.

    The part has fewer hosts to compare, so it can miss that. Where both found the same thing, the
    whole's figures are kept, so that they do not change with the choice.
    """
    hosts = {own.host for own in part.hosts}
    silent = {own.host for own in whole.hosts if own.silent}

    def is_chosen(work: FleetWorkload | SlowHost) -> bool:
        return service in (None, work.service) and model in (None, work.model)

    regressions = [own for own in whole.regressions if any(map(is_chosen, own.workloads))]
    slow_hosts = [own for own in whole.slow_hosts if is_chosen(own)]
    odd_gpus = [own for own in whole.odd_gpus if own.host in hosts]
    return replace(
        part,
        regressions=_joined(regressions, part.regressions, lambda own: tuple(own.updates)),
        slow_hosts=_joined(slow_hosts, part.slow_hosts, lambda own: own.host),
        odd_gpus=_joined(odd_gpus, part.odd_gpus, lambda own: (own.host, own.gpu)),
        hosts=[replace(own, silent=own.silent or own.host in silent) for own in part.hosts],
    )


def _joined(
    first: list[_Finding], second: list[_Finding], subject: Callable[[_Finding], object]
) -> list[_Finding]:
    known = set(map(subject, first))
    return first + [own for own in second if subject(own) not in known]
