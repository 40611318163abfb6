"""40,000 names and spans 100,000 deep, against the same rows under one name or flat

python -m benchmarks.shapes [names] [depth] [recorded] [imported]     runs only those parts
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import ROOT, note, target

NAMES, DEPTH, BOUND = 40_000, 100_000, 3
SLA = "limits: {median: 1s, p99: 1s, error_rate: 1%}"
FORMATS = ("perfetto", "chrome", "otlp", "speedscope", "folded")


def record(shape, is_plain):
    """Each step is a request with a size and two nested spans. Or one step holds all the spans."""
    import time

    import aco

    with aco.record():
        if shape == "names":
            for number in range(NAMES):
                # The recorder keeps 32,768 names for a process, so steps and spans share theirs.
                name = f"/items/{0 if is_plain else number:05}"
                with aco.trace(name, items=number % 7 + 1), aco.span(name), aco.span("query"):
                    pass
                if number % 5000 == 0:
                    aco.flush()
        else:
            with aco.trace("request"):
                entered = []
                for _ in range(DEPTH):
                    entered.append(span := aco.span("call"))
                    span.__enter__()
                    if is_plain:
                        entered.pop().__exit__(None, None, None)
                for span in reversed(entered):
                    span.__exit__(None, None, None)
        # Long enough for some stacks to be sampled.
        with aco.trace("wait"):
            time.sleep(0.2)


def write_trace(path, shape, is_plain):
    """The like in a file of PyTorch's profiler, whose steps all have one name."""

    def event(name, start_us, length_us):
        place = {"pid": 1, "tid": 1, "ts": start_us, "dur": length_us}
        return {"ph": "X", "cat": "user_annotation", "name": name, **place}

    if shape == "names":
        events = [event(f"ProfilerStep#{n}", 100 * n, 90) for n in range(NAMES)]
        events += [event(f"part {0 if is_plain else n:05}", 100 * n + 1, 80) for n in range(NAMES)]
    else:
        events = [event("ProfilerStep#1", 0, 2 * DEPTH + 2)]
        for n in range(1, DEPTH + 1):
            events.append(
                event("call", 2 * n, 1) if is_plain else event("call", n, 2 * (DEPTH - n) + 1)
            )
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))


def cpu_s(folder, *arguments):
    """The CPU time of one command. A verdict or a breach may give it a status of 1 or 4."""
    places = {"ACO_OUT": "sessions", "ACO_SOCKET": "off", "PYTHONPATH": str(ROOT)}
    environment = os.environ | places | {"XDG_CACHE_HOME": str(folder / "cache")}
    with tempfile.TemporaryFile() as said:
        command = [sys.executable, "-m", *arguments]
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=said, stderr=said)
        _, status, usage = os.wait4(child.pid, 0)
        said.seek(0)
        text = said.read().decode()
        assert os.waitstatus_to_exitcode(status) in (0, 1, 4), text
        assert "Traceback" not in text, text
    return usage.ru_utime + usage.ru_stime


def commands(folder, shape, source, is_plain):
    """Yields each command's label and CPU time."""
    folder.mkdir()
    if source == "recorded":
        yield "recording", cpu_s(folder, "benchmarks.shapes", "record", shape, str(is_plain))
    else:
        write_trace(folder / "trace.json", shape, is_plain)
        yield "import", cpu_s(folder, "aco", "import", "trace.json")
    [session] = [str(file.parent) for file in folder.glob("sessions/**/session.json")]
    (folder / "sla.yaml").write_text(SLA)
    for label, arguments in {
        "show, first": ["show", session],
        "show, again": ["show", session],
        "report": ["report", session, "-o", "report.html"],
        "diff": ["diff", session, session],
        "check": ["check", session, "--sla", "sla.yaml"],
        "ls": ["ls"],
        "history": ["history"],
        "sql": ["sql", "SELECT name, count(*) FROM steps GROUP BY name LIMIT 5"],
        **{
            f"export, {name}": ["export", session, "--format", name, "-o", "exported"]
            for name in (FORMATS if source == "recorded" else FORMATS[:3])
        },
    }.items():
        yield label, cpu_s(folder, "aco", *arguments)
    shutil.rmtree(folder)


def run(*parts):
    shapes = {"names": f"{NAMES:,} names / one", "depth": f"{DEPTH:,} deep / flat"}
    sources = ["recorded", "imported"]
    with tempfile.TemporaryDirectory() as root:
        for shape in [own for own in shapes if own in parts] or shapes:
            for source in [own for own in sources if own in parts] or sources:
                note(f"{shapes[shape]}, {source}, in CPU time", "")
                sides = (
                    commands(Path(root, str(own)), shape, source, own) for own in (False, True)
                )
                for (label, odd_s), (_, plain_s) in zip(*sides, strict=True):
                    label = f"  {label} ({odd_s:.2f} s / {plain_s:.2f} s)"
                    target(label, odd_s / plain_s, "x", at_most=BOUND)


if __name__ == "__main__":
    if sys.argv[1:2] == ["record"]:
        record(sys.argv[2], sys.argv[3] == "True")
    else:
        run(*sys.argv[1:])
