"""A stand-in for vLLM that replays the calls of a real one.

benchmarks/vllm_serving/hook_log.py logged them in vLLM 0.32.0, serving SmolLM2-135M on a CPU. The
traffic has a queue, a preemption, a stop string, n=2, a cached prefix and a client that left.
"""

import enum
import gzip
import json
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path
from types import ModuleType, SimpleNamespace

RECORDED = Path(__file__).parents[1] / "integrations/vllm"
METRICS = json.loads((RECORDED / "metrics-0.32.0.json").read_text())
EventType = enum.IntEnum("EngineCoreEventType", ["QUEUED", "SCHEDULED", "PREEMPTED"])


class Member(SimpleNamespace):
    def __str__(self):
        return self.text


def _revive(fields):
    if "@enum" in fields:
        return Member(**dict(zip(("name", "value", "text"), fields["@enum"], strict=True)))
    return SimpleNamespace(**fields["@"]) if "@" in fields else fields


def recorded_calls():
    with gzip.open(RECORDED / "calls-0.32.0.jsonl.gz") as lines:
        return [SimpleNamespace(**json.loads(line, object_hook=_revive)) for line in lines]


class Vllm:
    """Puts stand-in modules in sys.modules. Each method gives the result of `self.call`."""

    def __init__(self, statistics=True):
        self.call, self.events = None, defaultdict(list)
        vllm = self

        def answer(*_, **__):
            return vllm.call.result

        class OutputProcessor:
            def process_outputs(self, *_, **__):
                self.request_states = vllm.call.states
                return vllm.call.result

            add_request = abort_requests = process_outputs
            propagate_error = answer

        class Scheduler:
            log_stats = statistics
            update_from_output = add_request = schedule = answer

            def get_request_counts(self):
                return vllm.call.state["counts"]

            def has_requests(self):
                return True

        class EngineCoreProc:
            scheduler = Scheduler()

            def _process_engine_step(self, turn):
                return turn()

        class CoreEngineProcManager:
            def __init__(self, finished=()):
                self.manager_stopped = threading.Event()
                self.finished_procs = dict(finished).copy

            def shutdown(self, timeout=None):
                self.manager_stopped.set()

        class SchedulerConfig:
            def get_scheduler_cls(self):
                return Scheduler

        class WorkerBase:
            execute_model = sample_tokens = answer

        class WorkerWrapperBase:
            worker, global_rank = WorkerBase(), 0
            vllm_config = SimpleNamespace(model_config=SimpleNamespace(runner_type="generate"))

            def __getattr__(self, name):
                return getattr(self.worker, name)

            def execute_model(self, scheduler_output):
                return self.worker.execute_model(scheduler_output)

        self.modules = {
            "vllm": {"__version__": "0.32.0"},
            "vllm.config.scheduler": {"SchedulerConfig": SchedulerConfig},
            "vllm.v1.engine": {"EngineCoreEventType": EventType},
            "vllm.v1.engine.core": {"EngineCoreProc": EngineCoreProc},
            "vllm.v1.engine.utils": {"CoreEngineProcManager": CoreEngineProcManager},
            "vllm.v1.engine.output_processor": {"OutputProcessor": OutputProcessor},
            "vllm.v1.worker.worker_base": {
                "WorkerBase": WorkerBase,
                "WorkerWrapperBase": WorkerWrapperBase,
            },
        }
        for name, members in self.modules.items():
            sys.modules[name] = ModuleType(name)
            vars(sys.modules[name]).update(members)
        self.core = EngineCoreProc()
        self.config, self.statistics = SchedulerConfig(), statistics
        self.objects = {
            "OutputProcessor": OutputProcessor(),
            "WorkerWrapperBase": WorkerWrapperBase(),
        }

    def start(self):
        """Make the scheduler, as vLLM does once its plugins have loaded."""
        self.objects["Scheduler"] = self.config.get_scheduler_cls()()
        return self

    def prepare(self, call):
        """Set the state that a call had. Returns its method, bound."""
        self.call, owner = call, self.objects[call.of]
        if call.of == "OutputProcessor":
            call.states = {key: SimpleNamespace(prompt_len=n) for key, n in call.state.items()}
        elif call.of == "Scheduler":
            owner.kv_cache_manager = SimpleNamespace(usage=call.state["usage"])
            owner.requests = {
                key: self._request(key, **own) for key, own in call.state["requests"].items()
            }
        if call.call == "schedule":
            self._batch = call.result
        if call.call == "add_request":
            call.args[0].arrival_time += time.time() - call.wall
        if not hasattr(call, "args"):
            call.args, call.kwargs = (
                [None] if call.call == "sample_tokens" else [self._batch, None],
                {},
            )
        return getattr(owner, call.call)

    def replay(self, calls=None):
        for call in calls or recorded_calls():
            method = self.prepare(call)
            if call.call == "process_outputs" and not self.statistics:
                call.args[1] = time.monotonic()
                for output in call.args[0]:
                    output.events = self.events.pop(output.request_id, None)
            assert method(*call.args, **call.kwargs) is call.result
            if call.call == "add_request":
                self.objects["Scheduler"].add_request(self._request(call.args[0].request_id))

    def _request(self, key, **fields):
        def record_event(kind, timestamp=None):
            event = SimpleNamespace(type=kind, timestamp=timestamp or time.monotonic())
            self.events[key].append(event)

        return SimpleNamespace(record_event=record_event, **fields)
