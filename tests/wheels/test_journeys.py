"""The README and the examples, from a wheel in a clean environment, as root and as another user."""

import os
import re
import shutil
from pathlib import Path

import pytest
from support import corpus, models
from support.installs import NOBODY, OWN_VERSION, Shell, installed
from support.manual import blocks
from support.programs import ROOT, need, run

pytestmark = pytest.mark.full

RELEASE = "6b571c8"
TRACES = ("h100_bert", "mi300x_bert", "mi300x_qwen")


@pytest.fixture(scope="module")
def environment():
    # With bytecode, since the ordinary user cannot save any there.
    with installed(OWN_VERSION, "[onnx]", options=["fastapi", "uvicorn"]) as environment:
        (environment.folder / "models").mkdir()
        (environment.folder / "models").chmod(0o777)
        yield environment


def prepared(environment, uid):
    """A shell, among the files that the commands take for granted."""
    shell = Shell(environment, uid)
    shell.variables["HF_HOME"] = str(environment.folder / "models")
    shutil.copytree(ROOT / "examples", shell.home / "examples")
    for name in TRACES:
        shutil.copyfile(corpus.path(f"kineto/{name}.json.gz"), shell.home / f"{name}.json.gz")
    models.embedding(shell.home / "encoder.onnx")
    return shell


# The ordinary user is first, and so owns the folder of downloaded models.
@pytest.fixture(scope="module", params=["user", "root"])
def uid(request):
    return 0 if request.param == "root" else os.geteuid() or NOBODY


@pytest.fixture
def shell(environment, uid):
    return prepared(environment, uid)


def test_the_readme(shell):
    """Every block, but for the one that builds the checkout."""
    readme = [block for block in blocks("README.md") if not block.text.startswith("make ")]
    for block in readme:
        if block.language == "python":
            shell.python(block.text)
    assert re.search(r"request +1,000 ", shell("aco show latest"))
    shutil.copy(shell.home / "program.py", shell.home / "job.py")
    for name in ("main", "branch"):
        shell(f"aco run encoder.onnx --shape input_ids=1x8 --runs 1 --iterations 20 --out {name}")
    commands = [(line, block) for block in readme for line in block.commands]
    assert {line.split()[1] for line, _ in commands} >= {"run", "record", "diff", "import"}
    for line, block in commands:
        # The status of a diff is its verdict.
        printed = " ".join(shell(line, (0, 1) if line.startswith("aco diff") else (0,)).split())
        shown = block.text.splitlines()[1:] if block.language == "console" else []
        assert not [text for text in shown if " ".join(text.strip(".").split()) not in printed]
    assert "report.html" in shell("aco report latest")
    shell("aco export latest -o trace.pftrace; aco ls; aco doctor")


def chat_traffic(shell, _):
    shell("python examples/chat_traffic.py")
    # On a fast machine, the example's other fault makes all of the slowest steps.
    assert "redact  chat_service.py" in shell("aco show latest")
    assert "`redact`, chat_service.py" in shell("aco show latest --where request_id=7f3")


def p99_spike(shell, _):
    printed = shell("python examples/p99_spike.py")
    assert "in garbage collection" in printed
    assert (shell.home / re.search("^report: (.+)", printed, re.MULTILINE)[1]).exists()


def generate(shell, environment):
    with environment.with_the_tests_packages():
        printed = shell("python examples/generate.py")
    assert "first token" in printed
    assert "lm_head" in printed


def gate(shell, _):
    shell("python examples/toy_model.py main.onnx; python examples/toy_model.py branch.onnx 3")
    assert "in /blocks.3" in shell("python examples/gate.py main.onnx branch.onnx --warmup=20", [1])


def two_gpus(shell, _):
    printed = shell("python examples/two_gpus.py h100_bert.json.gz mi300x_bert.json.gz")
    assert "the GPU is mostly idle" in printed


def serving_loop(shell, _):
    shell("python examples/serving_loop.py encoder.onnx")
    assert re.search(r"embed +300 ", shell("aco show latest"))


# Each example, and the other files that it runs.
EXAMPLES = {
    chat_traffic: ["chat_service"],
    p99_spike: ["server", "toy_model"],
    generate: [],
    gate: ["toy_model"],
    two_gpus: [],
    serving_loop: [],
}


def test_no_example_is_left_out():
    named = {name for example, others in EXAMPLES.items() for name in (example.__name__, *others)}
    assert named == {path.stem for path in ROOT.glob("examples/*.py")}


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_gives_its_answer(shell, environment, example):
    example(shell, environment)


def test_examples_that_have_changed_since_the_release_still_run_as_they_were(environment):
    need(shutil.which("git") and (ROOT / ".git").exists(), "git and a git checkout")
    run(["git", "-C", ROOT, "archive", "-o", Path("old.tar").absolute(), RELEASE, "examples"])
    run(["tar", "xf", "old.tar"])
    released = sorted(Path("examples").glob("*.py"))
    changed = {old.stem for old in released if old.read_bytes() != (ROOT / old).read_bytes()}
    assert changed
    for example, others in EXAMPLES.items():
        if changed & {example.__name__, *others}:
            shell = prepared(environment, None)
            shutil.copytree("examples", shell.home / "examples", dirs_exist_ok=True)
            example(shell, environment)
