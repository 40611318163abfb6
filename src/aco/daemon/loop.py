"""The daemon's main loop. The engine's own threads drain clients, so nothing here delays one."""

import logging
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

from aco.daemon import audience, captures, conditions, folders, systemd, triggers
from aco.daemon.analysis_queue import AnalysisOutcome
from aco.daemon.chosen import ProcessWatcher
from aco.daemon.config import SECOND_NS, Config
from aco.daemon.engine import types
from aco.daemon.engine.engine import Engine
from aco.daemon.incidents import Incidents
from aco.daemon.lifecycle import SessionLifecycle
from aco.daemon.otlp_queue import OtlpQueue
from aco.daemon.outside_stacks import OutsideStacks
from aco.daemon.services import Service, Services, service_of
from aco.daemon.setup import Setup, engine_options
from aco.daemon.status import StatusWriter
from aco.daemon.web_server import WebServer
from aco.errors import AcoError
from aco.govern.daemon_status import DaemonStatus
from aco.host.peers import Endpoint
from aco.present.export.prometheus import render_metrics
from aco.store.metadata import now_ns

_log = logging.getLogger(__name__)
_STUCK_S = 15
_LOGGED_FAULTS = 100
# How long a death waits for word that it was part of a shutdown. Its history lasts at least 5 s.
_DOUBT_NS = 2 * SECOND_NS
# How long a stopping daemon waits for its last sessions and the webhook. What is left is finished
# at the next start.
_STOPPING_S = 10
# Open sessions cannot be deleted, so together they may take only this share of the cap.
_OPEN_SHARE = 0.1


class Daemon:
    """Handles the engine's events, and ticks once a second.

    Signal handlers may call `ask_to_stop` and `ask_to_reload`.
    """

    def __init__(self, setup: Setup, resources: ExitStack) -> None:
        self._setup = setup
        self._config, self._sla = setup.read()
        self._lake = resources.enter_context(folders.HeldLake(self._config.out))
        self._stopping = self._reloading = False
        self._outcomes: queue.SimpleQueue[AnalysisOutcome] = queue.SimpleQueue()
        # The web server's threads read what the loop changes.
        self._lock = threading.Lock()
        self._ticked = time.monotonic()
        self._doubtful_deaths: list[types.Died] = []
        self._scrapers = audience.Scrapers()
        with self._lock:
            self._web = self._listen(self._config)
            resources.callback(lambda: self._web.close() if self._web else None)
            self._engine = resources.enter_context(Engine(engine_options(self._config, self._sla)))
            self._lifecycle = SessionLifecycle(self._queue_outcome)
            resources.callback(self._lifecycle.close)
            self._otlp, self._stacks = OtlpQueue(self._queue_outcome), OutsideStacks(self._engine)
            resources.callback(self._otlp.close)
            resources.callback(self._stacks.close)
            self._incidents = Incidents(self._engine, self._lifecycle)
            self._services, self._sla_watch = Services(now_ns()), triggers.SlaWatch()
            self._watcher = ProcessWatcher(self._engine, self._config.watch)
            self._status = StatusWriter(
                self._engine, self._services, self._incidents, self._lifecycle, self._otlp
            )

    def ask_to_stop(self, *_: object) -> None:
        self._stopping = True
        self._engine.wake()

    def ask_to_reload(self, *_: object) -> None:
        self._reloading = True
        self._engine.wake()

    def run(self) -> None:
        self._lifecycle.recover()
        self._log_start()
        systemd.notify("READY=1")
        tick_ns = now_ns()
        while not self._stopping:
            wake_ns = min(tick_ns, self._incidents.next_due_ns or tick_ns)
            events = self._engine.events(max(wake_ns - now_ns(), 0) / 1e9)
            with self._lock:
                if now_ns() >= tick_ns:
                    tick_ns = max(tick_ns + SECOND_NS, now_ns() + SECOND_NS // 2)
                    with self._logging_errors():
                        self._tick()
                self._handle_all(events)
                with self._logging_errors():
                    if self._incidents.next_due_ns:
                        self._stacks.pass_on()
                    self._incidents.freeze_due(self._config)
                if self._reloading:
                    self._reloading = False
                    self._reload()
        self._stop()

    def _stop(self) -> None:
        systemd.notify("STOPPING=1")
        with self._lock:
            if self._doubtful_deaths:
                with self._logging_errors():
                    self._tick()
                    self._settle_deaths(now_ns())
            self._stacks.close()
            self._incidents.freeze_due(self._config, everything=True)
            for event in self._engine.close():
                if isinstance(event, types.SessionClosed):
                    self._handle(event)
            deadline = time.monotonic() + _STOPPING_S
            while time.monotonic() < deadline and (
                self._lifecycle.is_busy
                or not (self._incidents.webhook.is_idle and self._otlp.is_idle)
            ):
                time.sleep(0.05)
                self._handle_all([])
            self._lifecycle.retention.sweep(self._config, [])
        _log.info("stopped")

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        """Log and count any exception. One client's bad data must not end the daemon for all."""
        try:
            yield
        except Exception as error:
            self._lifecycle.failures["other"] += 1
            if self._lifecycle.failures["other"] <= _LOGGED_FAULTS:
                _log.error("%s: %s", type(error).__name__, error)

    def _queue_outcome(self, outcome: AnalysisOutcome) -> None:
        self._outcomes.put(outcome)
        self._engine.wake()

    def _handle_all(self, events: list[types.Event]) -> None:
        for event in events:
            with self._logging_errors():
                self._handle(event)
        while not self._outcomes.empty():
            outcome = self._outcomes.get()
            self._otlp.follow_up(outcome, self._config)
            if outcome.request.task != "otlp":
                self._incidents.follow_up(outcome, self._config)
                self._lifecycle.follow_up(outcome, self._config)

    def _handle(self, event: types.Event) -> None:
        match event:
            case types.Joined():
                self._watcher.note_joined(event.process)
            case types.Outlier():
                service = self._service_of(event.process)
                if alarm := triggers.of_outlier(event, service, self._config):
                    self._incidents.raise_alarm(alarm, self._config)
            case types.Died():
                if triggers.may_be_shutdown(event, self._service_of(event.process)):
                    self._doubtful_deaths.append(event)
                elif alarm := triggers.of_death(event):
                    self._incidents.raise_alarm(alarm, self._config)
            case types.SessionOpened():
                self._lifecycle.adopt(event.folder, "rolling", event.uid)
            case types.SessionClosed():
                self._lifecycle.finish(event.folder, "rolling", event.uid)
            case types.ClientRequest():
                self._answer(event)

    def _service_of(self, process: types.ProcessInfo) -> Service | None:
        return self._services.by_key.get(service_of(process))

    def _settle_deaths(self, before_ns: int) -> None:
        """Raise alarms for the doubtful deaths before that time that no shutdown accounts for."""
        while self._doubtful_deaths and self._doubtful_deaths[0].time_ns < before_ns:
            death = self._doubtful_deaths.pop(0)
            alarm = triggers.of_death(death)
            if alarm and not triggers.was_shut_down(self._service_of(death.process), death.time_ns):
                self._incidents.raise_alarm(alarm, self._config)

    def _answer(self, request: types.ClientRequest) -> None:
        try:
            if "capture" in request.body:
                watched = [status.process for status in self._engine.status().processes]
                stuck = [
                    found
                    for service in self._services.by_key.values()
                    for found in conditions.stuck_in(service, now_ns(), self._config)
                ]
                captures.capture(request, watched, stuck, self._incidents, self._config)
            elif "status" in request.body:
                request.reply(asdict(self._describe(audience.visible_to_command(request.uid))))
            else:
                raise AcoError("aco-collect does not know that request", "Upgrade it.")
        except AcoError as error:
            problem: dict[str, Any] = {"message": error.message, "fix": error.fix}
            request.reply({"error": problem | {"status": error.exit_status}})

    def _tick(self) -> None:
        """Update and judge the services, scan for processes, and enforce the lake's limits."""
        config, time_ns, status = self._config, now_ns(), self._engine.status()
        patterns = self._sla.step_patterns() if self._sla else ()
        self._services.update(time_ns, status.processes, self._engine.take_rollups(), patterns)
        self._sla_watch.see_gpus(status.gpus, time_ns, config.sla_window)
        for service in self._services.by_key.values():
            self._judge(service, time_ns)
        self._settle_deaths(time_ns - _DOUBT_NS)
        self._services.end_tick(config.sla_window)
        self._status.tick(status)
        self._watcher.tick()
        self._stacks.tick([own.process for own in status.processes], config.stack_hz)
        try:
            sessions = self._engine.open_sessions()
            was_removed = self._lake.renew() or not all(folder.exists() for folder in sessions)
            open_bytes = self._lifecycle.sweep_and_retry(config, sessions)
            if was_removed or open_bytes > _OPEN_SHARE * config.max_size:
                self._engine.rotate()
        except (AcoError, OSError) as error:
            if not self._lifecycle.failures["tidy"]:
                _log.warning("cannot enforce the limits on %s: %s", config.out, error)
            self._lifecycle.failures["tidy"] += 1
        self._ticked = time.monotonic()
        systemd.notify("WATCHDOG=1")

    def _judge(self, service: Service, time_ns: int) -> None:
        """Raise alarms for a service's shifts in latency, hangs, memory and new SLA breaches."""
        config = self._config
        for alarm in triggers.shifts(service, time_ns, config):
            self._incidents.raise_alarm(alarm, config)
        conditions.judge_hangs(service, time_ns, config, self._incidents)
        conditions.judge_memory(service, time_ns, config, self._incidents)
        sla = self._sla if service.processes and service.key.uid is not None else None
        service.findings = list(self._sla_watch.judge(sla, service)) if sla else []
        breaches = {
            (own.step, own.metric): own for own in service.findings if own.status == "breach"
        }
        # Each breach gets one incident. One that the rate limits suppress is tried again while it
        # lasts.
        reported = service.reported = {
            key: done for key, done in service.reported.items() if key in breaches
        }
        if unreported := [key for key in breaches if not reported.get(key)]:
            gravest = max(unreported, key=lambda key: triggers.size_of_breach(breaches[key]))
            alarm = triggers.of_breach(service, breaches[gravest], time_ns, config)
            is_reported = self._incidents.raise_alarm(alarm, config, is_repeat=gravest in reported)
            reported |= dict.fromkeys(unreported, is_reported)

    def _reload(self) -> None:
        systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config, sla = self._setup.read_again(self._config)
            web = self._web if config.listen == self._config.listen else self._listen(config)
        except AcoError as error:
            self._lifecycle.failures["reload"] += 1
            _log.error("the configuration stays as it was: %s", error)
        else:
            if self._web and web is not self._web:
                self._web.close()
            self._engine.configure(engine_options(config, sla))
            self._watcher.choose(config.watch)
            self._config, self._sla, self._web = config, sla, web
            audience.warn_of_unknown_users(config)
            _log.info("reloaded the configuration")
        systemd.notify("READY=1")

    def _listen(self, config: Config) -> WebServer | None:
        """Start the web server. Failing is an error only if the user chose the address."""
        try:
            return config.listen and WebServer(config.listen, self._metrics, self._is_healthy)
        except AcoError as error:
            if "listen" in config.model_fields_set:
                raise
            _log.warning("there will be no metrics: %s", error)
            return None

    def _is_healthy(self) -> bool:
        return time.monotonic() - self._ticked < _STUCK_S

    def _metrics(self, peer: Endpoint, own: Endpoint) -> bytes | None:
        uid = self._scrapers.visible_to(peer, own, self._config)
        if self._stopping or not self._lock.acquire(timeout=5):
            return None
        try:
            status = self._describe(uid)
        finally:
            self._lock.release()
        return render_metrics(status)

    def _describe(self, uid: int | None) -> DaemonStatus:
        return self._status.write(uid, self._config, self._web.address if self._web else None)

    def _log_start(self) -> None:
        for name, collector in self._engine.status().collectors.items():
            if collector.state != "on":
                _log.info("the %s collector is %s: %s", name, collector.state, collector.reason)
        audience.warn_of_unknown_users(self._config)
        metrics = f"; metrics at http://{self._web.address}/metrics" if self._web else ""
        if self._web and audience.metrics_are_open(self._config):
            metrics += " show every service to whoever can connect"
        socket, out = self._engine.socket, self._config.out
        _log.info("listening on %s; sessions go to %s%s", socket, out, metrics)
