import subprocess
import sys
from pathlib import Path

from support.traces import EPOCH_US, kernel, write_trace


def test_an_import_loads_no_pandas_and_prints_what_show_does():
    # `python -m` puts the current folder first on the path, so this one would be found.
    Path("pandas.py").write_text("raise SystemExit('pandas was imported')")
    write_trace("trace.json", [kernel("gemm", EPOCH_US, 7)])
    outputs = [
        subprocess.check_output([sys.executable, "-m", "aco", *command, "--json"], timeout=120)
        for command in (["import", "trace.json"], ["show", "latest"])
    ]
    assert b'"total_ns": 7000' in outputs[0]
    assert outputs[0] == outputs[1]
