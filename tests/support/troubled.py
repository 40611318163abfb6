"""What a client of the daemon can be told to do: stream, hang, leak, and serve mixed traffic."""

import os
import random
import re
import threading
import time

import aco
from aco._native import begin_request

MS, S = 10**6, 10**9
_kept = []


def _in_thread(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def warm_up(name="request"):
    for number in range(40):
        with aco.trace(name, request_id=f"ok-{number}"):
            time.sleep(0.002)


def transfer(first, second, both_locked, request_id, name):
    with aco.trace(name, request_id=request_id), first:
        both_locked.wait()
        second.acquire()


def deadlock(name="request"):
    one, other, both_locked = threading.Lock(), threading.Lock(), threading.Barrier(2)
    _in_thread(transfer, one, other, both_locked, "7f3", name)
    _in_thread(transfer, other, one, both_locked, "8a4", name)


def bystander():
    threading.Event().wait()


def redact():
    re.match(r"(a+)+$", "a" * 64 + "b")


def hold_the_gil():
    _in_thread(bystander)
    with aco.trace("request", request_id="7f3"):
        redact()


def stream(count, gap_s, name="request", then_hang=False, **attributes):
    with aco.trace(name, **attributes) as step:
        for _ in range(count):
            time.sleep(gap_s)
            step.token()
        if then_hang:
            threading.Event().wait()


def in_background(name, *arguments):
    _in_thread(globals()[name], *arguments)


def queue_up(count, seconds):
    """Requests that all begin now, and are served one after the other."""
    for step in [aco.begin("request") for _ in range(count)]:
        time.sleep(seconds)
        step.end()


def serialise():
    end = time.thread_time() + 0.3
    while time.thread_time() < end:
        pass


def slow_request(request_id):
    with aco.trace("request", request_id=request_id):
        serialise()


def tokenize(count):
    """Returns how long each span took at least and at most, by a clock of its own."""
    chance, bounds_ns = random.Random(0), []
    for number in range(count):
        with aco.trace("request", number=number):
            before = time.monotonic_ns()
            with aco.span("tokenize", inner=1):
                entered = time.monotonic_ns()
                time.sleep(chance.choice([0.0002] * 30 + [0.005]))
                leaving = time.monotonic_ns()
            bounds_ns.append((leaving - entered, time.monotonic_ns() - before))
    return bounds_ns


def took(name, duration_ns, **attributes):
    """A step that seems to have taken that long."""
    begin_request(name, round(duration_ns), **attributes).end()


def mixed_traffic(count, seed=0):
    """An engine's steps, whose cost is a constant and a price for each token. Prefills are rare."""
    chance = random.Random(seed)
    for _ in range(count):
        is_prefill = chance.random() < 0.1
        batch = 1 if is_prefill else chance.choice([1] * 30 + [2, 2, 3, 8, 64])
        tokens = round(chance.lognormvariate(4, 1.5)) + 1 if is_prefill else batch
        duration_ns = (200 + tokens * (10 if is_prefill else 50)) * MS * chance.uniform(0.9, 1.1)
        phase = "prefill" if is_prefill else "decode"
        took("engine", duration_ns, phase=phase, tokens=tokens, batch_size=batch)
        queue_ns = chance.choice([0] * 100 + [20 * S])
        took("queued", queue_ns + S, queue_ns=queue_ns)
        items = chance.choice([1] * 100 + [50])
        took("batch", items * S, items=items)


def fill_cache(path, megabytes):
    with open(path, "wb") as file:
        for _ in range(megabytes):
            file.write(bytes(1 << 20))
            file.flush()
            os.fdatasync(file.fileno())


def leak(megabytes):
    for _ in range(megabytes):
        with aco.trace("upload"):
            _kept.append(b"x" * (1 << 20))
