"""A service without spans, and faults in its code. It runs a trial for each line of JSON.

Each trial is a new process under aco's default, always-on recording. The answer has the session,
and the service's own clock readings around each request and each faulty call.
"""

import asyncio
import json
import os
import random
import re
import signal
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import onnxruntime

CLIENTS, USUAL_REQUESTS, LATER_REQUESTS = 3, 60, 15
WAIT_SECONDS, DEADLOCK_SECONDS, LEAK_SECONDS = 0.002, 1.3, 2.0
FAULTY_ID = f"r{USUAL_REQUESTS}"
TRAILING_SPACE = r"\s+$"
ROW = {"id": 7, "tags": ["a", "b"], "score": 0.5}
IMAGE = {"image": np.ones((1, 3, 128, 128), np.float32)}


def redact(length):
    return re.sub(TRAILING_SPACE, "", " " * length + "x")


def serialise(rows):
    return json.dumps([ROW] * rows, indent=1)


def rank_items(size):
    return np.linalg.eigvalsh(np.add.outer(np.arange(size), np.arange(size)) % 97.0)


def tokenize(words):
    total = 0
    for number in range(words * 20):
        total += number % 7
    return total


def load_profile(seconds):
    time.sleep(seconds)


def embed(model, times):
    for _ in range(times):
        model.run(None, IMAGE)


# By fault: the function, its usual size, a size to calibrate with, and how time grows with size.
SIZED = {
    "regular expression": (redact, 30, 3000, 2),
    "serialiser": (serialise, 3, 5000, 1),
    "NumPy": (rank_items, 8, 600, 2.7),
    "longer input": (tokenize, 66, 20_000, 1),
}


def cpu_seconds(function, *arguments):
    start = time.thread_time()
    function(*arguments)
    return time.thread_time() - start


def open_model(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    embed(model, 1)
    return model


class Service:
    def __init__(self, aco, fault, seconds, costs, model):
        self.aco = aco
        self.fault, self.seconds, self.costs = fault, seconds, costs
        self.model = open_model(model) if fault == "ONNX Runtime" else None
        self.requests, self.calls, self.leaked, self.leak_times = {}, {}, [], []
        self.numbers, self.random = iter(range(10**9)), random.Random(seconds)
        self.until = time.monotonic() + {"leak": LEAK_SECONDS, None: 0.5}.get(fault, 0)
        self.is_over = False

    def next_request(self):
        """Its id, or None once the trial is over."""
        number = next(self.numbers)
        is_done = number >= USUAL_REQUESTS + LATER_REQUESTS and time.monotonic() > self.until
        return None if is_done or self.is_over else f"r{number}"

    @contextmanager
    def timed(self, into, key):
        into[key] = [time.monotonic_ns(), None]
        yield
        into[key][1] = time.monotonic_ns()

    def size(self, fault, request_id):
        _, usual, calibrated, power = SIZED[fault]
        if (fault, request_id) != (self.fault, FAULTY_ID):
            return usual
        return round(calibrated * (self.seconds / self.costs[fault]) ** (1 / power))

    @contextmanager
    def request(self, request_id):
        name = self.random.choice(["search", "upload"]) if self.fault == "leak" else "search"
        items = self.size("longer input", request_id)
        with (
            self.timed(self.requests, request_id),
            self.aco.trace(name, request_id=request_id, items=items),
        ):
            if name == "upload":
                self.leaked.append(b"x" * round(self.seconds * 400_000 + 80_000))
                self.leak_times.append(time.monotonic_ns())
            yield

    def compute(self, request_id):
        """The part of a request that keeps its thread."""
        is_faulty = request_id == FAULTY_ID
        for fault, (function, *_) in SIZED.items():
            size = self.size(fault, request_id)
            with self.timed(self.calls if is_faulty and fault == self.fault else {}, request_id):
                function(size)
        if is_faulty and self.fault == "blocking call":
            with self.timed(self.calls, request_id):
                load_profile(self.seconds)
        if is_faulty and self.fault == "ONNX Runtime":
            with self.timed(self.calls, request_id):
                embed(self.model, max(round(self.seconds / self.costs[self.fault]), 1))

    def strikes(self, fault, request_id, offset=0):
        return self.fault == fault and request_id == f"r{USUAL_REQUESTS + offset}"

    def answer(self):
        """Waits until the samples cover the last step, as they would in a service that goes on."""
        time.sleep(0.12)
        session, now = str(self.aco.flush()), time.monotonic_ns()
        bytes_per_s = None
        if times := self.leak_times[len(self.leak_times) // 4 :]:
            bytes_per_s = len(times) * len(self.leaked[0]) * 1e9 / (times[-1] - times[0])
        requests, calls = (
            {key: [start, end or now] for key, (start, end) in own.items()}
            for own in (self.requests, self.calls)
        )
        return {"session": session, "requests": requests, "calls": calls, "rate": bytes_per_s}


class Threaded(Service):
    def serve(self):
        self.cache, self.locks = threading.Lock(), [threading.Lock(), threading.Lock()]
        self.both = threading.Barrier(2)
        clients = [threading.Thread(target=self.client, daemon=True) for _ in range(CLIENTS)]
        for client in clients:
            client.start()
        if self.fault == "deadlock":
            while len(self.calls) < 2:
                time.sleep(0.01)
            time.sleep(DEADLOCK_SECONDS + self.seconds)
        else:
            for client in clients:
                client.join()
        return self.answer()

    def client(self):
        while request_id := self.next_request():
            if self.strikes("lock convoy", request_id):
                self.cache.acquire()
                threading.Timer(self.seconds, self.cache.release).start()
            with self.request(request_id):
                self.handle(request_id)

    def handle(self, request_id):
        with self.timed(self.calls if self.fault == "lock convoy" else {}, request_id):
            self.read_cache()
        self.compute(request_id)
        is_slow = self.strikes("slow dependency", request_id)
        with self.timed(self.calls if is_slow else {}, request_id):
            self.fetch(self.seconds if is_slow else WAIT_SECONDS)
        for offset in (0, 1):
            if self.strikes("deadlock", request_id, offset):
                with self.timed(self.calls, request_id):
                    self.transfer(self.locks[offset], self.locks[1 - offset])

    def read_cache(self):
        with self.cache:
            pass

    def fetch(self, seconds):
        threading.Event().wait(seconds)

    def transfer(self, source, target):
        with source:
            self.both.wait()
            with target:
                pass


class Asynchronous(Service):
    def serve(self):
        return asyncio.new_event_loop().run_until_complete(self.main())

    async def main(self):
        self.cache, self.locks = asyncio.Lock(), [asyncio.Lock(), asyncio.Lock()]
        self.both = asyncio.Barrier(2)
        self.clients = [asyncio.create_task(self.client()) for _ in range(CLIENTS)]
        if self.fault == "deadlock":
            while len(self.calls) < 2:
                await asyncio.sleep(0.01)
            await asyncio.sleep(DEADLOCK_SECONDS + self.seconds)
        else:
            await asyncio.gather(*self.clients)
        return await asyncio.to_thread(self.answer)

    async def client(self):
        while request_id := self.next_request():
            if self.strikes("lock convoy", request_id):
                await self.cache.acquire()
                asyncio.get_running_loop().call_later(self.seconds, self.cache.release)
            with self.request(request_id):
                await self.handle(request_id)

    async def handle(self, request_id):
        with self.timed(self.calls if self.fault == "lock convoy" else {}, request_id):
            await self.read_cache()
        self.compute(request_id)
        is_slow = self.strikes("slow dependency", request_id)
        with self.timed(self.calls if is_slow else {}, request_id):
            await self.fetch(self.seconds if is_slow else WAIT_SECONDS)
        for offset in (0, 1):
            if self.strikes("deadlock", request_id, offset):
                with self.timed(self.calls, request_id):
                    await self.transfer(self.locks[offset], self.locks[1 - offset])

    async def read_cache(self):
        async with self.cache:
            pass

    async def fetch(self, seconds):
        await asyncio.sleep(seconds)

    async def transfer(self, source, target):
        async with source:
            await self.both.wait()
            async with target:
                pass


def run_trial(costs, model, out, style, fault, seconds):
    # Only now, since the children of a process that has imported aco share its session.
    import aco

    aco.start(out=out)
    service = {"threads": Threaded, "asyncio": Asynchronous}[style]
    print(json.dumps(service(aco, fault, seconds, costs, model).serve()), flush=True)


def stop_now_and_then(pid, seconds):
    """Until the process has ended."""
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        time.sleep(random.uniform(0.02, 0.2))
        os.kill(pid, signal.SIGSTOP)
        time.sleep(seconds)
        os.kill(pid, signal.SIGCONT)


def main(model, out):
    costs = {
        fault: min(cpu_seconds(function, size) for _ in range(2))
        for fault, (function, _, size, _) in SIZED.items()
    }
    costs["ONNX Runtime"] = cpu_seconds(embed, open_model(model), 4) / 4
    while line := sys.stdin.readline():
        asked = json.loads(line)
        stop_seconds = asked.pop("stop_seconds")
        if (pid := os.fork()) == 0:
            run_trial(costs, model, out, **asked)
            os._exit(0)
        if stop_seconds:
            stop_now_and_then(pid, stop_seconds)
        if os.wait()[1]:
            sys.exit("a trial failed")


if __name__ == "__main__":
    main(*sys.argv[1:])
