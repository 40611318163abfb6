"""Makes aco a tool of rocprofiler-sdk, in this process or in a program that `aco record` starts.

ROCm aborts a process in which a tool is announced and the SDK then fails to load, so nothing is
announced until it has loaded.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aco.collect.gpu import rocm_faults
from aco.collect.gpu.rocm_search import (
    HIP,
    REGISTER,
    SDK_VARIABLE,
    find_sdk,
    is_of_amds_wheels,
    is_of_framework,
    library_in,
    loaded,
    sdk_for,
    sdk_for_this_process,
)
from aco.host.gpus import Unavailable

__all__ = ["arm", "child_environment", "find_sdk"]

_BACK_END = "libaco_rocm.so"
_TOOLS_VARIABLE = "ROCP_TOOL_LIBRARIES"
_ARM_EARLIER = (
    "Run the program under `aco record`, or set ACO_KERNELS=1 and import aco before the framework."
)


class _Registration(ctypes.Structure):
    """The start of rocprofiler_register_registration_info_t."""

    _fields_ = (("size", ctypes.c_size_t), ("common_name", ctypes.c_char_p))


_Visitor = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_Registration), ctypes.c_void_p)


def arm(libraries: Path) -> None:
    """Add the ROCm back end in the folder `libraries` to the hub, or raise Unavailable."""
    path = libraries / _BACK_END
    if (back_end := _if_loaded(path)) and back_end.aco_rocm_called_by_sdk():
        return
    _require_tools_enabled()
    runtimes = _registered_runtimes()
    if "hsa" in runtimes:
        raise Unavailable(f"the ROCm runtime started before aco was armed. {_ARM_EARLIER}")
    sdk_path = sdk_for_this_process()
    rocm_faults.require_safe_queues(sdk_path)
    with _restoring_variables():
        _load_hip_unobserved(sdk_path)
        sdk, version = _load_sdk(sdk_path)
        for name, value in rocm_faults.safe_environment(version).items():
            os.putenv(name, value)
        back_end = ctypes.CDLL(str(path))
        back_end.aco_rocm_expect_sdk()
        initialized = ctypes.c_int()
        sdk.rocprofiler_is_initialized(ctypes.byref(initialized))
        # Configuring now locks out the tools that are yet to be loaded, so it is done only to spare
        # a slow search, and never for a framework that brings the SDK for a profiler of its own.
        is_slow = rocm_faults.searches_slowly(version) and not is_of_framework(sdk_path)
        if initialized.value or is_slow:
            _configure_now(sdk, back_end)
        # A global `rocprofiler_configure` is the announcement that the runtimes look for.
        ctypes.CDLL(str(path), os.RTLD_GLOBAL)
    back_end.aco_rocm_arm()
    if "hip" in runtimes and not initialized.value:
        message = f"HIP was loaded before aco was armed, so its calls are missing. {_ARM_EARLIER}"
        back_end.aco_rocm_warn(message.encode())


def child_environment(libraries: Path, command: list[str]) -> dict[str, str]:
    """The variables that make `command` load the back end by itself. Raises Unavailable."""
    # Imported here, because arm() runs inside the host program and has no use for subprocess.
    from aco.collect.gpu.rocm_child import import_path_of, version_loaded_elsewhere

    _require_tools_enabled()
    back_end = libraries / _BACK_END
    if ":" in str(back_end):
        raise Unavailable(f"ROCm cannot load {back_end}. Install aco in a path without a colon.")
    sdk = sdk_for(import_path_of(command))
    rocm_faults.require_safe_queues(sdk)
    version = version_loaded_elsewhere(sdk, back_end)
    _require_supported(sdk, version)
    tools = [*os.environ.get(_TOOLS_VARIABLE, "").split(":"), str(back_end)]
    return {
        # ROCm 7.0 skips an entry that no colon follows.
        _TOOLS_VARIABLE: "".join(f"{tool}:" for tool in dict.fromkeys(tools) if tool),
        # For a process that has no SDK of its own, and might not find this one by its name.
        SDK_VARIABLE: str(sdk),
        **rocm_faults.safe_environment(version),
        **(_startup_path() if is_of_amds_wheels(sdk) else {}),
    }


def _startup_path() -> dict[str, str]:
    """Makes each Python run the file that keeps PyTorch's profiler working beside aco."""
    folders = [str(Path(__file__).with_name("rocm_startup")), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": ":".join(filter(None, folders))}


def _if_loaded(path: Path) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(str(path), os.RTLD_NOLOAD)
    except OSError:
        return None


def _require_tools_enabled() -> None:
    value = os.environ.get("ROCPROFILER_REGISTER_ENABLED", "")
    if rocm_faults.is_switched_off(value):
        raise Unavailable(f"ROCPROFILER_REGISTER_ENABLED={value} hides all tools. Unset it.")


def _require_supported(sdk: Path, version: tuple[int, ...]) -> None:
    if version[0] != 1:
        fix = "Install ROCm 7 or later." if version[0] < 1 else "Upgrade aco."
        raise Unavailable(
            f"{sdk} is version {'.'.join(map(str, version))} and aco needs 1.x. {fix}"
        )


def _registered_runtimes() -> set[str]:
    """The names of the ROCm runtimes that have already started in this process.

    Each looks for tools only once, when it registers. HSA, which owns the queues, does so last.
    """
    names = set()

    def note(registration: "ctypes._Pointer[_Registration]", _: int) -> int:
        names.add(registration.contents.common_name.decode())
        return 0

    register = (path := loaded(REGISTER)) and _if_loaded(path)
    if iterate := getattr(register, "rocprofiler_register_iterate_registration_info", None):
        iterate(_Visitor(note), None)
    return names


def _load_hip_unobserved(sdk: Path) -> None:
    """Loads the HIP of AMD's wheels while no tool is announced, as `import torch` would later.

    Loading it looks for tools, once. With aco announced by then, the SDK would start before
    PyTorch's profiler is there to be found, and before a server forks its workers. This way it
    starts at the first HIP call.
    """
    is_announced = os.environ.get(SDK_VARIABLE) or os.environ.get(_TOOLS_VARIABLE)
    if is_of_amds_wheels(sdk) and not is_announced and not loaded(HIP):
        with suppress(OSError):
            if hip := library_in(sdk.parent, HIP):
                ctypes.CDLL(str(hip), os.RTLD_GLOBAL)


def _load_sdk(path: Path) -> tuple[ctypes.CDLL, tuple[int, ...]]:
    """Load the SDK with global symbols. Returns it and its version, or raises Unavailable."""
    try:
        # ROCm 7.2's SDK needs the register library of its own folder to be loaded first.
        if register := loaded(REGISTER) or library_in(path.parent, REGISTER):
            ctypes.CDLL(str(register), os.RTLD_GLOBAL)
        parts = [ctypes.c_uint32() for _ in range(3)]
        ctypes.CDLL(str(path)).rocprofiler_get_version(*map(ctypes.byref, parts))
        version = tuple(part.value for part in parts)
        _require_supported(path, version)
        # The register library takes a global SDK before it searches for one.
        return ctypes.CDLL(str(path), os.RTLD_GLOBAL), version
    except (OSError, AttributeError) as error:
        raise Unavailable(f"{path} does not load: {error}. Reinstall rocprofiler-sdk.") from None


def _configure_now(sdk: ctypes.CDLL, back_end: ctypes.CDLL) -> None:
    """Register the back end with the SDK now, instead of waiting for a runtime to find it."""
    sdk.rocprofiler_force_configure(back_end.rocprofiler_configure)
    # This can succeed after another tool has configured the SDK, but only since ROCm 7.14.
    if not back_end.aco_rocm_called_by_sdk():
        raise Unavailable(
            "another tool, such as PyTorch's profiler, configured rocprofiler-sdk before aco was "
            f"armed. {_ARM_EARLIER}"
        )


@contextmanager
def _restoring_variables() -> Iterator[None]:
    """Restore two variables that the SDK sets with setenv.

    A child process that uses another ROCm would abort if it inherited them.
    """
    # Read with C's getenv: os.environ lacks values that the SDK set for another tool, which that
    # tool depends on.
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    names = (b"ROCPROFILER_REGISTER_FORCE_LOAD", SDK_VARIABLE.encode())
    before = {name: getenv(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.unsetenv(name)
            else:
                os.putenv(name, value)
