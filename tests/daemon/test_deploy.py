"""The metrics and deploy/, against Debian's Prometheus and systemd."""

import http.client
import json
import re
import shutil
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml
from support.programs import ROOT, need, run, wait_for
from support.running_daemon import COLLECT, running_daemon
from support.standins import nvml, sysfs

from aco.daemon.config import load_config

DEPLOY = ROOT / "deploy"
AWKWARD = 'a"b\\c\nd\x01é'


@pytest.fixture(scope="module")
def daemon():
    need(shutil.which("prometheus") and shutil.which("promtool"), "prometheus and promtool")
    with tempfile.TemporaryDirectory() as folder:
        host = sysfs.Host(folder)
        host.add_gpu(sysfs.metrics_table(3, reasons=0))
        sysfs.write_files(host.root, {"dev/nvidiactl": ""})
        nvml.build(host.root)
        files = {"sla.yaml": "median: 1min"}
        variables = dict.fromkeys(
            ("ACO_HOST_ROOT", "LD_LIBRARY_PATH", "NVML_STANDIN_FILES"), folder
        )
        with running_daemon((), variables, files, sla="sla.yaml", triggers=[]) as daemon:
            client = daemon.client("api", ACO_KERNELS="0")
            client.do(f"steps(10, 0.021), steps(3, 0, {AWKWARD!r})")
            daemon.wait_for_steps("api", 13)
            server = daemon.client("chat", ACO_KERNELS="0")
            server.trouble("stream(3, 0, 'answer', queue_ns=5)")
            loads = "running", "waiting", "kv_cache_usage", "prefix_hit_ratio"
            server.do(f"[aco.counter('vllm.' + name, 1) for name in {loads}], aco.flush()")
            wait_for(lambda: "aco_prefix_hit_ratio" in daemon.get("/metrics")[1])
            wait_for(lambda: "aco_gpu_active_ratio" in daemon.get("/metrics")[1])
            nvml.send_events(folder, (0, nvml.XID, 31))
            wait_for(lambda: "aco_gpu_last_xid" in daemon.get("/metrics")[1])
            yield daemon


@contextmanager
def prometheus(target):
    """Yields a function that runs a query."""
    job = {"job_name": "aco", "static_configs": [{"targets": [target]}]}
    settings = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    Path("prometheus.yaml").write_text(json.dumps(settings))
    flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data"]
    with (
        Path("log").open("w") as log,
        subprocess.Popen(
            ["prometheus", *flags, "--web.listen-address=127.0.0.1:0"], stderr=log
        ) as server,
    ):

        def query(expression):
            with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
                connection.request("GET", f"/api/v1/query?{urlencode({'query': expression})}")
                with suppress(ValueError):  # It is still starting.
                    return json.load(connection.getresponse())["data"]["result"]

        try:
            pattern = r'"Listening on" address=(\S+)'
            address = wait_for(lambda: re.search(pattern, Path("log").read_text()))[1]
            yield query
        finally:
            server.kill()


def test_promtool_finds_no_fault_in_the_metrics_and_all_are_documented(daemon):
    status, page = daemon.get("/metrics")
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=page.encode(), capture_output=True
    )
    assert (status, checked.returncode, checked.stderr) == (200, 0, b"")
    manual = (ROOT / "docs/deployment.md").read_text()
    assert [
        name for name in re.findall(r"# TYPE aco_(\w+)", page) if f"`{name}`" not in manual
    ] == []


def test_prometheus_stores_the_metrics_and_every_query_of_the_dashboard_has_data(daemon):
    with prometheus(daemon.status().listen) as query:
        wait_for(lambda: query("count_over_time(aco_build_info[1m]) >= 2"), pause=0.5)

        def values(expression, label):
            return {row["metric"][label]: float(row["value"][1]) for row in query(expression)}

        assert values("aco_step_duration_seconds_count", "step") == {
            "request": 10,
            AWKWARD: 3,
            "answer": 1,
        }
        assert values("aco_step_items_total", "step")["request"] == 20
        buckets = values('aco_step_duration_seconds_bucket{step="request"}', "le")
        assert (buckets["0.02"], buckets["100.0"]) == (0, 10)
        # Three of NVIDIA's, and AMD's after them.
        used = values("aco_gpu_memory_used_bytes", "device")
        assert used == dict.fromkeys("012", 10 << 30) | {"3": 5 << 30}
        assert values('aco_sla_state{step="request"} == 1', "state") == {"pass": 1}

        dashboard = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
        for panel in dashboard["panels"]:
            for target in panel.get("targets", []):
                expression = target["expr"].replace("$__rate_interval", "1m")
                assert query(re.sub(r"\$(instance|service)", ".*", expression)), expression
        # Without drops there is no such series.
        rules = (DEPLOY / "prometheus/alerts.yaml").read_text()
        for selector in set(re.findall(r"aco_\w+(?:\{.*?\})?", rules)) - {
            "aco_dropped_records_total"
        }:
            assert query(selector), selector


def test_the_alert_rules_pass_their_unit_tests():
    need(shutil.which("promtool"), "promtool")
    run(["promtool", "check", "config", DEPLOY / "prometheus/prometheus.yaml"])
    run(["promtool", "test", "rules", DEPLOY / "prometheus/alerts.test.yaml"])


def test_systemd_accepts_the_unit():
    need(shutil.which("systemd-analyze"), "systemd")
    unit = (DEPLOY / "systemd/aco-collect.service").read_text()
    Path("aco-collect.service").write_text(unit.replace("/opt/aco/bin/aco-collect", COLLECT[0]))
    assert "aco-collect" not in run(["systemd-analyze", "verify", "./aco-collect.service"]).stderr


def test_no_file_turns_a_vendor_s_tracer_on():
    switches = "ACO_KERNELS|ROCP_TOOL|ROCPROFILER_|INJECTION64_PATH|LD_PRELOAD"
    files = [path for path in DEPLOY.rglob("*") if path.is_file()]
    assert [
        path.name for path in files if re.search(f"(?m)^[^#\n]*({switches})", path.read_text())
    ] == []


def test_the_daemon_sets_give_the_daemon_settings_that_it_takes():
    _, settings = yaml.safe_load_all((DEPLOY / "kubernetes/common.yaml").read_text())
    Path("collect.yaml").write_text(settings["data"]["collect.yaml"])
    for vendor in ("amd", "nvidia"):
        manifest = yaml.safe_load((DEPLOY / f"kubernetes/daemonset-{vendor}.yaml").read_text())
        [container] = manifest["spec"]["template"]["spec"]["containers"]
        listen = container["args"][-1].replace("$(NODE_IP)", "127.0.0.2")
        config = load_config(Path("collect.yaml"), {"listen": listen}, Path())
        assert config.listen == ("127.0.0.2", container["ports"][0]["containerPort"])
        mounts = {Path(mount["mountPath"]) for mount in container["volumeMounts"]}
        assert {config.out, config.socket.parent} <= mounts
        # In its own cgroup namespace, only the host's tree has other pods' throttling.
        assert mounts & {Path("/host/sys"), Path("/host/sys/fs/cgroup")}
