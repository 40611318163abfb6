"""The dashboard's pages. A page depends only on its address, so links can be shared."""

import re
import time
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from flask import Response, request, send_file

from aco.api.compare import compare
from aco.api.session import bundle_of
from aco.api.where import NarrowedSession
from aco.dashboard import fleet, history
from aco.dashboard.catalog import Catalog, status_of
from aco.dashboard.listing import NEWEST_FIRST, check_sort, list_page
from aco.errors import AcoError
from aco.govern.sla.evaluate import worst
from aco.jobs.daemon_requests import daemon_status
from aco.jobs.export import export_timeline
from aco.present.web.dashboard import address, frame, page, session_address
from aco.present.web.diff import diff_view
from aco.present.web.report import render_report
from aco.present.web.step_cards import AskedStep
from aco.present.words.gpu_findings import error_name
from aco.present.words.sla import describe
from aco.store.lake.entries import Entry
from aco.store.lake.index import Lake, how_to_fill
from aco.store.scratch import scratch_folder

_KEPT_PAGES = 8
_MOST_COMPARED = 100
# A page, and its status. A form with a mistake in it is shown again, with the problem.
Answer = tuple[str, int]


class Pages:
    def __init__(self, catalog: Catalog, socket: str | None) -> None:
        self._catalog, self._socket = catalog, socket
        self._session_page = lru_cache(_KEPT_PAGES)(self._render_session)
        self._fleet = fleet.FleetPage(catalog)

    def sessions(self) -> Answer:
        return self._listing("Sessions", None)

    def incidents(self) -> Answer:
        return self._listing("Incidents", "incident")

    def _listing(self, title: str, kind: str | None) -> Answer:
        snapshot, problem = self._catalog.current(), None
        table = snapshot.lake.where(kind=kind).table
        query, sort = request.args.get("q", ""), request.args.get("sort") or NEWEST_FIRST
        try:
            check_sort(sort)
        except AcoError as error:
            problem, sort = error, NEWEST_FIRST
        html = page(
            "sessions",
            title,
            snapshot=snapshot,
            total=table.num_rows,
            listing=list_page(self._catalog, table, query, sort, request.args.get("page", 1, int)),
            query=query,
            sort=sort,
            sides=_sides(),
            problem=problem,
            how_to_fill=how_to_fill(snapshot.lake),
        )
        return html, status_of(problem) if problem else 200

    def session(self, name: str) -> str:
        entry, step_id = self._catalog.entry(name), request.args.get("step", None, int)
        # A recorder can die without touching a file, so a live session's page is never kept.
        if entry.status == "recording":
            return self._render_session(entry.id, step_id, None)
        return self._session_page(entry.id, step_id, self._catalog.state(entry))

    def _render_session(self, session_id: str, step_id: int | None, state: object) -> str:
        """Render a session's report. `state` is unused here: it is part of the cache's key."""
        entry, actions = self._catalog.entry(session_id), {}
        if before := _the_one_before(self._catalog.last.lake, entry):
            actions["Compare with the one before"] = address("/diff", base=before, new=entry.id)
        if entry.steps:
            work = {"service": entry.service or (None if entry.model else entry.title)}
            work["host"] = entry.host if entry.recorded else None
            actions["History"] = address("/history", model=entry.model, **work)
        actions["Download for Perfetto"] = session_address(entry.id, "perfetto")
        menu = frame("Incidents" if entry.kind == "incident" else "Sessions")
        read_ns, opened = time.time_ns(), self._catalog.open(entry)
        bundle, asked = bundle_of(opened), None
        if step_id is not None and abs(step_id) < 2**63:
            narrowed = NarrowedSession(bundle, np.array([step_id]), {"step_id": step_id})
            asked = AskedStep(step_id, narrowed.summary())
        frame_of_page = menu | {"actions": actions, "read_ns": read_ns}
        return render_report(bundle, opened.summary(), asked, **frame_of_page).html

    def perfetto(self, name: str) -> Response:
        entry = self._catalog.entry(name)
        with scratch_folder() as scratch:
            export_timeline(self._catalog.open(entry), Path(scratch, "trace"), "perfetto")
            # The open file outlives its folder, and the server closes it once it is sent.
            stream = Path(scratch, "trace").open("rb")  # noqa: SIM115
        file_name = re.sub(r"[^\w-]", "_", entry.id, flags=re.ASCII)[:100] + ".pftrace"
        return send_file(stream, "application/octet-stream", True, file_name)

    def diff(self) -> Answer:
        sides, step, catalog = _sides(), request.args.get("step", ""), self._catalog
        form = {"sides": sides, "step": step}
        if not any(sides.values()):
            return page("diff", "Diff", **form), 200
        try:
            for side, names in sides.items():
                if not names:
                    raise AcoError(f"the {side} side has no session", "Give it at least one.")
                if len(names) > _MOST_COMPARED:
                    raise AcoError(f"a side has over {_MOST_COMPARED} sessions", "Use `aco diff`.")
            base, new = (
                [catalog.open(catalog.entry(own)) for own in names] for names in sides.values()
            )
            verdict = compare(base, new, steps=[step] if step else [])
        except AcoError as error:
            return page("diff", "Diff", problem=error, **form), status_of(error)
        diff = diff_view(verdict)
        report = session_address(verdict.new_sessions[-1])
        links = {label: report + own for label, own in diff.links_within(lambda _: True).items()}
        diff = replace(diff, finding=replace(diff.finding, links=links))
        return page("diff", "Diff", diff=diff, report=report, has_panel=lambda _: True, **form), 200

    def history(self) -> str:
        return history.history_page(self._catalog.current(), _chosen(*history.FILTERS))

    def fleet(self) -> Answer:
        return self._fleet.render(_chosen(*fleet.FILTERS))

    def live(self) -> str:
        try:
            status = daemon_status(self._socket)
        except AcoError as error:
            return page("live", "Live", unreachable=error, read_ns=time.time_ns())
        words = {"describe": describe, "worst": worst, "error_name": error_name}
        return page("live", "Live", status=status, read_ns=time.time_ns(), **words)


def _chosen(*names: str) -> dict[str, str | None]:
    return {name: request.args.get(name) or None for name in names}


def _sides() -> dict[str, list[str]]:
    """The sessions that the address names for each side of a comparison."""
    return {
        side: list(dict.fromkeys(" ".join(request.args.getlist(side)).replace(",", " ").split()))
        for side in ("base", "new")
    }


def _the_one_before(lake: Lake, entry: Entry) -> str | None:
    """The id of the latest earlier session that ran the same work, if there is one."""
    if not entry.steps:
        return None
    # An incident is only an excerpt, so its baseline is the ordinary record of its service.
    kind = "rolling" if entry.kind == "incident" else entry.kind
    same = {name: getattr(entry, name) for name in ("host", "service", "model", "title")}
    like = lake.where(kind=kind, **same).table
    like = like.filter(pc.less(like["start_wall_ns"], entry.start_wall_ns))
    for name in ("service", "model"):
        like = like if same[name] else like.filter(pc.is_null(like[name]))
    steps = like["steps"].combine_chunks()
    has_step = pc.equal(steps.flatten().field("name"), entry.steps[0].name)
    rows = steps.value_parent_indices().filter(has_step)
    return str(like["id"][rows[-1].as_py()]) if len(rows) else None
