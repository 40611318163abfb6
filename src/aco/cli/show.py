from typing import Annotated

import typer

from aco.cli.options import Json, SessionPath
from aco.cli.output import print_result

Where = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=VALUE",
        help="Show only the steps with this attribute. It can be repeated, and searches a lake.",
    ),
]


def show(session: SessionPath, where: Where = None, as_json: Json = False) -> None:
    """Print a session's summary."""
    if where:
        from aco.api.where import open_where
        from aco.store.attributes import parse_conditions

        opened = open_where(session, parse_conditions(where))
    else:
        from aco.api.session import open_session

        opened = open_session(session)
    print_result(opened.summary(), as_json)
