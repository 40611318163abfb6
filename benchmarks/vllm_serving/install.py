"""Installs aco's wheel into vLLM's environment, and counts the versions that this changed."""

import subprocess
import sys

from benchmarks.harness import ROOT, note, target
from benchmarks.vllm_serving.environment import VERSIONS_FILE


def run(options):
    quiet = ["-q", "--disable-pip-version-check"]
    # With the flags of `make setup`, so that nothing is compiled again.
    build = ["--no-build-isolation", "-Cbuild-dir=build/extension", "-Ccmake.define.ACO_WERROR=ON"]
    wheels = options.folder / "wheel"
    command = [sys.executable, "-m", "pip", "wheel", *quiet, "--no-deps", "-w", wheels, *build]
    subprocess.run([*command, ROOT], check=True, cwd=ROOT)
    [wheel] = wheels.glob("*.whl")

    pip = [options.environment / "bin/python", "-m", "pip"]
    subprocess.run([*pip, "uninstall", *quiet, "-y", "aco-observatory"], capture_output=True)
    subprocess.run([*pip, "install", *quiet, "--no-compile", wheel], check=True)
    before = set((options.environment / VERSIONS_FILE).read_text().splitlines())
    after = set(subprocess.check_output([*pip, "freeze"], text=True).splitlines())
    note("packages: before, and added", f"{len(before)}, {len(after - before)}")
    for requirement in sorted(before - after):
        print(f"    no longer there: {requirement}")
    target("versions changed", len(before - after), at_most=0, digits=0)
