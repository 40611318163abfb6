"""Stores the Python stacks that `aco record` reads from outside, for a program's processes."""

import os
from collections.abc import Callable

from aco._native import StackWriter
from aco.collect.stacks_outside import OutsideSampler, yama_restricts
from aco.errors import warn
from aco.store.session_layout import now_ns

_PR_SET_PTRACER = 0x59616D61
_LAST_SAMPLES_TIMEOUT_S = 15


def consent_to_being_read() -> Callable[[], object] | None:
    """What a child has to call before its exec, if anything, so that py-spy may read it.

    Yama lets only a process's ancestors read it, and py-spy is the program's sibling.
    """
    if not yama_restricts():
        return None
    import ctypes

    prctl, own_pid = ctypes.CDLL(None).prctl, ctypes.c_ulong(os.getpid())
    return lambda: prctl(_PR_SET_PTRACER, own_pid, 0, 0, 0)


class ProgramStacks:
    """Make it once the recording has begun, and close it before that ends."""

    def __init__(
        self, hz: float, start_ns: int, end_ns: int | None, *, until_own_sampler: bool
    ) -> None:
        self._hz, self._start_ns, self._end_ns = hz, start_ns, end_ns
        self._until_own_sampler = until_own_sampler
        self._writer = StackWriter()
        self._waiting: list[int] = []
        self._samplers: dict[int, OutsideSampler] = {}
        self._problem: str | None = None
        self._has_samples = False

    def watch(self, pid: int) -> None:
        if self._hz:
            self._waiting.append(pid)
            self.collect()

    def collect(self) -> None:
        """Store what has been read since the last call. It never waits."""
        while self._waiting and now_ns() >= self._start_ns:
            pid = self._waiting.pop()
            self._samplers[pid] = OutsideSampler(
                pid, self._hz, until_own_sampler=self._until_own_sampler
            )
        for pid, sampler in list(self._samplers.items()):
            if sampler.wait(0):
                del self._samplers[pid]
            self._store(pid, sampler)

    def _store(self, pid: int, sampler: OutsideSampler) -> None:
        end_ns = self._end_ns or now_ns()
        if samples := [
            sample._replace(end_ns=min(sample.end_ns, end_ns))
            for sample in sampler.take()
            if sample.start_ns < end_ns
        ]:
            self._writer.write(pid, samples)
            self._has_samples = True
        if sampler.problem and not self._problem:
            self._problem = sampler.problem
            warn(sampler.problem)

    def close(self) -> None:
        self._waiting.clear()
        for sampler in self._samplers.values():
            sampler.close()
        for pid, sampler in self._samplers.items():
            sampler.wait(_LAST_SAMPLES_TIMEOUT_S)
            self._store(pid, sampler)
        if self._problem:
            self._writer.note("degraded" if self._has_samples else "off", self._problem)
        self._writer.close()
