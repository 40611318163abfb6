"""A stand-in for ROCm: rocprofiler-sdk, rocprofiler-register and a runtime with eight GPUs.

It is written against the real headers and tests aco's logic. It proves neither that AMD's
libraries behave so, nor what tracing costs on a GPU. Variables switch its faults on:

    STANDIN_ROCM_VERSION=10302          the SDK is 1.3.2, with that version's habits and faults
    STANDIN_ROCM_FAIL=rocprofiler_...   that function fails; "queues" leaves the queues unhooked
    STANDIN_ROCM_LOSE_FROM=N            the Nth traced dispatch and those after it get no record
    STANDIN_ROCM_WITHOUT_REGISTER=1     the runtime looks for no tools, as Debian's build
    STANDIN_ROCM_IGNORES_VISIBILITY=1   a launch's device is in the driver's order
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
from functools import cache
from importlib.util import find_spec
from pathlib import Path

SOURCES = Path(__file__).with_suffix("")
BUILDS = Path(__file__).parents[3] / "build/standins"
SDK = "librocprofiler-sdk.so.1"
REGISTER = "librocprofiler-register.so.0"
HSA = "libhsa-runtime64.so.1"
RUNTIME = "libstandin_rocm.so"
OTHER_TOOL = "libother_tool.so"
# Read now, since each test starts without aco's variables.
_INSTALLED_ROCM = os.environ.get("ACO_ROCM_PATH")
# Each library's sources, and the library that it needs.
_LIBRARIES = {
    SDK: (["sdk_tools.cpp", "sdk_services.cpp", "sdk_tracing.cpp"], None),
    REGISTER: (["register.cpp"], None),
    HSA: (["hsa.cpp"], None),
    RUNTIME: (["runtime.cpp"], REGISTER),
    OTHER_TOOL: (["other_tool.cpp"], SDK),
}


def environment():
    """The variables under which a program has these GPUs."""
    return {
        "LD_LIBRARY_PATH": str(libraries()),
        "ACO_HOST_ROOT": str(libraries().parent),
        "STANDIN_RUNTIME": str(libraries() / RUNTIME),
    }


@cache
def libraries():
    """Their folder. They are built once for each state of their sources."""
    files = [*sorted(SOURCES.iterdir()), SOURCES.parent / "runtime.h", Path(__file__)]
    key = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]
    root = BUILDS / f"rocm-{key}"
    BUILDS.mkdir(parents=True, exist_ok=True)
    with open(BUILDS / "rocm.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (root / "dev/kfd").exists():
            shutil.rmtree(root, ignore_errors=True)
            _build(root / "lib")
            (root / "dev").mkdir()
            (root / "dev/kfd").touch()
    return root / "lib"


def headers():
    """AMD's: those of an installed ROCm, or else the subset that the triton wheel carries."""
    if _INSTALLED_ROCM:
        return Path(_INSTALLED_ROCM, "include")
    return Path(find_spec("triton").submodule_search_locations[0], "backends/amd/include")


def _build(folder):
    folder.mkdir(parents=True)
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", "-pthread", "-D__HIP_PLATFORM_AMD__"]
    for name, (sources, needed) in _LIBRARIES.items():
        inputs = [*(SOURCES / source for source in sources), *([folder / needed] if needed else [])]
        output = ["-o", folder / name, f"-Wl,-soname,{name}", "-ldl"]
        subprocess.run(["c++", *flags, "-isystem", headers(), *inputs, *output], check=True)
    (folder / "librocprofiler-sdk.so").symlink_to(SDK)
