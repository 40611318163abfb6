"""The `aco` command. Each subcommand imports its work when it runs, so that `--help` is quick."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from aco.cli.libraries import light_libraries
from aco.cli.running import exit_after, exit_with

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@contextmanager
def _few_collections() -> Iterator[None]:
    """Make garbage collection rare while a command runs.

    Imports and results make many objects and few cycles, so at the usual rate collections take a
    sixth of the time.
    """
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        # This makes the objects old. Otherwise the very next one would start a collection of all.
        gc.freeze()
        gc.unfreeze()
        gc.set_threshold(*usual)


def main() -> None:
    command = sys.argv[1] if len(sys.argv) > 1 else None
    with _few_collections(), light_libraries(command):
        if command == "import":
            from aco.cli.importing import plain_import

            if run := plain_import(sys.argv[2:]):
                exit_after(run, "aco")
        from aco.cli.app import COMMANDS, app_of

        # Typer builds the flags of every command that it is given, so give it only the one that
        # will run.
        exit_with(app_of([command] if command in COMMANDS else COMMANDS), "aco")
