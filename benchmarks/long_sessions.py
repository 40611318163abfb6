"""Long sessions for the benchmarks that read them, recorded by the real recorder.

python -m benchmarks.long_sessions FOLDER SPANS     prints the session's folder; SPANS may be `cap`
"""

import os
import random
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import ROOT

# In place of a number of spans: go on until the default size cap has removed the oldest records.
CAP = "cap"
LAYERS = 16
SPANS_A_STEP = 2 + 3 * LAYERS
STEPS_A_BATCH = 500


def serve(steps, chance):
    """Requests of three kinds, each with attributes and 50 spans that nest three deep."""
    import aco

    layers = [f"layer_{number % 4}" for number in range(LAYERS)]
    for _ in range(steps):
        name = chance.choice(("chat", "chat", "embed", "rank"))
        request_id, tokens = f"{chance.getrandbits(48):012x}", chance.randrange(8, 512)
        with aco.trace(name, request_id=request_id, prompt_tokens=tokens) as step:
            with aco.span("tokenize"):
                if chance.random() < 0.001:
                    sum(range(50_000))
            with aco.span("forward"):
                for layer in layers:
                    with aco.span(layer):
                        with aco.span("attention"):
                            pass
                        with aco.span("mlp"):
                            pass
    return step


def fill(spans):
    """Record that many spans in this process, and lose none. Returns the session's folder."""
    import aco

    chance = random.Random(0)
    left, first_segment = (sys.maxsize if spans == CAP else int(spans) // SPANS_A_STEP), None
    while True:
        serve(min(left, STEPS_A_BATCH), chance)
        left -= STEPS_A_BATCH
        # Waiting for the drain keeps the rings from filling on a busy host.
        folder = aco.flush()
        first_segment = first_segment or min(folder.glob("spool/*.segment"))
        if left <= 0 or not first_segment.exists():
            return folder


@contextmanager
def live(root, spans):
    """A program that has recorded that many spans under `root`, and is still running.

    Gives its session's folder, and a function that makes it record more spans.
    """
    command = [sys.executable, "-m", "benchmarks.long_sessions", str(root), str(spans), "--live"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as program:

        def record_more(spans):
            print(spans, file=program.stdin, flush=True)
            program.stdout.readline()

        yield Path(program.stdout.readline().strip()), record_more


def finished(root, spans):
    """The session of a program that recorded that many spans and ended. Nothing has read it yet."""
    with live(root, spans) as (folder, _):
        return folder


def main(root, spans, *flags):
    os.environ.update(ACO_OUT=root, ACO_SOCKET="off")
    print(fill(spans), flush=True)
    for line in sys.stdin if "--live" in flags else ():
        print(fill(line), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
