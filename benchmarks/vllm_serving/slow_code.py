"""A scheduler and a worker for vLLM, each with a slow function that a file switches on."""

import os
import time

from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.worker.cpu_worker import CPUWorker

COST_S = 0.05


def rank_waiting_requests():
    end = time.thread_time() + COST_S
    while time.thread_time() < end:
        sum(range(2000))


def screen_logits():
    end = time.thread_time() + COST_S
    while time.thread_time() < end:
        sum(range(2000))


class SlowScheduler(Scheduler):
    def schedule(self, *args, **kwargs):
        if os.path.exists("rank_waiting_requests"):
            rank_waiting_requests()
        return super().schedule(*args, **kwargs)


class SlowWorker(CPUWorker):
    def sample_tokens(self, *args, **kwargs):
        if os.path.exists("screen_logits"):
            screen_logits()
        return super().sample_tokens(*args, **kwargs)
