"""Python stacks of the processes under `watch`, which are read from outside."""

import logging
import time

from aco.collect.stacks_outside import OutsideSampler
from aco.daemon.engine.engine import Engine
from aco.daemon.engine.types import ProcessInfo

_log = logging.getLogger(__name__)
_MOST_LOGGED = 16
_LAST_STRETCH_S = 2
_NO_SAMPLES = "no Python stack has been read from the process"


class OutsideStacks:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._hz = engine, 0.0
        self._samplers: dict[int, OutsideSampler] = {}
        # Those that have been closed, and still have their last stretch to give.
        self._closing: list[tuple[int, OutsideSampler]] = []
        # What each process's sessions have been told, by key. None says that it is sampled.
        self._problems: dict[int, str | None] = {}
        self._logged = 0

    def tick(self, processes: list[ProcessInfo], hz: float) -> None:
        """Pass on the samples so far, and sample those of these processes that do not use aco."""
        self.pass_on()
        wanted = {own.key: own.pid for own in processes if own.pid and not own.instrumented and hz}
        for key in [key for key in self._samplers if key not in wanted or hz != self._hz]:
            self._samplers[key].close()
            self._closing.append((key, self._samplers.pop(key)))
            del self._problems[key]
        self._hz = hz
        for key in wanted.keys() - self._samplers.keys():
            self._samplers[key] = OutsideSampler(wanted[key], hz)
            self._note(key, _NO_SAMPLES)
        for key, sampler in self._samplers.items():
            problem = sampler.problem
            if problem and self._note(key, problem) and self._logged < _MOST_LOGGED:
                self._logged += 1
                _log.warning("%s", problem)

    def pass_on(self) -> None:
        for key, sampler in self._samplers.items():
            if samples := sampler.take():
                self._engine.add_stacks(key, samples)
                self._note(key, None)
        for key, sampler in [own for own in self._closing if own[1].wait(0)]:
            self._closing.remove((key, sampler))
            self._engine.add_stacks(key, sampler.take())

    def _note(self, key: int, problem: str | None) -> bool:
        """Returns whether that is news."""
        if is_news := self._problems.get(key, "") != problem:
            self._problems[key] = problem
            self._engine.note_stacks(key, problem)
        return is_news

    def close(self) -> None:
        self.tick([], 0)
        deadline = time.monotonic() + _LAST_STRETCH_S
        for _, sampler in self._closing:
            sampler.wait(max(deadline - time.monotonic(), 0))
        self.pass_on()
        self._closing.clear()
