"""The peak memory of show, report, diff, check and the dashboard, on long sessions of any shape

python -m benchmarks.long_reports [recorded] [cap] [SHAPE ...]     measures only those
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from benchmarks import long_sessions
from benchmarks.harness import ROOT, target

ROWS, MOST_MB, MOST_MB_AT_THE_CAP = 10_000_000, 700, 1500
# Those of session_shapes.py. A child starts with its parent's peak, so that is not imported.
SHAPES = ("long-steps", "bare-steps", "one-span-steps", "threads", "pool", "attributes", "kernels")
ACO = [sys.executable, "-m", "aco"]


def judge(label, process, most_mb, statuses=(0,)):
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in statuses, f"{label} ended with {process.returncode}"
    label += f" ({usage.ru_utime + usage.ru_stime:.0f} s of CPU)"
    target(label, usage.ru_maxrss * 1024 / 1e6, " MB", at_most=most_mb, digits=0)


def forget_results(session):
    for file in session.glob(".saved-*"):
        file.unlink()


def command(label, most_mb, name, session, *more):
    """Runs a command on a session whose analysis is not saved."""
    forget_results(session)
    process = subprocess.Popen([*ACO, name, session, *more], stdout=subprocess.DEVNULL)
    judge(f"{label}: aco {name}", process, most_mb)


def diff(label, most_mb, session, scratch):
    """Reads two sides, then analyses one and writes its report."""
    new = Path(shutil.copytree(session, scratch / "new" / session.name, copy_function=os.link))
    forget_results(new)
    command(label, most_mb, "diff", session, new)
    assert (new / "report/report.html").exists()


def dashboard(label, most_mb, session, scratch):
    forget_results(session)
    flags = ["--port=0", "--json", "--socket", scratch / "no-daemon"]
    server = subprocess.Popen([*ACO, "dashboard", session.parent, *flags], stdout=subprocess.PIPE)
    try:
        url = json.loads(b"".join(iter(server.stdout.readline, b"}\n")) + b"}")["url"]
        with build_opener(ProxyHandler({})).open(
            f"{url}sessions/{session.name}", timeout=900
        ) as page:
            assert b'id="timeline"' in page.read()
    finally:
        server.terminate()
    judge(f"{label}: the dashboard's page", server, most_mb, statuses=(0, 143, -15))


def measure(name, scratch):
    if name == "recorded":
        label, session = "10M recorded spans", long_sessions.finished(scratch / "lake", ROWS)
        (limits := scratch / "sla.yaml").write_text("limits:\n  - p99: 10s\n")
        command(label, MOST_MB, "show", session)
        command(label, MOST_MB, "report", session)
        command(label, MOST_MB, "check", session, "--sla", limits, "--no-require-verdict")
        dashboard(label, MOST_MB, session, scratch)
        diff(label, MOST_MB, session, scratch)
    elif name == "cap":
        session = long_sessions.finished(scratch / "lake", long_sessions.CAP)
        command("at the cap", MOST_MB_AT_THE_CAP, "report", session)
        diff("at the cap", MOST_MB_AT_THE_CAP, session, scratch)
    else:
        writer = [
            sys.executable,
            "-m",
            "benchmarks.session_shapes",
            scratch / name,
            name,
            str(ROWS),
        ]
        subprocess.run(writer, cwd=ROOT, check=True)
        diff(f"10M, {name}", MOST_MB, scratch / name, scratch)


def run(*names):
    for name in names or ("recorded", "cap", *SHAPES):
        with tempfile.TemporaryDirectory() as scratch:
            measure(name, Path(scratch))


if __name__ == "__main__":
    run(*sys.argv[1:])
