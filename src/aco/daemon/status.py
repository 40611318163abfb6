"""Building the daemon's status, as of its last tick."""

import os
import resource
import time
from collections import deque
from typing import get_args

import psutil

from aco.daemon.config import Config
from aco.daemon.engine.engine import Engine
from aco.daemon.engine.types import EngineStatus
from aco.daemon.incidents import Incidents
from aco.daemon.lifecycle import SessionLifecycle
from aco.daemon.otlp_queue import OtlpQueue
from aco.daemon.services import Services
from aco.govern.daemon_status import SCHEMA_VERSION, DaemonStatus, GpuReading, OwnCost
from aco.store.metadata import Trigger, now_ns
from aco.version import __version__

# Every failure counter is exported from the start, since Prometheus misses the first rise of a
# counter that appears late.
_TASKS = (
    "freeze",
    "explain",
    "report",
    "seal",
    "upload",
    "webhook",
    "otlp",
    "tidy",
    "reload",
    "other",
)


class StatusWriter:
    def __init__(
        self,
        engine: Engine,
        services: Services,
        incidents: Incidents,
        lifecycle: SessionLifecycle,
        otlp: OtlpQueue,
    ) -> None:
        self._socket, self._latest = engine.socket, engine.status()
        self._services, self._incidents, self._lifecycle = services, incidents, lifecycle
        self._otlp, self._started_ns = otlp, now_ns()
        self._cpu_ns: deque[tuple[int, int]] = deque(maxlen=11)

    def tick(self, latest: EngineStatus) -> None:
        self._latest = latest
        self._cpu_ns.append((now_ns(), time.process_time_ns()))

    def write(self, uid: int | None, config: Config, listen: str | None) -> DaemonStatus:
        """The status that one user may see, or all of it for None."""
        return DaemonStatus(
            schema_version=SCHEMA_VERSION,
            aco_version=__version__,
            host=os.uname().nodename,
            pid=os.getpid(),
            uptime_ns=now_ns() - self._started_ns,
            out=str(config.out),
            socket=self._socket,
            listen=listen,
            window_ns=config.sla_window,
            collectors=self._latest.collectors,
            services=self._services.statuses(uid),
            gpus=[GpuReading(gpu.device, gpu.name, gpu.readings) for gpu in self._latest.gpus],
            incidents=self._incidents.latest(uid),
            own=self._own_cost(config),
            gpu_errors=self._latest.gpu_errors,
        )

    def _own_cost(self, config: Config) -> OwnCost:
        latest, incidents, retention = self._latest, self._incidents, self._lifecycle.retention
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_ratio = None
        if len(self._cpu_ns) > 1:
            (first_ns, first_cpu_ns), (last_ns, last_cpu_ns) = self._cpu_ns[0], self._cpu_ns[-1]
            cpu_ratio = (last_cpu_ns - first_cpu_ns) / (last_ns - first_ns)
        return OwnCost(
            cpu_ns=time.process_time_ns(),
            cpu_ratio=cpu_ratio,
            analysis_cpu_ns=round((children.ru_utime + children.ru_stime) * 1e9),
            rss_bytes=psutil.Process().memory_info().rss,
            flight_bytes=latest.flight_bytes,
            lake_bytes=retention.size_bytes,
            max_lake_bytes=config.max_size,
            sessions_removed=retention.removed,
            records=latest.records,
            dropped=latest.dropped,
            refused=latest.refused,
            incidents={name: incidents.frozen[name] for name in get_args(Trigger)},
            suppressed={name: incidents.suppressed[name] for name in get_args(Trigger)},
            failures={task: self._lifecycle.failures[task] for task in _TASKS}
            | {"webhook": incidents.webhook.failures, "otlp": self._otlp.failures},
        )
