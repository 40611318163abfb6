"""What programs outside the repository rely on. It may grow, but nothing here may go or change."""

import inspect
import os
from dataclasses import fields

import pytest
from support.device_traces import kernel, summary_of
from support.scheduling import steps
from typer.main import get_command

import aco
from aco.cli import collect
from aco.cli.app import app_of
from aco.config.settings import Settings, resolve_settings
from aco.dashboard.app import create_app
from aco.dashboard.catalog import Catalog
from aco.integrations.pytorch import TracedModules

CALLS = {
    "trace": "(name=None, items=None, *, stream=None, **attributes)",
    "span": "(name=None, **attributes)",
    "annotate": "(**attributes)",
    "asgi": "(app)",
    "begin": "(name=None, items=None, *, stream=None, **attributes)",
    "mark": "(name)",
    "counter": "(name, value)",
    "start": "(**settings)",
    "flush": "()",
    "record": "(out=None, **settings)",
    "open": "(path, where=None)",
    "compare": "(base, new, *, tolerance_pct=5.0, steps=())",
    "sql": "(query, source=None, *, parameters=(), engine='duckdb')",
    "trace_modules": "(model)",
}
SETTINGS = (
    "out max_size ring_size ring_dir sample_hz gc kernels kernel_budget gpu_hz gpu_time probes "
    "socket service model version stack_hz vllm"
)
LAB = "--lab --no-lab --lab-cpus --lab-gpu-clock --lab-skip"
GATE = "--tolerance --fail-on --require-verdict --markdown --junit"
MODEL = "--shape --inputs --provider --warmup --seed"
FILTERS = "--since --service --model"
SLA = "--sla --require-verdict --no-require-verdict"
# Arguments, in order, then flags. Each also takes --json.
COMMANDS = {
    "demo": "--runs --iterations --out",
    "run": f"ARG --runs --iterations --sweep --latency-limit --baseline --out {MODEL} {LAB} {GATE}",
    "record": f"[ARG...] --pid --delay --duration --out {LAB}",
    "import": "ARG... --keep-raw --out",
    "show": "ARG --where",
    "report": "ARG --output -o",
    "export": "ARG --output -o --format --from --to",
    "baseline": "ARG... --output -o",
    "diff": f"ARG ARG --step {GATE}",
    "ab": f"ARG ARG --duration --out {MODEL} {LAB} {GATE}",
    "check": f"ARG {SLA}",
    "history": f"[ARG...] --step --host --branch --output -o {FILTERS}",
    "ls": f"[ARG] --host --kind --limit -n --rebuild {FILTERS}",
    "sql": f"ARG [ARG] --format --output -o --host --engine {FILTERS}",
    "fleet": f"[ARG] --all --engine {SLA} {FILTERS}",
    "upload": "ARG ARG --attempts",
    "calibrate": "",
    "predict": "ARG --device --graphed --batch --from",
    "dashboard": "[ARG] --port --socket",
    "top": "--once --socket",
    "capture": "--pid --service --kernels --note --socket",
    "doctor": "--gpu",
}
ROUTES = "/ /incidents /sessions/<path:name> /perfetto/<path:name> /diff /history /fleet /live"
SUMMARY = {
    "": "schema_version path steps kernels metrics bottleneck time_lost completeness "
    "title incident spans copies runtime_calls devices gpus system attribution roofline timeline "
    "forensics sources code serving memory",
    "steps": "count median_ns mad_ns p99_ns by_name open",
    "kernels": "count total_ns busy_ns span_ns top by_family by_library",
    "metrics": "kar pfi lts heu microkernel_ratio gpu_active_ratio mem_ops_ratio clock_variation "
    "ctx_switches",
    "bottleneck": "class evidence advice",
    "completeness": "dropped invalid attributed_ratio missing collectors",
}
VERDICT = (
    "schema_version verdict regression severity confidence delta_pct delta_pct_interval causes"
)


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def usage(command):
    arguments, flags = [], set()
    for own in command.params:
        if own.param_type_name == "argument":
            word = "ARG..." if own.nargs == -1 else "ARG"
            arguments.append(word if own.required else f"[{word}]")
        else:
            flags |= {*own.opts, *own.secondary_opts}
    return arguments, flags


def assert_has(result, document, keys):
    """As keys of the JSON form, and as attributes."""
    for key in keys.split():
        assert key in document
        assert hasattr(result, key)


def test_the_package_offers_these_names_and_no_others():
    assert set(aco.__all__) == set(dir(aco)) == {*CALLS, "AcoError", "__version__"}
    assert public(aco.AcoError("message", "fix")) >= {"message", "fix"}


@pytest.mark.parametrize("name", CALLS)
def test_signatures(name):
    call = getattr(aco, name)
    found = inspect.signature(call if inspect.isfunction(call) else call.__call__)
    plain = [own.replace(annotation=own.empty) for own in found.parameters.values()]
    assert str(inspect.Signature(plain)) == CALLS[name]


def test_what_the_calls_return(recording):
    with aco.trace() as step:
        handle = aco.begin("batch")
        handle.end()
    assert public(step) == {"summary", "set", "token"}
    assert public(handle) == {"end", "summary", "set", "token"}
    assert public(recording) == {"path", "session"}
    assert public(recording.session) == {"path", "table", "summary"}
    assert public(TracedModules) == {"remove"}


def test_settings_and_their_variables(monkeypatch):
    assert {own.name for own in fields(Settings)} == set(SETTINGS.split())
    for name in SETTINGS.split():
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", {f"ACO_{name.upper()}": "\0" * 201})
            with pytest.raises(aco.AcoError, match=f"ACO_{name.upper()} cannot be"):
                resolve_settings({})


def test_commands_and_their_flags():
    commands = get_command(app_of()).commands
    assert list(commands) == list(COMMANDS)
    for name, text in COMMANDS.items():
        words = [*text.split(), "--json"]
        arguments = [word for word in words if "ARG" in word]
        assert usage(commands[name]) == (arguments, set(words) - set(arguments)), name
    daemon = {"--config", "--out", "--socket", "--listen", "--check", "--version"}
    assert usage(get_command(collect.app)) == ([], daemon)


def test_the_dashboard_s_addresses():
    rules = create_app(Catalog(None)).url_map.iter_rules()
    assert {rule.rule for rule in rules} == set(ROUTES.split())


def test_the_keys_of_a_summary():
    summary = summary_of(steps=steps((0, 9)), kernels=[kernel(1, 2, 0), kernel(5, 6, 4)])
    document = summary.to_dict()
    for part, keys in SUMMARY.items():
        assert_has(getattr(summary, part, summary), document.get(part, document), keys)
    assert summary.bottleneck.class_ == document["bottleneck"]["class"]
    [(name, latency)] = summary.steps.by_name.items()
    assert_has(latency, document["steps"]["by_name"][name], "count median_ns mad_ns p99_ns")
    assert_has(summary.kernels.top[0], document["kernels"]["top"][0], "name calls total_ns")
    assert_has(summary.time_lost[0], document["time_lost"][0], "cause ns")
    collectors = summary.completeness.collectors, document["completeness"]["collectors"]
    assert_has(*(each["kernels"] for each in collectors), "state reason")


def test_the_keys_of_a_verdict():
    verdict = aco.compare([[10], [11], [12]], [[20], [21], [22]])
    assert_has(verdict, verdict.to_dict(), VERDICT)
    assert_has(verdict.causes[0], verdict.to_dict()["causes"][0], "cause subject ns")
