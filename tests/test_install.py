"""Each way to install from source gives a package that works away from the checkout."""

import shutil
import sys
from pathlib import Path

import pytest
from support.programs import ROOT, need, run

pytestmark = pytest.mark.full

MOST_BUILD_REQUIREMENTS_MB = 600


def works_once_installed(requirement):
    run([sys.executable, "-m", "venv", "venv"])
    (scratch := Path("scratch").absolute()).mkdir()
    run(["venv/bin/pip", "install", "--no-clean", requirement], timeout=3000, TMPDIR=scratch)
    size_bytes = sum(path.lstat().st_size for path in scratch.glob("pip-build-env-*/**/*"))
    shutil.rmtree(scratch)
    assert 0 < size_bytes < MOST_BUILD_REQUIREMENTS_MB * 10**6
    printed = run(["venv/bin/aco", "demo", "--runs=1", "--iterations=20"]).stdout
    location = run(["venv/bin/python", "-c", "import aco; print(aco.__file__)"]).stdout
    return "report.html" in printed and location.startswith(str(Path("venv").absolute()))


def test_from_the_checkout():
    assert works_once_installed(f"{ROOT}[onnx]")


def test_from_a_git_url():
    need(shutil.which("git") and (ROOT / ".git").exists(), "git and a git checkout")
    # The pip that Python 3.11 ships refuses a URL without a host.
    assert works_once_installed(f"aco-observatory[onnx] @ git+file://localhost{ROOT}")


def test_from_the_sdist():
    run([sys.executable, "-m", "build", "--sdist", "--outdir", "dist", ROOT], timeout=900)
    [sdist] = Path("dist").glob("*.tar.gz")
    assert works_once_installed(f"{sdist}[onnx]")
