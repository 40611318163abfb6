"""Run by each Python that `aco record` starts with AMD's `rocm` wheels. It does not import aco.

`import torch` loads those wheels' HIP through ctypes, before PyTorch's own libraries. Loading HIP
looks for tools, once. If it found aco, rocprofiler-sdk would start before PyTorch's profiler is
there to be found. So aco is hidden during that one load, and is found at the first HIP call.
"""

import ctypes
import os
import sys
from contextlib import suppress
from typing import Any

_ANNOUNCEMENTS = ("ROCP_TOOL_LIBRARIES", "ROCPROFILER_REGISTER_LIBRARY")
_load = ctypes.CDLL.__init__


def _load_hip_unobserved(library: ctypes.CDLL, name: Any, *arguments: Any, **options: Any) -> None:
    is_hip = "libamdhip64.so" in str(name)
    hidden = {key: os.environ.pop(key) for key in _ANNOUNCEMENTS if is_hip and key in os.environ}
    try:
        _load(library, name, *arguments, **options)
    finally:
        os.environ.update(hidden)


ctypes.CDLL.__init__ = _load_hip_unobserved  # type: ignore[assignment, method-assign]

# The program's own sitecustomize, which this file stands in front of, runs too.
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_this_module = sys.modules.pop(__name__)
with suppress(ModuleNotFoundError):
    __import__(__name__)
sys.modules.setdefault(__name__, _this_module)
