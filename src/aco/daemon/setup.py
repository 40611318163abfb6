"""Reading the daemon's settings, and turning them into the engine's options."""

import logging
from dataclasses import dataclass
from pathlib import Path

from aco.daemon.config import Config, load_config
from aco.daemon.engine.types import EngineOptions
from aco.govern.sla.limits import Sla, read_sla

_log = logging.getLogger(__name__)
_FIXED = ("out", "socket")
_SESSIONS_IN_THE_CAP = 20


@dataclass(frozen=True)
class Setup:
    """Where the settings come from, kept so that they can be read again on a reload."""

    file: Path | None
    flags: dict[str, str | None]
    # The folder in which the daemon was started. Its working folder then becomes the lake.
    here: Path

    def read(self) -> tuple[Config, Sla | None]:
        config = load_config(self.file and self.here / self.file, self.flags, self.here)
        return config, read_sla(config.sla) if config.sla else None

    def read_again(self, running: Config) -> tuple[Config, Sla | None]:
        """Read the settings for a reload. Those that need a restart keep their values."""
        config, sla = self.read()
        fixed = {name: getattr(running, name) for name in _FIXED}
        for name, value in fixed.items():
            if getattr(config, name) != value:
                _log.warning("%s changes only at a restart", name)
        return config.model_copy(update=fixed), sla


def engine_options(config: Config, sla: Sla | None) -> EngineOptions:
    return EngineOptions(
        lake=Path(),
        shown_lake=config.out,
        socket=str(config.socket or "auto"),
        rotate_s=config.rotate / 1e9,
        session_bytes=min(EngineOptions.session_bytes, config.max_size // _SESSIONS_IN_THE_CAP),
        flight_s=config.history / 1e9,
        sample_hz=config.sample_hz,
        gpu_hz=config.gpu_hz,
        probes=config.probes,
        overhead_budget=config.budget,
        outlier_factor=config.outlier_factor if "outlier" in config.triggers else 0,
        outlier_min_ns=config.outlier_excess,
        step_patterns=sla.step_patterns() if sla else (),
        hang_ns=config.hang_after,
    )
