import json
from pathlib import Path
from typing import Annotated

import typer

from aco.cli.options import Json, SessionPath
from aco.cli.output import console, lab_parts, print_json, print_result, print_session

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

        print_result(open_where(session, parse_conditions(where)).summary(), as_json)
        return
    from aco.api.session_names import folder_of

    (_show_json if as_json else _show_text)(folder_of(session))


# These two import pyarrow and the analyses only if what they print has not been saved.


def _show_json(folder: Path) -> None:
    from aco.api.saved_results import SUMMARY, saved_now

    saved = saved_now(folder)
    if not (text := saved and saved.read(SUMMARY)):
        from aco.api.session import open_session

        print_result(open_session(folder).summary(), as_json=True)
    elif parts := lab_parts(folder):
        print_json(json.loads(text) | parts)
    else:
        print(text.decode())


def _show_text(folder: Path) -> None:
    from aco.api.saved_results import saved_now

    terminal, saved = console(), saved_now(folder)
    name = "terminal" if terminal.is_terminal else "text"
    options = terminal.width, terminal.encoding, terminal.color_system, terminal.no_color
    if not (text := saved and saved.read(name, options)):
        from aco.api.session import open_session, saved_of

        opened = open_session(folder)
        with terminal.capture() as capture:
            print_session(terminal, opened.summary())
        text = capture.get().encode(errors="surrogatepass")
        if saved := saved_of(opened):
            saved.write(name, text, options)
    print(text.decode(errors="surrogatepass"), end="")
