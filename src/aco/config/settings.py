"""The recorder's settings: arguments over ACO_* variables over defaults."""

from collections.abc import Mapping
from dataclasses import dataclass

from aco.config.setting_values import DEFAULTS, labels_of, resolve_values


@dataclass(frozen=True)
class Settings:
    out: str = DEFAULTS["out"]
    max_size: int = DEFAULTS["max_size"]
    ring_size: int = DEFAULTS["ring_size"]
    ring_dir: str = DEFAULTS["ring_dir"]
    sample_hz: float = DEFAULTS["sample_hz"]
    stack_hz: float = DEFAULTS["stack_hz"]
    gc: bool = DEFAULTS["gc"]
    gpu_time: bool = DEFAULTS["gpu_time"]
    # None means auto: on in recordings, and off in a process's own recorder.
    kernels: bool | None = DEFAULTS["kernels"]
    kernel_budget: float = DEFAULTS["kernel_budget"]
    gpu_hz: float = DEFAULTS["gpu_hz"]
    # None means auto: on where they can be loaded, and off without a warning elsewhere.
    probes: bool | None = DEFAULTS["probes"]
    # None means auto: on under `aco record`, and off elsewhere.
    vllm: bool | None = DEFAULTS["vllm"]
    # Where aco-collect listens: a path, "auto" or "off".
    socket: str = DEFAULTS["socket"]
    service: str | None = DEFAULTS["service"]
    model: str | None = DEFAULTS["model"]
    version: str | None = DEFAULTS["version"]

    def labels(self) -> dict[str, str]:
        return labels_of(vars(self))


def resolve_settings(arguments: Mapping[str, object]) -> Settings:
    return Settings(**resolve_values(arguments))
