"""Benchmarks are seldom run, so this notices when one has lost a name that it imports."""

import subprocess
import sys

from benchmarks.harness import ROOT

PROGRAM = """
import importlib, pkgutil, benchmarks
for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks."):
    try:
        if not module.name.endswith(("__main__", "_program")):
            importlib.import_module(module.name)
            print(module.name)
    except ModuleNotFoundError as error:
        # Such as PyTorch, which only `make bench` installs.
        if error.name.partition(".")[0] in ("aco", "benchmarks", "support"):
            raise
"""


def test_every_benchmark_can_be_imported():
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "benchmarks.serving" in done.stdout.split()
