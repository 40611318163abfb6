"""Stand-ins for the vendors' module APIs and compilers, over their stand-in runtimes.

They test the logic of the self-test and the calibration. What is measured through them says
nothing of a GPU.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from support.programs import ROOT, need, run
from support.standins import cuda, rocm

SOURCES = Path(__file__).with_suffix("")
BUILDS = Path(__file__).parents[3] / "build/standins"


def environment(vendor):
    """The variables under which the self-test finds that vendor's GPU, runtime and compiler."""
    variables = {"rocm": rocm, "cuda": cuda}[vendor].environment()
    folder = _libraries(vendor, variables["STANDIN_RUNTIME"])
    return variables | {"LD_LIBRARY_PATH": f"{folder}:{variables['LD_LIBRARY_PATH']}"}


def compiled(vendor, compiler, architecture, source="known_kernels.SOURCE", status=0):
    program = (
        "from aco.lab.gpu.compiler import compile_source\n"
        "from aco.lab.selftest import known_kernels\n"
        f"code = compile_source({vendor!r}, {str(compiler)!r}, {source}, {architecture!r})\n"
        "open('code', 'wb').write(code)"
    )
    result = run([sys.executable, "-c", program], status, timeout=300)
    return result.stderr if status else Path("code").read_bytes()


def real_hip():
    """The folder of a real HIP's libraries."""
    prefix = Path(os.environ.get("ROCM_PATH") or ROOT / "build/hip")
    if not (prefix / "lib/libhiprtc.so").exists():
        need(shutil.which("micromamba"), "ROCM_PATH, or micromamba to install HIP")
        create = ["micromamba", "create", "-y", "-p", ROOT / "build/hip", "-c", "conda-forge"]
        run([*create, "hip-runtime-amd=6.3.3"], timeout=1800)
        prefix = ROOT / "build/hip"
    return prefix / "lib"


@cache
def _libraries(vendor, runtime):
    files = [*sorted(SOURCES.iterdir()), Path(__file__), Path(runtime)]
    key = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]
    folder = BUILDS / f"selftest-{vendor}-{key}"
    if not folder.exists():
        partial = Path(tempfile.mkdtemp(dir=BUILDS))
        (_build_hip if vendor == "rocm" else _build_cuda)(partial, Path(runtime))
        partial.rename(folder)
    return folder


def _build_hip(folder, runtime):
    flags = ["-D__HIP_PLATFORM_AMD__", "-isystem", rocm.headers(), runtime]
    _compile("hip.cpp", folder / "libamdhip64.so.7", *flags)
    _compile("rtc.cpp", folder / "libhiprtc.so.7")
    _compile("blas.cpp", folder / "librocblas.so.5", "-isystem", cuda.WHEELS / "include")


def _build_cuda(folder, runtime):
    # The stand-in driver has libcuda's name already. Under another, it can be this one's base.
    base = folder / "libbase.so.1"
    base.write_bytes(runtime.read_bytes().replace(b"libcuda.so.1\0", b"libbase.so.1\0"))
    _compile("cuda.cpp", folder / "libcuda.so.1", "-isystem", cuda.WHEELS / "include", base)
    _compile("rtc.cpp", folder / "libnvrtc.so.13")
    _compile("blas.cpp", folder / "libcublas.so.13", "-isystem", cuda.WHEELS / "include")


def _compile(source, library, *flags):
    compiler = ["c++", "-std=c++17", "-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
    subprocess.run([*compiler, SOURCES / source, *flags, "-o", library], check=True)
