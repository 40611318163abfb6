"""A pytest plugin that limits the time of each test's set-up, call and teardown.

pytest-timeout fires once, and not at all after a failure. A test that then waits for a stuck child,
at the end of a `with` block or in a fixture, would still wait for ever.
"""

import faulthandler
import os
import signal
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

_STDERR = pytest.StashKey[int]()
_BEGAN = pytest.StashKey[float]()


def pytest_addoption(parser):
    parser.addini("limit_s", "seconds that a test may take", default="900")
    parser.addini("full_limit_s", "seconds that a test marked `full` may take", default="3600")


def pytest_configure(config):
    # Tests' own output is captured.
    config.stash[_STDERR] = os.dup(2)


def kill_children_since(began_s):
    """Older ones belong to fixtures that other tests share."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            # The kernel gives the time to a hundredth of a second.
            if child.create_time() - psutil.boot_time() > began_s - 0.02:
                for process in [*child.children(recursive=True), child]:
                    process.kill()


@contextmanager
def limited(item):
    limit_s = float(item.config.getini("full_" * ("full" in item.keywords) + "limit_s"))
    grace_s = max(limit_s / 10, 1)

    def expire(*_):
        kill_children_since(item.stash[_BEGAN])
        pytest.fail(f"the test took over {limit_s:g} s")

    earlier = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, limit_s, grace_s)
    # For a wait in native code, which no handler interrupts. xdist replaces the worker.
    last_s = limit_s + 10 * grace_s
    faulthandler.dump_traceback_later(last_s, exit=True, file=item.config.stash[_STDERR])
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    item.stash[_BEGAN] = time.clock_gettime(time.CLOCK_BOOTTIME)
    with limited(item):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with limited(item):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    with limited(item):
        return (yield)
