"""A vLLM plugin that logs what vLLM hands to the methods that aco wraps, for tests to replay.

It shares no code with aco's plugin. Each line has a method's name, the times of its call and its
return, its arguments, its result, and some of its object's state afterwards.
"""

import dataclasses
import enum
import functools
import json
import os
import time

# Fields that are large, or that are of no interest to a profiler.
LEFT_OUT = {"sampling_params", "request_outputs", "block_ids", "new_block_ids", "all_token_ids"}


def plain(value):
    """JSON for a value. Objects become {"@": fields}, without those that are None."""
    if isinstance(value, enum.Enum):
        return {"@enum": [value.name, value.value, str(value)]}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [plain(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    names = getattr(value, "__struct_fields__", [])
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    return {"@": {name: plain(getattr(value, name)) for name in names if name not in LEFT_OUT}}


def log_calls(owner, name, state=lambda _: None, keeps_result=True):
    original = getattr(owner, name, None) or (lambda self, *args: getattr(self.worker, name)(*args))

    @functools.wraps(original)
    def logged(self, *args, **kwargs):
        line = {"call": name, "of": owner.__name__, "wall": time.time(), "start": time.monotonic()}
        if name not in ("update_from_output", "sample_tokens"):
            line |= {"args": plain(args), "kwargs": plain(kwargs)}
        result = original(self, *args, **kwargs)
        kept = plain(result) if keeps_result else result and {"@": {}}
        line |= {"end": time.monotonic(), "result": kept, "state": state(self)}
        with open(os.environ["HOOK_LOG"], "a") as file:
            file.write(json.dumps(line) + "\n")
        return result

    setattr(owner, name, logged)


def register():
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.engine.output_processor import OutputProcessor
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    def of_front_end(self):
        return {key: state.prompt_len for key, state in self.request_states.items()}

    def of_scheduler(self):
        return {
            "counts": self.get_request_counts(),
            "usage": self.kv_cache_manager.usage,
            "requests": {
                key: {"num_preemptions": own.num_preemptions, "num_tokens": own.num_tokens}
                for key, own in self.requests.items()
            },
        }

    for name in ("add_request", "process_outputs", "abort_requests"):
        log_calls(OutputProcessor, name, of_front_end)
    log_calls(Scheduler, "schedule", of_scheduler)
    log_calls(Scheduler, "update_from_output", of_scheduler, keeps_result=False)
    for name in ("execute_model", "sample_tokens"):
        log_calls(WorkerWrapperBase, name, keeps_result=False)
