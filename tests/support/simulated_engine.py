"""Simulates a server that batches continuously, and gives the tables that aco would record.

A step costs STEP_MS, and TOKEN_MS for each prompt token. Expected times can be worked out by hand.
"""

from collections import defaultdict
from dataclasses import dataclass, field

import pyarrow as pa

from aco.store.bundle import Bundle
from aco.store.metadata import Metadata
from aco.store.schema import TABLES

MS = 10**6
STEP_MS, TOKEN_MS, SLOTS = 20, 1, 4
FRONT_END, WORKER = 1, 2


@dataclass
class Request:
    id: str
    arrives_ms: int
    prompt: int = 20
    output: int = 10
    # After this many tokens it is preempted, for this long.
    preempted: tuple[int, int] | None = None
    scheduled_ms: int | None = None
    tokens_ms: list[int] = field(default_factory=list)


class Tables(defaultdict):
    def __init__(self):
        super().__init__(list)

    def step(self, name, start_ms, end_ms, pid=FRONT_END, columns=(), tokens_ms=(), **attributes):
        """Add a step, which is open if `end_ms` is None."""
        step_id = len(self["steps"]) + len(self["open_steps"]) + 1
        place = {"step_id": step_id, "pid": pid, "tid": pid, "start_ns": round(start_ms * MS)}
        if end_ms is None:
            self["open_steps"].append(place | {"name": name, "end_ns": place["start_ns"]})
        else:
            ending = {"name": name, "end_ns": round(end_ms * MS), "failed": False}
            self["steps"].append(place | ending | dict(columns))
        for key, value in attributes.items():
            column = {str: "text_value", int: "int_value", float: "float_value"}[type(value)]
            self["attributes"].append(place | {"key": key, column: value})
        position, before_ms = 0, start_ms
        for token in tokens_ms:
            at_ms, count = token if isinstance(token, tuple) else (token, 1)
            timing = {"start_ns": round(at_ms * MS), "gap_ns": round((at_ms - before_ms) * MS)}
            self["tokens"].append(
                place | timing | {"name": name, "count": count, "position": position}
            )
            position, before_ms = position + count, at_ms
        return step_id

    def bundle(self):
        held = {
            name: pa.Table.from_pylist(rows, TABLES[name].schema) for name, rows in self.items()
        }
        return Bundle(None, Metadata("built", "recording", "complete"), held)


def background(count=20):
    """Ordinary requests, one after another, in the first `count` seconds. Each takes 220 ms."""
    return [Request(f"usual-{number}", 1000 * number) for number in range(count)]


def simulate(requests, extra_ms=lambda now_ms: 0, on_gpu=False, tables=None, pid=WORKER):
    """With `on_gpu`, the host launches each step in 2 ms, while the one before is still running."""
    tables, now = Tables() if tables is None else tables, 0
    waiting, running = sorted(requests, key=lambda own: own.arrives_ms), []
    resumes, launch_ms = {}, None
    while waiting or running:
        if not running and waiting[0].arrives_ms >= now:
            now, launch_ms = waiting[0].arrives_ms, None
        while waiting and waiting[0].arrives_ms <= now and len(running) < SLOTS:
            running.append(waiting.pop(0))
            running[-1].scheduled_ms = now
        batch = [own for own in running if resumes.get(own.id, 0) <= now]
        new = [own for own in batch if not own.tokens_ms]
        prefill, decode = sum(own.prompt for own in new), len(batch) - len(new)
        took = STEP_MS + TOKEN_MS * prefill + extra_ms(now)
        start = now if launch_ms is None or not on_gpu else launch_ms
        phase = "mixed" if prefill and decode else "prefill" if prefill else "decode"
        sizes = {"batch_size": len(batch), "prefill_tokens": prefill, "decode_tokens": decode}
        times = {"device_ns": took * MS} if on_gpu else {}
        end = start + 2 if on_gpu else now + took
        tables.step(phase, start, end, pid, times, phase=phase, tokens=prefill + decode, **sizes)
        launch_ms, now = now + 2, now + took
        for own in batch:
            own.tokens_ms.append(now)
            if own.preempted and len(own.tokens_ms) == own.preempted[0]:
                resumes[own.id] = now + own.preempted[1] - STEP_MS
            if len(own.tokens_ms) == own.output:
                running.remove(own)
    for own in requests:
        _add_request(tables, own)
    return tables


def _add_request(tables, request):
    start, tokens = request.arrives_ms, request.tokens_ms
    attributes = {"queue_ns": (request.scheduled_ms - start) * MS, "preemptions": 0}
    if request.preempted:
        paused, resumed = tokens[request.preempted[0] - 1 :][:2]
        attributes |= {
            "preemptions": 1,
            "preempted_at_ns": (paused - start) * MS,
            "resumed_at_ns": (resumed - start) * MS,
            "preempted_ns": (resumed - paused) * MS,
        }
    sizes = {"request_id": request.id, "prompt_tokens": request.prompt}
    tables.step("request", start, tokens[-1], tokens_ms=tokens, **sizes, **attributes)
