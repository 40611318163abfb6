"""An HTTP server on MiniLM under local load, with stacks, attributes, aco-collect and its probes

Each round forks four servers from one process, so that they share the model's pages: a plain one,
an A/A control, one under py-spy at aco's rate, and one that traces a step with three attributes and
three spans and is served by the daemon. They take turns on one CPU, a request each in random order,
and the round gives the median of their ratios. Pairing cannot see what slows all four, so the CPU
time of aco's threads, py-spy and the daemon is measured apart, with one server kept busy.
"""

import http.client
import json
import multiprocessing
import os
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing, nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import onnxruntime

import aco
from aco.collect.stacks_py_spy import find_py_spy
from aco.config.setting_values import DEFAULTS
from benchmarks.harness import ROOT, change_of, minilm, minilm_inputs, note, target, with_interval

SIDES = ("plain", "A/A control", "py-spy", "traced")
WARM_UP_S, ROUND_S = 1.5, 3
# Long enough for the sampler to have spent what it may save up.
BUSY_WARM_UP_S, BUSY_S = 15, 25


class Embedder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self):
        self.server.count += 1
        size = int(self.headers["Content-Length"])
        request_id = f"request-{self.server.count}"
        if self.server.is_traced:
            step, span = aco.trace("embed", request_id=request_id, size=size, tier="free"), aco.span
        else:
            step, span = nullcontext(), nullcontext
        with step:
            with span("parse"):
                ids = np.array([json.loads(self.rfile.read(size))])
                inputs = {
                    "input_ids": ids,
                    "attention_mask": ids * 0 + 1,
                    "token_type_ids": ids * 0,
                }
            with span("model"):
                [states] = self.server.model.run(None, inputs)
            with span("reply"):
                body = states.mean(axis=1).tobytes()
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

    def log_message(self, *_):
        pass


def serve(server, variables):
    os.environ |= variables
    if server.is_traced:
        aco.start()
    # After aco's threads have started, so that they are as free as in any server.
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    server.handle_request()


def start_server(stack, model, is_traced, variables):
    with HTTPServer(("127.0.0.1", 0), Embedder) as server:
        server.model, server.is_traced, server.count = model, is_traced, 0
        process = multiprocessing.get_context("fork").Process(
            target=serve, args=[server, variables]
        )
        process.start()
    stack.callback(process.join)
    return process.pid, server.server_port


def start_py_spy(stack, pid):
    """As py-spy is run by default, but at aco's rate."""
    command = [find_py_spy(), "record", f"--pid={pid}", f"--rate={DEFAULTS['stack_hz']:.0f}"]
    spy = subprocess.Popen([*command, "--output=/dev/null"], stdout=subprocess.DEVNULL)
    stack.callback(spy.wait)
    stack.callback(spy.terminate)
    return spy.pid


def connect(stack, port):
    """A function that makes one request, and returns its latency."""
    body = json.dumps(minilm_inputs(32)["input_ids"][0].tolist()).encode()
    connection = stack.enter_context(closing(http.client.HTTPConnection("127.0.0.1", port)))

    def request():
        began = time.perf_counter_ns()
        connection.request("POST", "/embed", body)
        assert len(connection.getresponse().read()) == 4 * 384
        return time.perf_counter_ns() - began

    return request


def time_round(model, variables, order):
    """Each side's latencies, and the traced server's pid."""
    with ExitStack() as stack:
        sides = order.sample(SIDES, len(SIDES))
        servers = {side: start_server(stack, model, side == "traced", variables) for side in sides}
        requests = {side: connect(stack, port) for side, (_, port) in servers.items()}
        start_py_spy(stack, servers["py-spy"][0])
        times, warm_at = {side: [] for side in SIDES}, time.perf_counter() + WARM_UP_S
        while (now := time.perf_counter()) < warm_at + ROUND_S:
            for side in order.sample(SIDES, len(SIDES)):
                latency = requests[side]()
                if now > warm_at:
                    times[side].append(latency)
    return {side: np.array(own) for side, own in times.items()}, servers["traced"][0]


def cpu_ns_by_thread(pid):
    used = Counter()
    for task in Path(f"/proc/{pid}/task").iterdir():
        name = (task / "comm").read_text().strip()
        used[name] += int((task / "schedstat").read_text().split()[0])
    return used


def cpu_beside_a_busy_server(model, variables):
    """Percent of a core by name: aco's threads, its probes' process if it has one, and py-spy."""
    from support.probing import probe_programs

    def keep_busy(seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            request()

    def cpu_ns():
        used = Counter(
            {name: ns for name, ns in cpu_ns_by_thread(pid).items() if name.startswith("aco-")}
        )
        for program in probe_programs(pid):
            used["aco-probes"] += cpu_ns_by_thread(program.pid).total()
        return used

    def shares(read_ns):
        before = read_ns()
        keep_busy(BUSY_S)
        return {name: ns / BUSY_S / 1e7 for name, ns in sorted((read_ns() - before).items())}

    with ExitStack() as stack:
        pid, port = start_server(stack, model, True, variables)
        request = connect(stack, port)
        keep_busy(BUSY_WARM_UP_S)
        own = shares(cpu_ns)
        # Afterwards, since py-spy stops every thread for each sample, which wakes aco's too.
        spy = start_py_spy(stack, pid)
        keep_busy(1)
        return own | shares(lambda: Counter({"py-spy": cpu_ns_by_thread(spy).total()}))


def sampled_pids(daemon):
    tables = [aco.open(folder).table("stack_rollups") for folder in daemon.sessions("rolling")]
    return {pid for table in tables for pid in table["pid"].to_pylist()}


def probed_pids(daemon):
    found = set()
    for folder in daemon.sessions("rolling"):
        totals = aco.open(folder).table("thread_events").select(["pid", "source"]).to_pylist()
        found |= {row["pid"] for row in totals if row["source"] == "bpf"}
    return found


def run(rounds=48):
    sys.path.insert(0, str(ROOT / "tests"))
    from support.running_daemon import running_daemon

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(minilm(), options, providers=["CPUExecutionProvider"])
    order = random.Random(0)
    with running_daemon(probes=True) as daemon:
        variables = daemon.variables | {"ACO_OUT": str(daemon.folder / "unserved")}
        before, began_ns = daemon.status().own, time.monotonic_ns()
        results, pids = zip(
            *(time_round(model, variables, order) for _ in range(rounds)), strict=True
        )
        after, elapsed_ns = daemon.status().own, time.monotonic_ns() - began_ns
        cpu = cpu_beside_a_busy_server(model, variables)
        daemon.stop()
        assert set(pids) <= sampled_pids(daemon)
        if not set(pids) <= probed_pids(daemon):
            note("not run", "needs the probes")
            return
    pooled = {side: np.concatenate([times[side] for times in results]) for side in SIDES}
    note(
        f"plain request, median of {len(pooled['plain']):,}",
        f"{np.median(pooled['plain']) / 1e6:.2f} ms",
    )
    for side in SIDES:
        note(f"{side}: P99", f"{np.percentile(pooled[side], 99) / 1e6:.2f} ms")
    control, py_spy, traced = (
        change_of(np.median(times[side] / times["plain"]) for times in results)
        for side in SIDES[1:]
    )
    note("py-spy: paired median", with_interval(py_spy, "%"))
    note(
        "CPU of the daemon, of one core",
        f"{100 * (after.cpu_ns - before.cpu_ns) / elapsed_ns:.2f}%",
    )
    incidents, analysis_ns = sum(after.incidents.values()), after.analysis_cpu_ns
    note(
        f"CPU of its children, for {incidents} incidents", f"{100 * analysis_ns / elapsed_ns:.2f}%"
    )
    for name, share in cpu.items():
        note(f"CPU of {name}, of one core", f"{share:.2f}%")
    target("traced: paired median", traced, "%", at_most=0.5, control=control)
    own = sum(share for name, share in cpu.items() if name != "py-spy")
    target("CPU of aco's threads, of one core", own, "%", at_most=0.5)
