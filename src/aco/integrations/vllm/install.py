"""Starts the recorder in a process of vLLM, and wraps the methods that aco watches."""

import os
import sys

import aco
from aco.collect import recorders
from aco.integrations.vllm.engine_steps import EngineSteps
from aco.integrations.vllm.hooks import Part
from aco.integrations.vllm.requests import Requests
from aco.integrations.vllm.scheduler import SchedulerSteps
from aco.integrations.vllm.shutdown import Shutdown

_parts: list[Part] = []


def install() -> None:
    """Wrap every part in every process, since a forked child keeps its parent's plugins."""
    if _parts:
        return
    # The daemon takes processes with the same labels for one service.
    os.environ.setdefault("ACO_SERVICE", "vllm")
    if sys.argv[1:2] == ["serve"] and sys.argv[2:] and not sys.argv[2].startswith("-"):
        os.environ.setdefault("ACO_MODEL", sys.argv[2])
    # Now, so that the engine and the workers join this process's session.
    if recorders.current() is None:
        aco.start()
    _parts.extend((Requests(), EngineSteps(), SchedulerSteps(), Shutdown()))
    for part in _parts:
        try:
            part.install()
        except Exception as error:
            part.switch_off(error)
