"""The parts of the check. Each ends by its deadline, and returns a `status` and `lines` to read."""

import json
import os
import sys
import time
from contextlib import suppress
from importlib.util import find_spec

from benchmarks import graph_records
from benchmarks.gpu_check import hardware_tests, wheels
from benchmarks.gpu_check.commands import run_until
from benchmarks.gpu_check.privacy import without_secrets
from benchmarks.harness import is_rehearsal

# They say how to reach the GPU. Any other setting of the user's would change what is measured.
_KEPT_SETTINGS = ("ACO_HOST_ROOT", "ACO_ROCM_UNSAFE")
# The benchmark stops by itself this long before it would be killed.
_BENCHMARK_MARGIN_S = 5
_PYTORCH_PROBE = """
import sys
sys.path.insert(0, "tests")
import torch; from support import gpu_models
assert torch.cuda.is_available(), f"PyTorch {torch.__version__} sees no GPU"
print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
"""


class Parts:
    def __init__(self, wheel_folder, scratch, rings):
        self._wheels, self._scratch = wheel_folder, scratch
        # None until the part that finds each has passed.
        self._python = self._pytorch = None
        self._variables = {
            name: value
            for name, value in without_secrets(os.environ).items()
            if not name.startswith("ACO_") or name in _KEPT_SETTINGS or is_rehearsal()
        } | {
            "ACO_SOCKET": "off",
            "ACO_OUT": str(scratch / "sessions"),
            "ACO_RING_DIR": str(rings),
            "TMPDIR": str(scratch),
            "PYTHONUNBUFFERED": "1",
            "ORT_DISABLE_TELEMETRY": "1",
        }

    def install(self, deadline):
        if (self._wheels / wheels.MANIFEST).exists():
            environment = self._scratch / "venv"
            outcome = wheels.install(self._wheels, environment, deadline, self._variables)
            if outcome.status != "passed":
                return _unfinished(outcome)
            self._python = environment / "bin/python"
            commit = json.loads((self._wheels / wheels.MANIFEST).read_text())["commit"]
            return {
                "status": "passed",
                "lines": [f"aco from wheels of commit {commit or 'unknown'}"],
            }
        if find_spec("aco"):
            self._python = sys.executable
            return {"status": "passed", "lines": ["no wheels, so the aco that this Python has"]}
        fix = "Run `make gpu-wheels` where there is a network, and copy the whole checkout here."
        return {"status": "failed", "lines": [f"there are no wheels in {self._wheels}. {fix}"]}

    def pytorch(self, deadline):
        outcome = run_until(deadline, [sys.executable, "-c", _PYTORCH_PROBE], self._variables)
        if outcome.status == "passed":
            self._pytorch = outcome.stdout.strip().splitlines()[-1]
            return {"status": "passed", "lines": [self._pytorch]}
        cause = (outcome.problem().splitlines() or [outcome.status])[-1]
        fix = "Name the Python that has PyTorch: `make gpu-check PYTHON=...`."
        return {"status": outcome.status, "lines": [f"{cause}. {fix}"]}

    def doctor(self, deadline):
        if not self._python:
            return _not_run("aco")
        command = [self._python, "-m", "aco", "doctor", "--gpu", "--json"]
        variables = dict(self._variables)
        # The self-test has stand-ins of its own, under the same file names as the others.
        if libraries := variables.get("STANDIN_DOCTOR_LIBRARY_PATH"):
            variables["LD_LIBRARY_PATH"] = libraries
        outcome = run_until(deadline, command, variables)
        try:
            report = json.loads(outcome.stdout)
        except ValueError:
            return _unfinished(outcome)
        # They name the host's container, pod and namespace, and do not concern the GPU.
        report.get("stack", {}).pop("container", None)
        report.pop("lab", None)
        return {"status": outcome.status, "lines": list(_doctor_lines(report)), "report": report}

    def benchmark(self, deadline):
        if not self._python or not (self._pytorch or is_rehearsal()):
            return _not_run("aco and a PyTorch that sees a GPU")
        output = self._scratch / "benchmark.json"
        command = [self._python, "-m", "benchmarks.gpu_overhead", output]
        command += ["--seconds", deadline - time.monotonic() - _BENCHMARK_MARGIN_S]
        command += [
            "--workloads",
            "support.gpu_models" if self._pytorch else "support.standins.models",
        ]
        if (probe := self._wheels / graph_records.LIBRARY).exists():
            command += ["--graph-library", probe]
        outcome = run_until(deadline, command, self._variables)
        result = _unfinished(outcome)
        # It is written after each set of processes, so a crash leaves the earlier ones.
        with suppress(FileNotFoundError):
            result |= json.loads(output.read_text())
        if outcome.status != "passed":
            return result | {"problem": outcome.problem()}
        models = result["models"].values()
        targets = [each["default_target"] for model in models for each in (model, model["paired"])]
        is_sound = not (result["problems"] or result["records_lost"])
        # A stand-in's speed says nothing of the targets.
        is_missed = "MISSED" in [*targets, result["gpu_time_target"]] and not is_rehearsal()
        is_measured = "not measured" not in [*targets, result["gpu_time_target"]]
        passed = is_sound and is_measured and not is_missed
        return result | {"status": "passed" if passed else "failed"}

    def tests(self, deadline):
        if not self._python or not self._pytorch:
            return _not_run("aco and a PyTorch that sees a GPU")
        files = hardware_tests.hardware_files()
        return hardware_tests.run_tests(
            self._python, self._scratch, deadline, self._variables, files
        )


def _unfinished(outcome):
    return {"status": outcome.status, "lines": outcome.problem().splitlines()}


def _not_run(needs):
    return {"status": "not run", "lines": [f"it needs {needs}"]}


def _doctor_lines(report):
    for test in report.get("self_tests") or []:
        passed = sum(check["passed"] for check in test["checks"])
        yield f"{test['device']}: {passed} of {len(test['checks'])} checks passed"
    if error := report.get("error"):
        yield error["message"]
