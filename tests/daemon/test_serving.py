"""Live figures of requests, from a real client to the metrics."""

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.programs import ACO, run
from support.running_daemon import running_daemon

SLA = "limits:\n  - {step: answer, ttft_median: 1s, goodput: {min: 90%, ttft: 1s}}\n"


def test_requests_reach_the_metrics_the_sla_and_top():
    with running_daemon(files={"sla.yaml": SLA}, sla="sla.yaml", triggers=[]) as daemon:
        client = daemon.client("chat")
        client.trouble("stream(20, 0.004, 'answer', prompt_tokens=11, request_id='7f3')")
        for _ in range(3):
            figures = "ttft_ns=2 * 10**9, queue_ns=10**9, output_tokens=5, preemptions=2"
            client.trouble(f"took('answer', 3e9, {figures})")
        client.do("aco.flush()")
        service = daemon.wait_for_steps("chat", 4)
        page = daemon.get("/metrics")[1]
        top = run([*ACO, "top", "--socket", daemon.socket], COLUMNS=200).stdout
    found = {
        (sample.name, sample.labels.get("le")): sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
    }
    totals = [
        found[f"aco_{name}_total", None]
        for name in ("output_tokens", "prompt_tokens", "preemptions")
    ]
    assert totals == [35, 11, 6]
    assert [
        found["aco_time_to_first_token_seconds_bucket", le] for le in ("0.003", "1.5", "3.0")
    ] == [0, 1, 4]
    assert found["aco_inter_token_seconds_count", None] == 19
    assert found["aco_inter_token_seconds_sum", None] >= 19 * 0.004
    assert found["aco_queue_seconds_sum", None] == 3
    assert "7f3" not in page
    values = {finding.metric: (finding.status, finding.value) for finding in service.sla}
    assert values == {
        "ttft_median": ("breach", pytest.approx(2e9, rel=0.01)),
        "goodput": ("breach", 0.25),
    }
    assert "between tokens" in top


@pytest.mark.full
def test_a_breach_on_requests_is_explained_by_the_worst_of_them():
    with running_daemon(files={"sla.yaml": SLA}, sla="sla.yaml", triggers="sla") as daemon:
        client = daemon.client("chat")
        for name, queue_s in ("quick", 0), ("fast", 0), ("7f3", 6):
            figures = f"ttft_ns={queue_s}.1e9, queue_ns={queue_s}e9, output_tokens=5"
            client.trouble(f"took('answer', {queue_s}.5e9, request_id={name!r}, {figures})")
        notice = daemon.wait_for_incident("chat", "sla")
    assert (notice.cause, notice.attributes["request_id"]) == ("queue", "7f3")


@pytest.mark.full
def test_a_worker_that_its_server_kills_as_it_stops_is_no_death():
    with running_daemon(triggers="death") as daemon:
        for service in ("stopped", "crashed"):
            server, worker = daemon.client(service), daemon.client(service)
            server.do("steps(1), aco.flush()"), worker.do("steps(1), aco.flush()")
            daemon.wait_for_steps(service, 2)
            if service == "stopped":
                server.do("steps(1, 0, 'vllm.shutdown'), aco.flush()")
            worker.process.kill(), server.leave()
        daemon.wait_for_incident("crashed", "death")
        assert daemon.status().own.incidents["death"] == 1
