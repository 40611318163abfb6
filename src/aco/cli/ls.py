from typing import Annotated

import typer

from aco.cli.lake_flags import HostFlag, LakePath, ModelFlag, ServiceFlag, Since
from aco.cli.options import Json
from aco.cli.output import console, print_json, progress_bar
from aco.errors import AcoError, closest

_SHOWN = 20
_MOST_INDENTED = 1000


def ls(
    lake: LakePath = None,
    since: Since = None,
    host: HostFlag = None,
    service: ServiceFlag = None,
    model: ModelFlag = None,
    kind: Annotated[
        str | None, typer.Option("--kind", metavar="KIND", help="Such as incident, run or import.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            "-n",
            min=0,
            metavar="N",
            help=f"The newest N; 0 for all. Default: {_SHOWN}, or all with --json.",
        ),
    ] = None,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Make the index afresh.")] = False,
    as_json: Json = False,
) -> None:
    """List the sessions of a lake, newest first."""
    from typing import get_args

    from aco.api.lake import open_lake
    from aco.present.terminal.listing import listing_document, print_listing
    from aco.store.lake.index import how_to_fill
    from aco.store.lake.since import parse_since
    from aco.store.metadata import Kind

    if kind not in (None, *get_args(Kind)):
        raise AcoError(f"no session is of kind {kind!r}", closest(str(kind), list(get_args(Kind))))
    since_ns = None if since is None else parse_since(since)
    with progress_bar() as progress:
        whole = open_lake(lake, progress, rebuild, for_listing=True)
    chosen = whole.where(host=host, service=service, model=model, kind=kind).since(since_ns)
    count = chosen.table.num_rows
    shown = chosen.newest(count if limit == 0 or (limit is None and as_json) else limit or _SHOWN)
    note = None
    if not count:
        total = whole.table.num_rows
        note = f"None of its {total:,} sessions matches." if total else how_to_fill(whole)
    if as_json:
        print_json(
            listing_document(shown, count, note), is_long=shown.table.num_rows > _MOST_INDENTED
        )
    else:
        print_listing(console(), shown, count, note)
