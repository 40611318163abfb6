"""Slow steps and incidents at an OTLP endpoint on loopback."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.programs import wait_for
from support.running_daemon import running_daemon

pytestmark = pytest.mark.full
SETTINGS = {"triggers": "outlier", "outlier_excess": "200ms", "cooldown": "1h"}


@contextmanager
def endpoint(gate):
    """Yields its URL, and the path, name and attributes of each span that it gets."""
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                for span in resource.scope_spans[0].spans:
                    texts = {own.key: own.value.string_value for own in span.attributes}
                    spans.append((self.path, span.name, texts))
            gate.wait(120)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", spans
        finally:
            gate.set()
            server.shutdown()


def test_an_incident_and_each_slow_step_are_sent_once_and_a_slow_endpoint_delays_nothing():
    gate = threading.Event()
    with endpoint(gate) as (url, spans), running_daemon(otlp=url, **SETTINGS) as daemon:
        client = daemon.client("api")
        client.trouble("warm_up()"), client.trouble("slow_request('7f3')")
        wait_for(lambda: spans, 120)
        client.trouble("slow_request('later')")
        daemon.wait_for_steps("api", 42)
        gate.set()
        client.leave()
        # That ends the rolling session.
        daemon.configure(otlp=url, rotate="1s", **SETTINGS)
        daemon.reload()
        wait_for(lambda: any(texts.get("request_id") == "later" for *_, texts in spans), 120)
        assert daemon.status().own.failures["otlp"] == 0
    assert {path for path, *_ in spans} == {"/v1/traces"}
    assert spans[0][1] == "aco incident: outlier"
    assert spans[0][2]["code.function.name"] == "serialise"
    sent = [texts.get("request_id") for _, name, texts in spans if name == "request"]
    assert (sent.count("7f3"), sent.count("later")) == (1, 1)
    assert len(sent) < 10
