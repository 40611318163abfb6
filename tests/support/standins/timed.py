"""The stand-ins with timing events, and a stand-in PyTorch on top of them."""

import fcntl
import hashlib
import subprocess
from pathlib import Path

from support.standins import cuda, rocm

_HERE = Path(__file__).parent
VENDORS = ["cuda", "hip"]


def environment(vendor):
    """The variables under which a program can `import torch` and `import gpu`."""
    variables = {"PYTHONPATH": f"{_HERE}:{_HERE / 'framework'}", "ACO_GPU_HZ": "0"}
    if vendor == "cuda":
        return variables | cuda.environment()
    return variables | rocm.environment() | {"STANDIN_RUNTIME": str(_hip())}


def _hip():
    runtime, source = rocm.libraries() / rocm.RUNTIME, _HERE / "events/hip.cpp"
    text = b"".join(path.read_bytes() for path in sorted(source.parent.iterdir()))
    folder = rocm.libraries().with_name(f"events-{hashlib.sha256(text).hexdigest()[:12]}")
    library = folder / "libamdhip64.so.7"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            flags = ["-std=c++17", "-O2", "-shared", "-fPIC", "-pthread", "-D__HIP_PLATFORM_AMD__"]
            files = ["-isystem", rocm.headers(), source, runtime, "-o", folder / "partial"]
            subprocess.run(["c++", *flags, *files, f"-Wl,-soname,{library.name}"], check=True)
            (folder / "partial").rename(library)
    return library
