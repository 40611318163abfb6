"""Runs `aco import`. It is apart from the command's flags, so that it can start without Typer."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path

from aco.cli.output import print_result, progress_bar
from aco.store.progress import Progress

# How long a thread that has parsed or written something waits for the GIL. Python's default, 5 ms,
# is longer than that work takes.
_SWITCH_INTERVAL_S = 1e-4


def plain_import(arguments: Sequence[str]) -> Callable[[], None] | None:
    """The import that these arguments ask for, or None if they need Typer, as any mistake does.

    Typer takes 0.15 s to start, which is a sixth of importing 200 MB.
    """
    paths, out, flags = [], None, set()
    words = iter(arguments)
    for word in words:
        if word in ("--json", "--keep-raw"):
            flags.add(word)
        elif word == "--out" and (folder := next(words, None)):
            out = Path(folder)
        elif word.startswith("-") or not os.access(word, os.R_OK):
            return None
        else:
            paths.append(Path(word))
    if not paths or (out and os.path.exists(out) and not os.access(out, os.R_OK)):
        return None
    return partial(run_import, paths, "--keep-raw" in flags, out, "--json" in flags)


def run_import(paths: list[Path], keep_raw: bool, out: Path | None, as_json: bool) -> None:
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
    for name in ("aco.ingest.merge.tables", "pyarrow.acero", "numpy.ma", "aco.api.session"):
        import_module(name)
    import_module("aco.api.result_files")
    from aco.analyze.fingerprints import rules
    from aco.analyze.twin.ceilings import datasheet

    # Each reads its file of rules, and compiles their patterns.
    rules.libraries()
    rules.families()
    datasheet("")
    if not as_json:
        import_module("aco.present.terminal.summary")
