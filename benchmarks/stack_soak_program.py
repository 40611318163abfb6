"""The program of the stack soak: all that makes frames hard to read, at once.

Each step is named after the function that it runs, and each call here is on a line that names its
callee. stack_soak.py checks every sample against that.
"""

import asyncio
import itertools
import os
import random
import subprocess
import sys
import threading
import time
import warnings

import greenlet

import aco

# Of the time, the share for which it rests.
REST = 0.75
numbers = itertools.count()


def tiny_a(x):
    return x + 1


def tiny_b(x):
    return x * 2


def tiny_c(x):
    if x % 7 == 0:
        raise ValueError
    return tiny_a(x)


def short_calls():
    for index in range(20_000):
        tiny_a(index)
        tiny_b(index)
        try:
            tiny_c(index)
        except ValueError:
            tiny_b(index)


def descend(depth):
    if depth:
        return descend(depth - 1)
    return sum(range(2000))


def recursion():
    for _ in range(5):
        descend(random.choice([50, 300, 5000]))


def compiling():
    for _ in range(20):
        number = next(numbers)
        source = "\n" * (number % 50) + f"def made_{number}(): return sum(range(10_000))"
        scope = {}
        exec(compile(source, f"made_{number}.py", "exec"), scope)
        scope.pop(f"made_{number}")()


def inner_items():
    for index in range(5000):
        yield tiny_a(index)


def outer_items():
    yield from inner_items()


def generators():
    for item in outer_items():
        tiny_b(item)


def green(other):
    for _ in range(100):
        descend(20)
        other.switch()


def greenlets():
    both = [greenlet.greenlet(green) for _ in range(2)]
    for each in both:
        each.gr_context = greenlet.getcurrent().gr_context
    while not both[0].dead:
        for each in both:
            each.switch(greenlet.getcurrent())


async def leaf(index):
    await asyncio.sleep(0.001)
    return descend(index)


async def request(index):
    with aco.trace("request"):
        await leaf(index)
        await asyncio.gather(leaf(1), leaf(2))


async def requests():
    await asyncio.gather(*map(request, range(20)))


def tasks():
    asyncio.run(requests())


def as_step(work):
    with aco.trace(work.__name__):
        work()  # short_calls, recursion, compiling, generators or greenlets


def for_ever(work):
    while True:
        as_step(work)


def one_round():
    works = random.sample([short_calls, recursion, compiling, generators, greenlets], 2)
    threads = [threading.Thread(target=as_step, args=[work]) for work in works]
    threads.append(threading.Thread(target=tasks))
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def shut_down_while_busy():
    as_step(short_calls)
    for work in (short_calls, compiling, generators):
        threading.Thread(target=for_ever, args=[work], daemon=True).start()
    time.sleep(0.1)


def fork():
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
    else:
        as_step(short_calls)
        sys.exit()


def main(seconds):
    end = time.monotonic() + seconds
    for turn in itertools.count(1):
        began = time.process_time()
        one_round()
        if turn % 20 == 0:
            fork()
        if turn % 60 == 30:
            subprocess.run([sys.executable, __file__, "0"], check=True, timeout=120)
        time.sleep((time.process_time() - began) * REST / (1 - REST))
        if time.monotonic() > end:
            return


if __name__ == "__main__":
    sys.setrecursionlimit(10_000)
    warnings.simplefilter("ignore", DeprecationWarning)  # Of a fork with threads.
    if seconds := float(sys.argv[1]):
        main(seconds)
    shut_down_while_busy()
