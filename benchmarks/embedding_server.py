"""An HTTP server on MiniLM that traces the requests that ask for it, and times each itself."""

import http.client
import json
import multiprocessing
import os
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np

import aco
from benchmarks.harness import minilm_inputs


class Embedder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self):
        self.server.count += 1
        size, request_id = int(self.headers["Content-Length"]), f"request-{self.server.count}"
        is_traced, began = self.path == "/on", time.perf_counter_ns()
        if is_traced:
            with aco.trace("embed", request_id=request_id, size=size, tier="free"):
                with aco.span("parse"):
                    inputs = self.parse(size)
                with aco.span("model"):
                    [states] = self.server.model.run(None, inputs)
                with aco.span("reply"):
                    self.reply(states)
        else:
            inputs = self.parse(size)
            [states] = self.server.model.run(None, inputs)
            self.reply(states)
        self.wfile.write((time.perf_counter_ns() - began).to_bytes(8))

    def parse(self, size):
        ids = np.array([json.loads(self.rfile.read(size))])
        return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}

    def reply(self, states):
        body = states.mean(axis=1).tobytes()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body) + 8))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def serve(server, variables):
    if variables:
        os.environ |= variables
        aco.start()
    # After aco's threads have started, so that they are as free as in any server.
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    server.handle_request()


@contextmanager
def embedding_server(model, variables=None):
    """Forks one, which starts aco if it is given variables. Yields its pid and a function.

    The function makes one request, traced or not, and returns the server's nanoseconds for it.
    """
    with HTTPServer(("127.0.0.1", 0), Embedder) as server:
        server.model, server.count = model, 0
        forking = multiprocessing.get_context("fork")
        process = forking.Process(target=serve, args=[server, variables], daemon=True)
        process.start()
    body = json.dumps(minilm_inputs(32)["input_ids"][0].tolist()).encode()

    def request(is_traced=False):
        connection.request("POST", "/on" if is_traced else "/no", body)
        answer = connection.getresponse().read()
        assert len(answer) == 4 * 384 + 8
        return int.from_bytes(answer[-8:])

    address = "127.0.0.1", server.server_port
    with closing(http.client.HTTPConnection(*address, timeout=60)) as connection:
        yield process.pid, request
    process.join(60)
