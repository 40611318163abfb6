"""Only a recording, or a process that asks for kernel windows, gets a vendor's tracer."""

import re
from pathlib import Path

import pytest
from support.programs import ACO, ROOT, aco_json, only_session, rows, run, run_program
from support.running_daemon import running_daemon
from support.standins import cuda, rocm

import aco

TRACERS = r"libaco_(?:gpu|cuda|rocm|nvtx)|libcupti|librocprofiler-sdk"
VARIABLES = r"(?m)^(?:ROCP|CUDA_INJECTION|NVTX_|ACO_GPU_(?:SESSION|LIB|CUPTI))\w*"
PRELUDE = f"""
        import gpu, multiprocessing, re

        def step(name):
            with aco.trace(name):
                gpu.launch(name)
            aco.flush()

        def assert_no_tracer():
            assert not re.findall({TRACERS!r}, open("/proc/self/maps").read())
            # os.environ lacks what putenv and native code have set.
            assert not re.findall({VARIABLES!r}, os.popen("env").read())
"""


@pytest.fixture(params=[rocm, cuda], ids=["rocm", "cuda"])
def variables(request):
    return request.param.environment() | {
        "PYTHONPATH": ROOT / "tests/support/standins",
        "ACO_GPU_HZ": 0,
    }


@pytest.fixture
def program(variables):
    def run_it(source, **more):
        return run_program(PRELUDE + source, **variables | more).stderr.splitlines()

    return run_it


def kernel_names(session):
    return sorted(row["name"] for row in rows(session, "kernels"))


@pytest.mark.parametrize("first", ["pass", "aco.start()"])
def test_a_plain_trace_loads_and_announces_no_tracer_and_the_session_says_why(program, first):
    said = program(f"""
        {first}
        step("first"), step("second")
        assert_no_tracer()
    """)
    summary = only_session().summary()
    assert (said, len(summary.steps.by_name), summary.kernels.count) == ([], 2, None)
    assert summary.completeness.collectors["kernels"].state == "off"
    assert "ACO_KERNELS=1" in summary.completeness.missing["kernels.count"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_of_a_plain_parent_get_no_tracer(program, method):
    program(f"""
        def work():
            step("worker")
            assert_no_tracer()

        if __name__ == "__main__":
            aco.start()
            worker = multiprocessing.get_context("{method}").Process(target=work)
            worker.start(), worker.join()
            assert worker.exitcode == 0
    """)
    assert only_session().summary().steps.count == 1


@pytest.mark.parametrize(
    ("method", "start", "chosen"),
    [
        ("fork", "aco.start(kernels=True)", {}),
        ("spawn", "aco.start(kernels=True)", {}),
        ("spawn", "aco.start()", {"ACO_KERNELS": 1}),
    ],
)
def test_windows_reach_the_workers_and_their_cost_is_said_once(
    program, variables, method, start, chosen
):
    [line] = program(
        f"""
        if __name__ == "__main__":
            {start}
            worker = multiprocessing.get_context("{method}").Process(target=step, args=["worker"])
            worker.start(), worker.join()
            step("parent"), step("parent")
        """,
        **chosen,
    )
    assert kernel_names(only_session()) == ["parent", "parent", "worker"]
    is_nvidia = "libcuda" in variables["STANDIN_RUNTIME"]
    words = ["9%", "23%", "H200"] if is_nvidia else ["not measured", "others report"]
    assert all(word in line for word in [*words, "until the process ends"]), line


@pytest.mark.parametrize("order", [("canary", "plain"), ("plain", "canary")])
def test_one_worker_that_asks_for_windows_does_not_give_them_to_its_siblings(program, order):
    said = program(f"""
        for name in {order}:
            if os.fork() == 0:
                if name == "canary":
                    aco.start(kernels=True)
                step(name)
                if name == "plain":
                    assert_no_tracer()
                sys.exit()
            assert os.wait()[1] == 0
    """)
    session = only_session()
    assert (kernel_names(session), len(rows(session, "steps")), len(said)) == (["canary"], 2, 1)


def test_no_windows_follow_a_recording(program):
    said = program("""
        aco.start()
        with aco.record("out"):
            step("during")
        time.sleep(0.3)
        step("after")
    """)
    own = only_session()
    assert (kernel_names(only_session("out")), said) == (["during"], [])
    assert (kernel_names(own), rows(own, "kernel_windows")) == ([], [])
    assert "ACO_KERNELS=1" in own.summary().completeness.missing["kernels.count"]


@pytest.mark.full
def test_the_daemon_loads_no_tracer_anywhere_and_its_incidents_say_why(variables):
    variables = {name: str(value) for name, value in variables.items()}
    host = {name: variables[name] for name in ("ACO_HOST_ROOT", "LD_LIBRARY_PATH")}
    settings = {"gpu_hz": 0, "outlier_excess": "400ms", "triggers": "outlier"}
    with running_daemon(variables=host, **settings) as daemon:
        plain, canary = daemon.client("plain"), daemon.client("canary", ACO_KERNELS="1")
        canary.do("steps(1)"), plain.do("steps(60), stall(time.sleep, 1)")
        triggered = daemon.wait_for_incident("plain", "outlier")
        printed = run([*ACO, "capture", "--service", "plain", "--socket", daemon.socket]).stdout
        armed = aco_json("capture", "--service", "canary", ACO_SOCKET=daemon.socket)
        missing = aco.open(triggered.path).summary().completeness.missing["kernels.count"]
        for text in (triggered.why_no_kernels, printed, missing):
            assert "ACO_KERNELS=1" in text
        assert armed["why_no_kernels"] is None
        for pid, has_tracer in (
            (daemon.process.pid, False),
            (plain.pid, False),
            (canary.pid, True),
        ):
            assert bool(re.search(TRACERS, Path(f"/proc/{pid}/maps").read_text())) == has_tracer
        plain.leave(), canary.leave()
