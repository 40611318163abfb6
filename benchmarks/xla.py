"""Profiles of JAX and TensorFlow, beside what the xprof package makes of them

JAX and xprof run in the Python that ACO_XPROF_PYTHON names, or else in this one.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from aco.jobs.import_ import import_files
from benchmarks.families import CORPUS
from benchmarks.harness import note, target

PYTHON = os.environ.get("ACO_XPROF_PYTHON", sys.executable)
RECORD = """
import sys, jax, jax.numpy as jnp

@jax.jit
def model(weights, x):
    with jax.named_scope("mlp"):
        x = jax.lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x @ weights), x)
    with jax.named_scope("head"):
        return jax.nn.softmax(x)

arguments = jnp.ones((256, 256)), jnp.ones((128, 256))
model(*arguments).block_until_ready()
with jax.profiler.trace(sys.argv[1]):
    for step in range(10):
        with jax.profiler.StepTraceAnnotation("infer", step_num=step):
            model(*arguments).block_until_ready()
"""
ASK_XPROF = """
import json, sys
from xprof.convert.raw_to_tool_data import xspace_to_tool_data

tools = ("kernel_stats", "overview_page", "trace_viewer")
texts = {tool: xspace_to_tool_data([sys.argv[1]], tool, {})[0] for tool in tools}
print(json.dumps({tool: json.loads(text) for tool, text in texts.items()}))
"""


def python(program, argument):
    command = [PYTHON, "-c", program, argument]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def records(table):
    names = [column["id"] for column in table["cols"]]
    cells = ([cell["v"] for cell in row["c"]] for row in table.get("rows", []))
    return [dict(zip(names, row, strict=False)) for row in cells]


def from_xprof(file):
    """Times in ns: of each kernel, of each step, and of each HLO operator on the host."""
    tools = json.loads(python(ASK_XPROF, file))
    kernels, operators = Counter(), Counter()
    for row in records(tools["kernel_stats"]):
        kernels[row["kernel_name"]] += round(row["total_duration_us"] * 1000)
    for event in tools["trace_viewer"]["traceEvents"]:
        if "hlo_op" in event.get("args", {}):
            operators[event["args"]["hlo_op"]] += round(event["dur"] * 1000)
    # The last cell of a step's row is its whole time.
    steps = [round(row["c"][-1]["v"] * 1e6) for row in tools["overview_page"][1]["rows"]]
    return {"kernels": kernels, "steps": Counter(dict(enumerate(steps))), "operators": operators}


def from_aco(file, lake):
    session = import_files([file], lake, False, lambda *_: None)
    found = {}
    for table in ("kernels", "steps", "operators"):
        found[table] = Counter()
        for place, row in enumerate(session.table(table).to_pylist()):
            key = place if table == "steps" else row["name"]
            found[table][key] += row["end_ns"] - row["start_ns"]
    return found


def run():
    with tempfile.TemporaryDirectory() as scratch:
        python(RECORD, scratch)
        recorded = next(Path(scratch).rglob("*.xplane.pb"))
        # xprof writes beside its input.
        (folder := Path(scratch, "gpu")).mkdir()
        on_gpus = Path(shutil.copy(CORPUS.parent / "cases/recorded/gpu_worker.xplane.pb", folder))
        forms = {
            recorded: [recorded, *recorded.parent.glob("*.trace.json.gz")],
            on_gpus: [on_gpus],
        }
        worst = 0
        for source, files in forms.items():
            theirs = from_xprof(source)
            for file in files:
                ours = from_aco(file, f"{scratch}/lake")
                for table, times in theirs.items():
                    if times:
                        keys = times.keys() | ours[table].keys()
                        apart = sum(abs(times[key] - ours[table][key]) for key in keys)
                        worst = max(worst, share := 100 * apart / times.total())
                        note(f"{file.name}: {len(times)} {table}", f"{share:.4f}% apart")
        target("largest difference from xprof", worst, "%", at_most=0.1, digits=4)
