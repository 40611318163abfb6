"""Six ways to make a request slow. Each returns the answer to the request that it slowed."""

import subprocess
import sys
import threading
from contextlib import ExitStack

# With blocks of 128 tokens, of which vLLM keeps one, the cache holds seven.
SMALL_CACHE = ["--num-gpu-blocks-override", "8"]
SLOW_CODE = [
    *("--scheduler-cls", "benchmarks.vllm_serving.slow_code.SlowScheduler"),
    *("--worker-cls", "benchmarks.vllm_serving.slow_code.SlowWorker"),
]
SLOW_FUNCTIONS = ("rank_waiting_requests", "screen_logits")
HOGS = 4


def ordinary(client):
    """The prompt and output tokens of an ordinary request."""
    return client.random.randint(12, 40), client.random.randint(9, 15)


def _under_way(client, sizes, tokens):
    """Start requests, and return their futures once each has given that many tokens."""
    begun = threading.Semaphore(0)
    futures = [
        client.send(*size, lambda count: count == tokens and begun.release()) for size in sizes
    ]
    for _ in futures:
        assert begun.acquire(timeout=300)
    return futures


def full_queue(client, _folder, _trial):
    sizes = [ordinary(client) for _ in range(client.random.randint(9, 11))]
    return max(client.together(*sizes), key=lambda answer: answer.duration)


def preemption(client, _folder, _trial):
    # These hold six blocks, and need more a few tokens later. The newest request gives way.
    large = _under_way(client, [(248, client.random.randint(24, 32))] * 3, 1)
    [answer] = client.together(ordinary(client))
    for future in large:
        future.result()
    return answer


def long_prompt(client, _folder, _trial):
    return client.send(client.random.randint(300, 480), ordinary(client)[1]).result()


def prefill_interference(client, _folder, _trial):
    [victim] = _under_way(client, [ordinary(client)], 3)
    client.together((client.random.randint(300, 480), 2))
    return victim.result()


def cpu_hog(client, _folder, _trial):
    with ExitStack() as stack:
        for _ in range(HOGS):
            # A session each, since Linux shares the CPU between sessions first.
            hog = subprocess.Popen(
                [sys.executable, "-S", "-c", "while True: pass"], start_new_session=True
            )
            stack.enter_context(hog)
            stack.callback(hog.kill)
        return client.send(*ordinary(client)).result()


def slow_function(client, folder, trial):
    switch = folder / SLOW_FUNCTIONS[trial % 2]
    switch.touch()
    try:
        return client.send(*ordinary(client)).result()
    finally:
        switch.unlink()


# Each fault, with the cause that aco should give.
FAULTS = {
    full_queue: "queue",
    preemption: "preemption",
    long_prompt: "long_prompt",
    prefill_interference: "prefill_interference",
    cpu_hog: "cpu_contention",
    slow_function: "host_compute",
}
