"""The fleet page. The whole lake is surveyed ahead of time, since that can take seconds."""

from dataclasses import dataclass, replace

import pyarrow.compute as pc

from aco.dashboard.catalog import Catalog, Snapshot
from aco.dashboard.refreshed import Refreshed
from aco.govern.fleet.result import Fleet
from aco.jobs.fleet import survey_fleet
from aco.present.terminal.fleet import findings
from aco.present.web.dashboard import page
from aco.present.web.heat import heat_maps
from aco.store.lake.index import Lake, how_to_fill
from aco.store.lake.since import parse_since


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

    def render(self, model: str | None, since: str | None) -> str:
        if model or since:
            snapshot = self._catalog.current()
            since_ns = parse_since(since) if since else None
            fleet = _survey(snapshot.lake.where(model=model).since(since_ns))
        else:
            survey, is_behind = self._whole.get()
            is_behind |= survey.snapshot.is_behind
            snapshot, fleet = replace(survey.snapshot, is_behind=is_behind), survey.fleet
        return page(
            "fleet",
            "Fleet",
            snapshot=snapshot,
            models=sorted(filter(None, pc.unique(snapshot.lake.table["model"]).to_pylist())),
            model=model,
            since=since,
            fleet=fleet,
            findings=fleet and [own[:2] for own in findings(fleet)],
            heat=fleet and heat_maps(fleet),
            how_to_fill=how_to_fill(snapshot.lake),
        )
