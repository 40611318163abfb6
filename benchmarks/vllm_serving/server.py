"""Starts and stops a real vLLM server."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

from benchmarks.harness import ROOT
from benchmarks.vllm_serving.client import Client
from benchmarks.vllm_serving.environment import MODEL

VARIABLES = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "PYTHONPATH": str(ROOT),
    "ACO_SOCKET": "off",
}
FLAGS = [
    *("--host", "127.0.0.1", "--dtype", "float32", "--enforce-eager"),
    *("--max-model-len", "512", "--max-num-batched-tokens", "512", "--max-num-seqs", "4"),
]
START_TIMEOUT_S = 900


class Server:
    def __init__(self, process, port, log):
        self.process, self.log, self.client = process, log, Client(port)

    def ready(self):
        """Wait until it answers, and return its client."""
        deadline = time.monotonic() + START_TIMEOUT_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), self.client.open("/health"):
                return self.client
            time.sleep(1)
        raise RuntimeError(f"vLLM did not start:\n{self.log.read_text()[-3000:]}")


@contextmanager
def serving(environment, log, *flags, prefix=(), **variables):
    """Run `vllm serve` after `prefix`, with its output in the file `log`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [*prefix, environment / "bin/vllm", "serve", MODEL, "--port", str(port), *FLAGS]
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, *flags],
            env=os.environ | VARIABLES | variables,
            cwd=log.parent,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield Server(process, port, log)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(180)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
