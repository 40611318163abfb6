import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from aco.cli.options import Json, Out
from aco.cli.output import print_result, progress_bar
from aco.store.progress import Progress

# How long a thread that has parsed or written something waits for the GIL. Python's default, 5 ms,
# is longer than that work takes.
_SWITCH_INTERVAL_S = 1e-4


def import_(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Files or folders of one run or job.")
    ],
    keep_raw: Annotated[
        bool, typer.Option("--keep-raw", help="Copy the inputs into the session.")
    ] = False,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Make a session from other tools' traces and telemetry logs."""
    from aco.config.settings import resolve_settings
    from aco.jobs.import_ import import_files

    root = resolve_settings({"out": out}).out
    with progress_bar() as bar, _loading_meanwhile(bar, as_json) as progress:
        session = import_files(paths, root, keep_raw, progress)

    from aco.api.saved_results import SUMMARY
    from aco.api.session import saved_of

    if as_json and (saved := saved_of(session)) and (text := saved.read(SUMMARY)):
        print(text.decode())
    else:
        print_result(session.summary(), as_json)


@contextmanager
def _loading_meanwhile(progress: Progress, as_json: bool) -> Iterator[Progress]:
    """Load the rest of the command on another thread, once the block reports progress.

    That takes about as long as parsing 200 MB, and the parsers do not hold the GIL.
    """
    from concurrent.futures import Future, ThreadPoolExecutor, wait

    from aco.jobs.import_ import READING_THE_MODEL

    usual_s = sys.getswitchinterval()
    loading: list[Future[None]] = []

    def report(label: str, share: float) -> None:
        if not loading:
            # If this fails, it fails again where the module is needed.
            loading.append(thread.submit(_load_the_rest, as_json))
        # That needs the analyses too, and two threads that import one package can deadlock.
        if label == READING_THE_MODEL:
            wait(loading)
        progress(label, share)

    with ThreadPoolExecutor(1) as thread:
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        try:
            yield report
        finally:
            sys.setswitchinterval(usual_s)


def _load_the_rest(as_json: bool) -> None:
    for name in ("ingest.merge.tables", "api.session", "api.result_files"):
        import_module(f"aco.{name}")
    import_module("aco.analyze.fingerprints.rules").libraries()
    if not as_json:
        import_module("aco.present.terminal.summary")
