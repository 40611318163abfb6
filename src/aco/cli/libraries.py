"""Sets up numpy and pyarrow for a command that only reads and writes data, before they load."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# These run no one else's code, and start no program that would inherit the settings.
_COMMANDS_ON_DATA = (
    *("import", "show", "report", "export", "baseline", "diff", "check", "history"),
    *("ls", "fleet", "upload", "dashboard"),
)
# OpenBLAS starts a thread for each core, and they spin. aco multiplies no large matrices.
_VARIABLES = {"OPENBLAS_NUM_THREADS": "1"}
# These pass batch after batch between Arrow, numpy and the native readers. With one heap for the
# three, each reuses what the others have freed.
_COMMANDS_WITH_ONE_HEAP = ("import", "show", "report", "baseline", "diff", "check", "dashboard")
# glibc's M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX. By default it gives a batch's memory
# back to the system, and pays a page fault for each 4 KiB of the next.
_HEAP_OPTIONS = {-1: 64 << 20, -3: 4 << 20, -8: 1}


class _NoPandas:
    """Hides pandas. Where it is installed pyarrow loads it, which takes 0.2 s and 40 MB."""

    @staticmethod
    def find_spec(name: str, *places: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("aco does not load pandas", name=name)


@contextmanager
def light_libraries(command: str | None) -> Iterator[None]:
    """Make the libraries quick to load, unless the command's process has other uses for them."""
    if command not in _COMMANDS_ON_DATA or "numpy" in sys.modules:
        yield
        return
    variables = dict(_VARIABLES)
    if command in _COMMANDS_WITH_ONE_HEAP and _set_heap_options():
        variables["ARROW_DEFAULT_MEMORY_POOL"] = "system"
    added = variables.keys() - os.environ.keys()
    os.environ.update({name: variables[name] for name in added})
    sys.meta_path.insert(0, _NoPandas)
    try:
        yield
    finally:
        sys.meta_path.remove(_NoPandas)
        for name in added:
            del os.environ[name]


def _set_heap_options() -> bool:
    """Returns False if the C library is not glibc."""
    import ctypes

    set_option = getattr(ctypes.CDLL(None), "mallopt", None)
    return bool(set_option and all(set_option(*option) for option in _HEAP_OPTIONS.items()))
