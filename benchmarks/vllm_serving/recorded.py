"""Under `aco record`: counts and times against vLLM's own, and the causes of six faults."""

import json
import subprocess
import time
from statistics import fmean, median

import numpy as np

from benchmarks.harness import note, target
from benchmarks.vllm_serving import faults
from benchmarks.vllm_serving.server import serving


def run(options):
    folder, aco = options.folder, options.environment / "bin/aco"
    prefix = [aco, "record", "--out", folder / "recorded", "--"]
    flags, trials = [*faults.SMALL_CACHE, *faults.SLOW_CODE], []
    with serving(options.environment, folder / "record.log", *flags, prefix=prefix) as server:
        client = server.ready()
        for trial in range(options.trials):
            for fault in faults.FAULTS:
                for together in (1, 2, 1):
                    client.together(*(faults.ordinary(client) for _ in range(together)))
                trials.append((fault, trial, fault(client, folder, trial).id))
        answers = client.answers
        # vLLM counts a request just after it has answered it.
        time.sleep(1)
        metrics = client.metrics()

    listed = "".join(f"{fault.__name__} {request_id}\n" for fault, _, request_id in trials)
    (folder / "faults.txt").write_text(listed)

    def show(*flags):
        [session] = (folder / "recorded").glob("*/*")
        return json.loads(subprocess.check_output([aco, "show", "--json", session, *flags]))

    compare_with_vllm(show()["serving"], metrics, answers)
    score(trials, lambda request_id: show("--where", f"request_id={request_id}")["serving"])


def compare_with_vllm(found, metrics, answers):
    for key, name in (
        ("requests", "request_success_total"),
        ("prompt_tokens", "prompt_tokens_total"),
        ("output_tokens", "generation_tokens_total"),
        ("preemptions", "num_preemptions_total"),
    ):
        label = f"{key}: {found[key]:,}; difference from /metrics"
        target(label, abs(found[key] - metrics[name]), at_most=0, digits=0)
    seen = {
        "ttft": [answer.pieces[0] - answer.sent for answer in answers],
        "inter_token": np.concatenate([np.diff(answer.pieces) for answer in answers]),
    }
    for key, name in (
        ("ttft", "time_to_first_token_seconds"),
        ("inter_token", "inter_token_latency_seconds"),
    ):
        # vLLM's histograms are too coarse for a median, but their means are exact.
        theirs_ms = 1e3 * metrics[f"{name}_sum"] / metrics[f"{name}_count"]
        ours_ms, client_ms = found[key]["mean_ns"] / 1e6, 1e3 * fmean(seen[key])
        note(
            f"mean {key}, ms: aco, vLLM, client", f"{ours_ms:.1f}, {theirs_ms:.1f}, {client_ms:.1f}"
        )
        medians = found[key]["median_ns"] / 1e6, 1e3 * median(seen[key])
        note(f"median {key}, ms: aco, client", "{:.1f}, {:.1f}".format(*medians))
        target(f"mean {key} against vLLM's", 100 * abs(ours_ms / theirs_ms - 1), "%", at_most=5)


def score(trials, explain):
    causes, named = {fault: [] for fault in faults.FAULTS}, []
    for fault, trial, request_id in trials:
        [request] = explain(request_id)["slowest_requests"]
        causes[fault].append(request["cause"])
        if fault is faults.slow_function:
            code = [place for part in request["parts"] for place in part["code"]]
            top = max(code, key=lambda place: place["ns"], default={"function": None})
            named.append(top["function"] == faults.SLOW_FUNCTIONS[trial % 2])
    right = 0
    for fault, found in causes.items():
        wrong = [str(cause) for cause in found if cause != faults.FAULTS[fault]]
        right += len(found) - len(wrong)
        label = fault.__name__ + f" (wrongly: {', '.join(wrong)})" * bool(wrong)
        note(label, f"{len(found) - len(wrong)} of {len(found)}")
    note("the slow function is the first that is named", f"{sum(named)} of {len(named)}")
    target("the top cause is right", 100 * right / len(trials), "%", at_least=90, digits=0)
