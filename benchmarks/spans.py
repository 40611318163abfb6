"""nanoseconds of thread CPU for one `with` block, loop included, best of 60 interleaved rounds"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from uuid import uuid4

import aco
from benchmarks.harness import ROOT, best_of, load_noop, note, target, time_interleaved

COUNT = 20_000
WITH_ATTRIBUTES = 'aco.trace("x", request_id=rid, prompt_tokens=_, tier="free")'


def loop_over(expression, **names):
    """A function of its own for each candidate, so that none shares the interpreter's caches."""
    source = f"def loop(count):\n for _ in range(count):\n  with {expression}:\n   pass"
    exec(source, names)
    return names["loop"]


def floor_and_span(folder):
    noop = load_noop(folder)
    return {
        "no-op": (COUNT, loop_over('noop.span("x")', noop=noop)),
        "span": (COUNT, loop_over('aco.span("x")', aco=aco)),
    }


def inside_a_step(loop):
    def run(count):
        with aco.trace():
            loop(count)

    return run


def tokens(count):
    with aco.trace() as step:
        for _ in range(count):
            step.token()


def with_torch_profiler(loop):
    """Times only the loop: starting and stopping the profiler is not charged to it."""
    import time

    import torch

    def measure():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
            start = time.thread_time_ns()
            loop(2000)
            return (time.thread_time_ns() - start) / 2000

    return measure


def opentelemetry_tracer():
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(InMemorySpanExporter()))
    return provider.get_tracer("benchmark")


def bests(times):
    return {name: best_of(own) for name, own in times.items()}


def measure_recording(folder):
    import torch

    candidates = floor_and_span(folder)
    span = candidates["span"][1]
    torch_loop = loop_over('fast("x")', fast=torch._C._profiler._RecordFunctionFast)
    time_torch, torch_times = with_torch_profiler(torch_loop), []

    async def in_a_task(count):
        inside_a_step(span)(count)

    with asyncio.Runner() as runner, aco.record(folder) as recording:
        tracer = opentelemetry_tracer()
        times = time_interleaved(
            candidates
            | {
                "span": (COUNT, inside_a_step(span)),
                "span in a task": (COUNT, lambda count: runner.run(in_a_task(count))),
                "trace": (COUNT, loop_over("aco.trace()", aco=aco)),
                "named": (COUNT, loop_over('aco.trace("x")', aco=aco)),
                "attributes": (COUNT // 4, loop_over(WITH_ATTRIBUTES, aco=aco, rid=str(uuid4()))),
                "token": (COUNT, tokens),
                "otel": (200, loop_over('tracer.start_as_current_span("x")', tracer=tracer)),
                "torch": (1, lambda _: torch_times.append(time_torch())),
            }
        )
    # A span that was dropped would have been cheaper than one that was recorded.
    summary = recording.session.summary()
    assert (summary.spans.count, summary.completeness.dropped) == (2 * 60 * COUNT, 0)
    assert "attributes" not in summary.completeness.dropped_by_table
    return bests(times | {"torch": torch_times})


def measure_in_child(folder, **variables):
    command = [sys.executable, "-m", "benchmarks.spans", folder]
    return bests(json.loads(subprocess.check_output(command, env=os.environ | variables, cwd=ROOT)))


def run():
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    with tempfile.TemporaryDirectory() as folder:
        disabled = measure_in_child(folder, ACO_DISABLE="1")
        idle = measure_in_child(folder)
        best = measure_recording(folder)
    for label, name in (
        ("no-op C context manager", "no-op"),
        ("aco.span, recording", "span"),
        ("aco.span, recording, in an asyncio task", "span in a task"),
        ("aco.trace, recording", "trace"),
        ("aco.trace with a name", "named"),
        ("aco.trace with a name and three attributes", "attributes"),
        ("token()", "token"),
        ("torch _RecordFunctionFast, profiling", "torch"),
        ("OpenTelemetry span", "otel"),
    ):
        note(label, f"{best[name]:,.0f} ns")
    target("span / no-op", best["span"] / best["no-op"], "x", at_most=1.6)
    target("span in a task / no-op", best["span in a task"] / best["no-op"], "x", at_most=4)
    target(
        "trace with three attributes / without",
        best["attributes"] / best["named"],
        "x",
        at_most=2.5,
    )
    target("token / span", best["token"] / best["span"], "x", at_most=1)
    target("_RecordFunctionFast / span", best["torch"] / best["span"], "x", at_least=5)
    target("OpenTelemetry / span", best["otel"] / best["span"], "x", at_least=150, digits=0)
    target("_RecordFunctionFast / trace", best["torch"] / best["trace"], "x", at_least=2)
    target(
        "span with ACO_DISABLE=1 / no-op", disabled["span"] / disabled["no-op"], "x", at_most=1.2
    )
    note("span enabled but with no recorder / no-op", f"{idle['span'] / idle['no-op']:.2f}x")


if __name__ == "__main__":
    print(json.dumps(time_interleaved(floor_and_span(sys.argv[1]), rounds=300)))
