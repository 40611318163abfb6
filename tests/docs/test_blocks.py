"""Every block of code in the manual runs as it is written, or is in NOT_RUN with the reason."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from support.manual import blocks
from support.programs import run, wait_for
from support.servers import aws_variables, s3_client, s3_server

import aco
from aco.cli.main import main
from aco.config.run_config import read_run_config
from aco.daemon.config import load_config
from aco.govern.sla.limits import read_sla

# By how the block begins.
NOT_RUN = {
    "make demo": "builds the checkout, and runs these tests; `aco demo` is run",
    "make gpu-wheels": "needs a GPU; tests/gpu_check rehearses it",
    "make bench": "includes a soak of 20 minutes, and needs a quiet machine",
    'pip install ".[onnx]"': "an install, which test_install.py makes",
    'pip install ".[spark]"': "needs a cluster, which `make test-spark` starts",
    "python3 -m venv /opt/aco": "installs a service on the host",
    "docker build": "needs Docker and a Kubernetes cluster",
    "aco record -- vllm": "needs vLLM, which `make bench-vllm` builds and runs",
    "rocprofv3 ": "needs an AMD GPU",
    "amd-smi metric": "needs GPUs of both vendors",
}
SLOW = re.compile(r"aco (demo|run|ab|record|calibrate|doctor)\b|s3://|import torch")
# Starting Python takes far longer than these do, and they leave the process as they found it.
IN_PROCESS = re.compile(
    r"aco (show|report|export|import|predict|diff|baseline|check|history|ls|sql|fleet|top|capture)"
    r"[^<|&]*"
)
# Their statuses 1 and 4 are verdicts on the prepared sessions, and not errors.
JUDGING = re.compile(r"aco (diff|ab|check|fleet)\b")
# What each says once a reader would type the next line.
SERVERS = {"aco-collect &": "listening on", "serve.py &": "serving", "aco dashboard": "http://"}
LOADERS = {
    "models.yaml": read_run_config,
    "sla.yaml": read_sla,
    "collect.yaml": lambda path: load_config(path, {}, Path()),
}


def cases(*languages):
    return [
        pytest.param(block, id=str(block), marks=[pytest.mark.full] * bool(SLOW.search(block.text)))
        for block in blocks()
        if block.language in languages and not block.text.startswith(tuple(NOT_RUN))
    ]


@pytest.fixture
def shell(readers_folder, block, monkeypatch, capfd):
    """Runs a line and returns its output. It reaches only the servers that the test starts."""
    with ExitStack() as stack:
        # pytest's folder is too long for a socket.
        sockets = stack.enter_context(tempfile.TemporaryDirectory(prefix="aco-"))
        Path("host").mkdir()
        variables = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "COLUMNS": "100",
            "XDG_CACHE_HOME": os.path.abspath(".cache"),
            "ACO_SOCKET": f"{sockets}/collect.sock",
            "ACO_LISTEN": "127.0.0.1:0",
            # So that the lab finds no setting of the real host to change.
            "ACO_HOST_ROOT": os.path.abspath("host"),
            "ACO_LAB_DIR": os.path.abspath("journal"),
            "GITHUB_STEP_SUMMARY": "summary.md",
        }
        if "s3://" in block.text:
            port = stack.enter_context(s3_server(Path(sockets)))
            s3_client(port).create_dir("traces")
            variables |= aws_variables(port)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

        def run_line(line):
            if ready := next((said for end, said in SERVERS.items() if line.endswith(end)), None):
                return serve(line.removesuffix(" &"), ready, stack)
            if IN_PROCESS.fullmatch(line):
                status = run_in_process(line, monkeypatch)
            else:
                status = subprocess.run(["bash", "-ec", line], timeout=600).returncode
            output = "".join(capfd.readouterr())
            assert status in ((0, 1, 4) if JUDGING.match(line) else (0,)), f"{line}\n{output}"
            assert "Traceback" not in output
            assert "internal error" not in output
            return output

        yield run_line


def run_in_process(line, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:  # noqa: PT012
        patch.setattr(sys, "argv", shlex.split(line))
        patch.setattr(sys, "meta_path", list(sys.meta_path))
        main()
    return ended.value.code


def serve(line, ready, stack):
    with tempfile.NamedTemporaryFile(dir=".", delete=False) as file:
        command = ["env", "SERVE_S=600", *shlex.split(line)]
        process = subprocess.Popen(command, stdout=file, stderr=file)
    log = Path(file.name)

    @stack.callback
    def stop():
        process.terminate()
        assert process.wait(60) == 0, log.read_text()

    wait_for(lambda: ready in log.read_text() or process.poll() is not None)
    assert process.poll() is None, log.read_text()
    return log.read_text()


def test_no_block_escapes_and_no_excuse_is_stale():
    # tests/test_recipe.py applies the `diff` blocks of the contributors' recipe, and runs them.
    recipe = [block for block in blocks("docs/contributing.md") if block.language == "diff"]
    languages = {block.language for block in blocks() if block not in recipe}
    assert languages <= {"sh", "console", "python", "yaml", "sql", ""}
    for start in NOT_RUN:
        assert any(block.text.startswith(start) for block in blocks()), start


@pytest.mark.parametrize("block", cases("sh"))
def test_commands_succeed(block, shell):
    for line in block.commands:
        shell(line)


@pytest.mark.parametrize("block", cases("console"))
def test_commands_print_what_is_shown(block, shell):
    printed = " ".join(" ".join(map(shell, block.commands)).split())
    shown = [line for line in block.text.splitlines() if not line.startswith(("$ ", "..."))]
    assert [line for line in shown if " ".join(line.split()) not in printed] == []


@pytest.mark.parametrize("block", cases("python"))
def test_python_runs(block, readers_folder):
    if block.file:
        assert any(f"python {block.file}" in other.commands for other in blocks(block.page))
    elif "aco.trace" in block.text:
        # It starts a recorder, which lasts as long as its process.
        assert run([sys.executable, "-c", block.text]).stderr == ""
    else:
        exec(block.text, {})


@pytest.mark.parametrize("block", cases("sql"))
def test_queries_give_rows(block, shell):
    if "op_to_kernel_map" in block.text:
        shell("aco import profile.json model.onnx")
    assert aco.sql(block.text).num_rows


@pytest.mark.parametrize("block", cases("yaml"))
def test_configuration_loads_and_a_workflows_steps_succeed(block, shell):
    if block.file:
        assert LOADERS[block.file](Path(block.file))
        return
    for step in yaml.safe_load(block.text):
        if "run" in step:
            shell(step["run"])
        else:
            assert step["uses"].startswith("actions/checkout@")
            Path(step["with"]["path"]).mkdir(exist_ok=True)
            shutil.copy("model.onnx", step["with"]["path"])
    assert Path("summary.md").read_text()
