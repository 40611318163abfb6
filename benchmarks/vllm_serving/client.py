"""A streaming client of vLLM's completions, and a reader of its metrics."""

import json
import random
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

TIMEOUT_S = 300
# No proxy stands between the client and a server on this host.
_open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


@dataclass
class Answer:
    id: str
    sent: float
    # When each piece of the answer came, in seconds.
    pieces: list[float]

    @property
    def duration(self):
        return self.pieces[-1] - self.sent


class Client:
    def __init__(self, port, seed=0):
        self.address = f"http://127.0.0.1:{port}"
        self.random = random.Random(seed)
        self.pool = ThreadPoolExecutor(32)
        self.answers = []

    def open(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        return _open(urllib.request.Request(self.address + path, data, headers), timeout=TIMEOUT_S)

    def send(self, prompt_tokens, output_tokens, on_token=lambda count: None):
        """Start a request whose prompt is random, and so not cached. Returns a future Answer."""
        body = {
            "prompt": [self.random.randrange(100, 40_000) for _ in range(prompt_tokens)],
            "max_tokens": output_tokens,
            "ignore_eos": True,
            "temperature": 0,
            "stream": True,
        }
        return self.pool.submit(self._stream, body, on_token)

    def together(self, *sizes):
        futures = [self.send(*size) for size in sizes]
        return [future.result() for future in futures]

    def _stream(self, body, on_token):
        answer = Answer("", time.monotonic(), [])
        with self.open("/v1/completions", body) as response:
            for line in response:
                if line.startswith(b"data: {"):
                    answer.pieces.append(time.monotonic())
                    answer.id = json.loads(line[6:])["id"]
                    on_token(len(answer.pieces))
        self.answers.append(answer)
        return answer

    def metrics(self):
        """Each of vLLM's samples by name, summed over its labels."""
        totals = {}
        with self.open("/metrics") as response:
            for family in text_string_to_metric_families(response.read().decode()):
                for sample in family.samples:
                    name = sample.name.removeprefix("vllm:")
                    totals[name] = totals.get(name, 0) + sample.value
        return totals
