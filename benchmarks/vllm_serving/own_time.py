"""aco's own time in vLLM's threads, from replaying a real decode step with and without it."""

import copy
import os
import subprocess
import sys

from support.replayed_vllm import Vllm, recorded_calls

import aco
from aco.api.session import bundle_of
from aco.integrations.vllm import register
from benchmarks.harness import ROOT, best_of, note, target, time_interleaved

BATCH = 64
STEP = ("schedule", "execute_model", "sample_tokens", "update_from_output", "process_outputs")


def decode_step(vllm, batch):
    """A function that replays one engine step, widened to `batch` requests, a number of times."""
    add, *calls = recorded_calls()
    by_name = [[call for call in calls if call.call == name] for name in STEP]
    first, second, *_ = zip(*by_name, strict=False)
    keys = [f"request-{batch}-{number}" for number in range(batch)]
    for key in keys:
        own = copy.deepcopy(add)
        own.args[0].request_id, own.state = key, dict.fromkeys(keys, 12)
        vllm.replay([own])
    for call in (first[-1], second[-1]):
        call.args[0] = [copy.copy(call.args[0][0]) for _ in keys]
        call.state = dict.fromkeys(keys, 12)
        for output, key in zip(call.args[0], keys, strict=True):
            output.request_id = key
    for scheduled in (second[0].result, second[1].args[0]):
        known = scheduled.scheduled_cached_reqs
        known.req_ids = keys
        known.num_computed_tokens *= batch
        known.num_output_tokens *= batch
        scheduled.num_scheduled_tokens = dict.fromkeys(keys, 1)
        scheduled.total_num_scheduled_tokens = batch
    vllm.replay(first[-1:])
    prepared = [(call, vllm.prepare(call)) for call in second]

    def turn():
        for call, method in prepared:
            vllm.call = call
            method(*call.args, **call.kwargs)

    def replay(count):
        for _ in range(count):
            vllm.core._process_engine_step(turn)

    return replay


def run(options):
    """In a process of its own, since the plugin's recorder lasts as long as the process."""
    variables = {"ACO_VLLM": "1", "ACO_SOCKET": "off", "PYTHONPATH": f"{ROOT}:{ROOT}/tests"}
    command = [sys.executable, "-m", __name__]
    subprocess.run(command, env=os.environ | variables, cwd=options.folder, check=True)


def measure():
    plain, watched = Vllm().start(), Vllm()
    register()
    watched.start()
    candidates = {}
    for name, vllm in (("plain", plain), ("watched", watched)):
        for batch in (1, BATCH):
            vllm.objects["OutputProcessor"] = type(vllm.objects["OutputProcessor"])()
            candidates[name, batch] = (20, decode_step(vllm, batch))
    best = {name: best_of(own) for name, own in time_interleaved(candidates, rounds=200).items()}
    # A record that is dropped costs less than one that is kept.
    note(
        "records dropped",
        sum(
            sum(own.values()) for own in bundle_of(aco.open(aco.flush())).metadata.dropped.values()
        ),
    )
    one_ns, many_ns = (best["watched", batch] - best["plain", batch] for batch in (1, BATCH))
    token_ns = (many_ns - one_ns) / (BATCH - 1)
    note(f"a step of {BATCH} requests, in all three processes", f"{many_ns / 1e3:.1f} µs")
    target("for each engine step, without GPU timing", (one_ns - token_ns) / 1e3, " µs", at_most=20)
    target("for each token", token_ns / 1e3, " µs", at_most=2)


if __name__ == "__main__":
    measure()
