"""The plugin, given what a real vLLM handed to its hooks. Expected figures are vLLM's metrics."""

import os
import textwrap
from collections import Counter
from importlib.metadata import entry_points

import pytest
from support.engines import running
from support.programs import ROOT, only_session, run_program, sessions, wait_for, write_program
from support.replayed_vllm import METRICS

from aco.api.session import bundle_of
from aco.store.attributes import step_attributes

VARIABLES = {"ACO_VLLM": "1", "PYTHONPATH": str(ROOT / "tests")}
BEGIN = """
from support.replayed_vllm import Vllm, recorded_calls
from aco.integrations.vllm import register
"""


def run(source, **variables):
    return run_program(BEGIN + textwrap.dedent(source), **VARIABLES | variables)


def steps(name):
    session = only_session()
    rows = [row for row in session.table("steps").to_pylist() if row["name"] in name.split()]
    attributes = step_attributes(bundle_of(session), [row["step_id"] for row in rows])
    return [row | attributes[row["step_id"]] for row in rows]


def total(rows, key):
    return sum(row.get(key, 0) for row in rows)


def test_vllm_finds_the_plugin_and_no_stat_logger():
    [plugin] = entry_points(group="vllm.general_plugins", name="aco")
    assert plugin.value == "aco.integrations.vllm:register"
    assert not entry_points(group="vllm.stat_logger_plugins", name="aco")


def test_requests_and_engine_steps_agree_with_vllms_metrics():
    result = run("vllm = Vllm(); register(); register(); vllm.start().replay()")
    assert result.stderr == ""
    requests = steps("vllm.request")
    assert Counter(row["finish_reason"] for row in requests) == {
        "length": 12,
        "stop": 1,
        "abort": 1,
    }
    for key, metric in {
        "prompt_tokens": "prompt_tokens_total",
        "output_tokens": "generation_tokens_total",
        "cached_tokens": "prompt_tokens_cached_total",
        "preemptions": "num_preemptions_total",
    }.items():
        assert total(requests, key) == METRICS[metric]
    finished = [row for row in requests if row["finish_reason"] != "abort"]
    for stage in ("queue", "prefill", "decode"):
        seconds = METRICS[f"request_{stage}_time_seconds_sum"]
        assert total(finished, f"{stage}_ns") == pytest.approx(seconds * 1e9, abs=100)
    # The ids in the server's answers: one for a chat, and one for two prompts with n=2.
    ids = Counter(row["request_id"] for row in requests)
    assert (ids["chatcmpl-9828cc48c2be8e53"], ids["cmpl-ba2908f05533b305"]) == (1, 4)
    [preempted] = [row for row in requests if row["preemptions"]]
    assert 0 < preempted["preempted_ns"] < preempted["decode_ns"]

    engine = steps("vllm.prefill vllm.decode vllm.mixed")
    assert all(row["name"] == f"vllm.{row['phase']}" for row in engine)
    assert max(row["batch_size"] for row in engine) == 4
    # The preempted request found its own tokens in the prefix cache.
    computed = METRICS["prompt_tokens_total"] - METRICS["prompt_tokens_cached_total"]
    assert total(engine, "prefill_tokens") == computed
    scheduled = steps("vllm.schedule")
    assert total(scheduled, "prefix_hit_tokens") == METRICS["prefix_cache_hits_total"]
    assert total(scheduled, "prefix_query_tokens") == METRICS["prefix_cache_queries_total"]

    session = only_session()
    serving = session.summary().serving
    assert serving.output_tokens == METRICS["generation_tokens_total"]
    assert serving.ttft.count == METRICS["time_to_first_token_seconds_count"]
    assert serving.inter_token.count == METRICS["inter_token_latency_seconds_count"]
    assert (serving.load.peak_running, serving.load.peak_kv_cache_usage) == (4, 1)
    assert "vllm.kv_cache_usage" in session.table("counters")["name"].to_pylist()
    assert session.table("open_steps").num_rows == 0
    # Several prompts had this word.
    assert "SECRET" not in str(session.table("attributes").to_pylist())


@pytest.mark.full
def test_queue_and_preemptions_are_known_with_vllms_statistics_off():
    run("vllm = Vllm(statistics=False); register(); vllm.start().replay()")
    requests = steps("vllm.request")
    assert all("queue_ns" in row for row in requests)
    assert total(requests, "preemptions") == METRICS["num_preemptions_total"]
    assert total(requests, "preempted_ns") > 0


def test_computing_tokens_again_is_prefill_and_checking_drafts_is_not():
    run("""
        vllm = Vllm()
        register()
        call = next(call for call in recorded_calls() if call.call == "execute_model")
        [batch] = call.args
        batch.scheduled_new_reqs = []
        batch.num_scheduled_tokens = {"resumed": 40, "drafting": 3, "last chunk": 1, "plain": 1}
        batch.total_num_scheduled_tokens = 45
        batch.scheduled_spec_decode_tokens = {"drafting": [5, 6]}
        known = batch.scheduled_cached_reqs
        known.req_ids = list(batch.num_scheduled_tokens)
        known.num_output_tokens, known.num_computed_tokens = [9, 2, 0, 4], [0, 10, 100, 20]
        call.result = "its output"
        vllm.replay([call])
    """)
    [step] = steps("vllm.mixed")
    assert (step["prefill_tokens"], step["decode_tokens"], step["context_tokens"]) == (41, 4, 175)


def test_the_engines_loop_is_in_the_schedulers_steps_but_its_wait_for_the_worker_is_not():
    run("""
        vllm = Vllm()
        register()
        schedule, update, *_ = (call for call in recorded_calls() if call.of == "Scheduler")
        def turn():
            aco.mark("before")
            vllm.replay([schedule])
            aco.mark("waiting")
            vllm.replay([update])
            aco.mark("after")
        vllm.start().core._process_engine_step(turn)
    """)
    schedule, update = steps("vllm.schedule vllm.update")
    owners = only_session().table("marks")["step_id"].to_pylist()
    assert owners == [schedule["step_id"], None, update["step_id"]]


def test_only_an_orderly_stop_is_marked_as_one():
    run("""
        vllm = Vllm()
        register()
        manager = vllm.modules["vllm.v1.engine.utils"]["CoreEngineProcManager"]
        orderly = manager()
        orderly.shutdown(timeout=0)
        orderly.shutdown()
        manager({"EngineCore": -9}).shutdown()
        vllm.call = recorded_calls()[0]
        vllm.objects["OutputProcessor"].propagate_error(RuntimeError())
        manager().shutdown()
    """)
    assert len(steps("vllm.shutdown")) == 1


def test_without_the_setting_nothing_changes():
    source = """
        import threading
        vllm = Vllm()
        def state():
            members = [own for module in vllm.modules.values() for own in module.values()]
            methods = [dict(vars(own)) for own in members if isinstance(own, type)]
            return methods, dict(os.environ), os.listdir("/proc/self/task")
        # As in vLLM 0.36 with VLLM_USE_RUST_FRONTEND=auto.
        choice = "vllm.entrypoints.launchers.frontend_selection"
        sys.modules["vllm.envs"] = sys.modules[choice] = module = type(sys)("vllm")
        module.VLLM_USE_RUST_FRONTEND, module._FRONTEND_NEUTRAL_GENERAL_PLUGINS = None, frozenset()
        before = state()
        register()
        vllm.start().replay()
        assert state() == before
        assert module._FRONTEND_NEUTRAL_GENERAL_PLUGINS == {("aco-observatory", "aco")}
    """
    assert run(source, ACO_VLLM="0").stderr == ""
    assert sessions() == []


def test_a_part_whose_hook_moved_goes_off_alone_and_says_why():
    result = run("""
        vllm = Vllm()
        del sys.modules["vllm.v1.worker.worker_base"].WorkerWrapperBase
        register()
        calls = recorded_calls()
        # A field that is renamed shows only once a request is under way.
        for call in [call for call in calls if call.call == "process_outputs"][6:]:
            for output in call.args[0]:
                del output.new_token_ids
        vllm.start().replay(calls)
    """)
    engine, requests = result.stderr.splitlines()
    assert "engine steps are not recorded: aco cannot follow vLLM 0.32.0" in engine
    assert "requests are not recorded" in requests
    session = only_session()
    collectors = session.summary().completeness.collectors
    assert "new_token_ids" in collectors["vllm_requests"].reason
    assert "WorkerWrapperBase" in collectors["vllm_engine"].reason
    assert steps("vllm.schedule")
    assert session.table("open_steps").num_rows == 0


@pytest.mark.full
def test_vllms_own_errors_pass_through_and_fail_the_steps():
    run("""
        vllm = Vllm()
        register()
        add, schedule, execute = recorded_calls()[:3]
        vllm.start().replay([add, schedule])
        method = vllm.prepare(execute)
        vllm.objects["WorkerWrapperBase"].worker = None
        try:
            method(*execute.args)
        except AttributeError as error:
            vllm.objects["OutputProcessor"].propagate_error(error)
    """)
    assert [row["error"] for row in steps("vllm.prefill vllm.request")] == ["AttributeError"] * 2
    assert steps("vllm.request")[0]["finish_reason"] == "error"


@pytest.mark.full
def test_a_request_of_a_hung_engine_is_open_and_names_where_the_engine_is():
    source = """
        vllm = Vllm()
        def wait_for_nccl(*_):
            print(flush=True)
            input()
        vllm.modules["vllm.v1.worker.worker_base"]["WorkerBase"].execute_model = wait_for_nccl
        register()
        vllm.start().replay(recorded_calls()[:3])
    """

    def explained():
        serving = only_session().summary().serving
        return serving and [own for own in serving.slowest_requests if own.parts[0].code]

    with running(
        write_program(BEGIN + textwrap.dedent(source)), env=os.environ | VARIABLES
    ) as process:
        process.stdout.readline()
        [request] = wait_for(explained, pause=0.2)
    assert (request.is_open, request.request_id) == (True, "cmpl-bb84c8424b592943")
    assert (request.cause, request.parts[0].code[0].function) == ("stalled", "wait_for_nccl")
