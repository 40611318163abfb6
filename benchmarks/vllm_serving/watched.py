"""Beside the daemon: incidents in healthy mixed traffic, and the change in throughput."""

import shutil
import time
from contextlib import ExitStack, contextmanager

import numpy as np
from support.running_daemon import running_daemon

from benchmarks.harness import change_of, note, target, with_interval
from benchmarks.vllm_serving.faults import SLOW_CODE, SLOW_FUNCTIONS
from benchmarks.vllm_serving.server import serving

# The share of the time that the engine would be busy if no two requests shared a step.
LOAD = 0.9
FAULT_S = 90


@contextmanager
def beside_the_daemon(options):
    with running_daemon(probes="auto") as daemon:
        variables = {key: daemon.variables[key] for key in ("ACO_SOCKET", "ACO_RING_DIR")}
        log = options.folder / "watched.log"
        with serving(options.environment, log, *SLOW_CODE, ACO_VLLM="1", **variables) as server:
            yield daemon, server
        # The daemon waits a few seconds before it takes a killed process for dead.
        time.sleep(10)
        deaths = [own for own in daemon.status().incidents if own.trigger == "death"]
        target("deaths reported when vLLM was stopped", len(deaths), at_most=0, digits=0)
        daemon.stop()
        shutil.copytree(daemon.lake, options.folder / "lake", dirs_exist_ok=True)


def mixed_sizes(random):
    """Prompts of 4 to 400 tokens and answers of 2 to 100, most of them short."""
    prompt, output = random.lognormvariate(3.7, 1.1), random.lognormvariate(2.9, 0.8)
    return round(min(max(prompt, 4), 400)), round(min(max(output, 2), 100))


def healthy(options, daemon, server):
    client = server.ready()
    alone = [client.send(*mixed_sizes(client.random)).result().duration for _ in range(10)]
    futures, end = [], time.monotonic() + 60 * options.minutes
    while time.monotonic() < end:
        futures.append(client.send(*mixed_sizes(client.random)))
        time.sleep(client.random.expovariate(LOAD / np.mean(alone)))
    for future in futures:
        future.result()
    # An incident is announced once it has been analysed.
    time.sleep(20)
    service, incidents = daemon.service("vllm"), daemon.status().incidents
    [live] = [step.serving for step in service.steps if step.name == "vllm.request"]
    metrics = client.metrics()
    wrong = abs(live.requests - metrics["request_success_total"])
    wrong += abs(live.output_tokens - metrics["generation_tokens_total"])
    label = f"{live.requests:,} requests, {live.output_tokens:,} tokens: difference from /metrics"
    target(label, wrong, at_most=0, digits=0)
    note("processes of the service", len(service.processes))
    for incident in incidents:
        print(f"    {incident.trigger}: {incident.message}")
    target(f"incidents in {options.minutes:g} minutes", len(incidents), at_most=0, digits=0)


def slowed(options, daemon, server):
    """A control: the daemon that stayed silent does notice a slow function in the worker."""
    client, known = server.client, {own.path for own in daemon.status().incidents}
    switch, end, found = options.folder / SLOW_FUNCTIONS[1], time.monotonic() + FAULT_S, []
    switch.touch()
    while not found and time.monotonic() < end:
        client.send(*mixed_sizes(client.random)).result()
        found = [own for own in daemon.status().incidents if own.path not in known]
    switch.unlink()
    for incident in found:
        print(f"    {incident.trigger}: {incident.message}\n    {incident.explanation}")
    target("incidents once a slow function is switched on", len(found), at_least=1, digits=0)


def throughput(options, watched):
    """Three servers take turns at the same batch. Two of them have aco installed, and off."""
    with ExitStack() as stack:
        logs = [options.folder / f"{name}.log" for name in ("plain", "control")]
        plain = [stack.enter_context(serving(options.environment, log, *SLOW_CODE)) for log in logs]
        clients = [server.ready() for server in (*plain, watched)]
        rates = np.zeros((options.rounds + 1, 3))
        for turn, row in enumerate(rates):
            for index in np.roll(range(3), turn):
                # A server's workers spin for a while after its last request.
                time.sleep(1.2)
                [answer, *_] = clients[index].together(*[(8, 12)] * 4)
                row[index] = 4 / np.median(np.diff(answer.pieces))
    base, control, with_aco = rates[1:].T
    note("tokens a second without aco", f"{np.median(base):.1f}")
    for label, own in (("with aco", with_aco), ("A/A control", control)):
        change = with_interval(change_of(own / base), "%", digits=1)
        note(f"change in throughput, {label} (95% interval)", change)
