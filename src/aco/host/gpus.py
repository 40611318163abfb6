"""Which GPUs this host has, found without loading any vendor's library.

`import aco` loads this, so it imports nothing but `os`.
"""

import os

# A device file that each vendor's driver makes.
_DRIVER_FILES = {"rocm": "dev/kfd", "cuda": "dev/nvidiactl"}
NO_GPU = "this host has no AMD or NVIDIA GPU"
HOW_TO_GET_KERNELS = "outside `aco record` and aco.record(), kernels need ACO_KERNELS=1"


class Unavailable(Exception):
    """A back end cannot trace here. The message says why, and how to fix it."""


def host_root_path() -> str:
    """The folder that holds the host's /dev and /sys, which a container may mount elsewhere."""
    return os.path.normpath(os.environ.get("ACO_HOST_ROOT") or "/")


def vendors() -> list[str]:
    """The GPU platforms, "rocm" and "cuda", whose driver is present."""

    def exists(file: str) -> bool:
        return os.path.exists(os.path.join(host_root_path(), file))

    found = [vendor for vendor, file in _DRIVER_FILES.items() if exists(file)]
    # WSL has one device file for every vendor.
    if not found and exists("usr/lib/wsl/lib/libcuda.so.1"):
        return ["cuda"]
    return found


def why_no_kernels(kernels_setting: bool | None) -> str:
    """The reason that a session gives for having no kernels, until a process reports on them."""
    if kernels_setting is False:
        return "the kernels setting is off"
    if not vendors():
        return NO_GPU
    return "no process of the session traced kernels" + f"; {HOW_TO_GET_KERNELS}" * (
        kernels_setting is None
    )
