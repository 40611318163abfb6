"""Loops that change their stack many times while it is read once, with the sampler on another CPU.

A line that calls a function of this file ends with a comment that names it. No other line can.
"""

import math
import os
import sys
import time

import aco


def items(count):
    for index in range(count):
        yield math.factorial(index % 32)


def relay(count):
    yield from items(count)  # items


def first(number):
    return number * number % 7 + number % 3


def second(number):
    return number * number % 5 + number % 11


def consume():
    for item in relay(2000):  # relay
        first(item)  # first


def consume_in_c():
    for _ in items(2000):  # items
        math.factorial(24)


def take_turns():
    source = items(2000)  # items
    while next(source, None):  # items
        math.factorial(24)


class Missing:
    def __getattr__(self, name):
        raise AttributeError


def alternate(missing=Missing()):  # noqa: B008
    for number in range(2000):
        first(number)  # first
        second(number)  # second
        hasattr(missing, "name")  # __getattr__
        math.factorial(24)


def pin_apart():
    with aco.trace():
        time.sleep(0.2)
    cpus = sorted(os.sched_getaffinity(0))
    for tid in map(int, os.listdir("/proc/self/task")):
        os.sched_setaffinity(tid, [cpus[0 if tid == os.getpid() else -1]])


with aco.record(stack_hz=1000, sample_hz=0):
    pin_apart()  # pin_apart
    while time.thread_time() < float(sys.argv[1]):
        with aco.trace():
            consume()  # consume
            consume_in_c()  # consume_in_c
            take_turns()  # take_turns
            alternate()  # alternate
