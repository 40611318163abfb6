"""The fleet page. The whole lake is surveyed ahead of time, since that can take seconds."""

from dataclasses import dataclass, replace

from aco.dashboard.catalog import Catalog, Snapshot
from aco.dashboard.fleet_findings import linked_findings, verdict_without_findings
from aco.dashboard.refreshed import Refreshed
from aco.dashboard.search import distinct, of_service, search_for, services_of
from aco.errors import AcoError
from aco.govern.fleet.part import with_findings_of_whole
from aco.govern.fleet.result import Fleet
from aco.jobs.fleet import survey_fleet
from aco.present.web.dashboard import page
from aco.present.web.heat import heat_maps
from aco.store.lake.index import Lake, how_to_fill
from aco.store.lake.since import parse_since

FILTERS = ("service", "model", "since")


@dataclass(frozen=True)
class _Survey:
    snapshot: Snapshot
    fleet: Fleet | None


def _survey(lake: Lake) -> Fleet | None:
    return survey_fleet(lake) if lake.table.num_rows else None


class FleetPage:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._whole = Refreshed(
            lambda: _Survey(catalog.last, _survey(catalog.last.lake)), self._again
        )

    def _again(self, last: _Survey) -> _Survey:
        """Survey the lake again, unless its index is unchanged."""
        snapshot = self._catalog.current()
        old, new = last.snapshot.lake.table, snapshot.lake.table
        is_same = new is old or new.equals(old)
        return _Survey(snapshot, last.fleet if is_same else _survey(snapshot.lake))

    def render(self, chosen: dict[str, str | None]) -> tuple[str, int]:
        service, model, since = (chosen[name] for name in FILTERS)
        try:
            since_ns = parse_since(since) if since else None
        except AcoError as error:
            return _page(self._catalog.last, chosen, problem=error), 422
        if since:
            snapshot = self._catalog.current()
            whole = _survey(snapshot.lake.since(since_ns))
        else:
            survey, is_behind = self._whole.get()
            is_behind |= survey.snapshot.is_behind
            snapshot, whole = replace(survey.snapshot, is_behind=is_behind), survey.fleet
        fleet = whole
        if service or model:
            fleet = _survey(of_service(snapshot.lake.where(model=model), service).since(since_ns))
            fleet = fleet and whole and with_findings_of_whole(fleet, whole, service, model)
        if not fleet:
            return _page(snapshot, chosen), 200
        html = _page(
            snapshot,
            chosen,
            fleet=fleet,
            findings=linked_findings(fleet),
            otherwise=verdict_without_findings(fleet),
            heat=heat_maps(fleet),
        )
        return html, 200


def _page(snapshot: Snapshot, chosen: dict[str, str | None], **content: object) -> str:
    table = snapshot.lake.table
    return page(
        "fleet",
        "Fleet",
        snapshot=snapshot,
        options={"service": distinct(services_of(table)), "model": distinct(table["model"])},
        chosen=chosen,
        search_for=search_for,
        how_to_fill=how_to_fill(snapshot.lake),
        **content,
    )
