"""Running a command so that an error is one message and an exit status."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from aco.cli.output import print_error, reader_may_leave
from aco.errors import AcoError, HostError

if TYPE_CHECKING:
    import typer


def new_app() -> typer.Typer:
    import typer

    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def exit_with(app: typer.Typer, name: str) -> None:
    """Run the app and exit with its status. Any exception becomes one message."""
    exit_after(lambda: app(sys.argv[1:], prog_name=name, standalone_mode=False), name)


def exit_after(command: Callable[[], int | None], name: str) -> None:
    """As `exit_with`, for a command whose arguments have been parsed."""
    arguments = sys.argv[1:]
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    status: int | None = 0
    try:
        with reader_may_leave():
            status = command()
    except KeyboardInterrupt:
        status = 130
    except Exception as error:
        problem = _as_aco_error(error, name)
        status = problem.exit_status
        with reader_may_leave():
            print_error(problem, as_json="--json" in own)
    sys.exit(status or 0)


def _as_aco_error(error: Exception, name: str) -> AcoError:
    if isinstance(error, AcoError):
        return error
    if isinstance(error, OSError):
        place = f": {error.filename}" if error.filename else ""
        return HostError(f"{error.strerror or error}{place}", "Check free space and permissions.")
    # Typer does not export the class of its usage errors.
    if hasattr(error, "format_message"):
        command = getattr(getattr(error, "ctx", None), "command_path", name)
        return AcoError(error.format_message().rstrip("."), f"See `{command} --help`.")
    if isinstance(error, MemoryError):
        return HostError("there is not enough memory", "Free some, or use a larger host.")
    if sys.flags.dev_mode:
        raise error
    # Left to Python, it would exit with 1, and a gate would take that for a regression.
    return HostError(
        f"internal error: {error!r}",
        "Please report it, with the traceback that PYTHONDEVMODE=1 shows.",
    )
