"""Each fault with the cause that aco should find, and a victim to try it on."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import aco
from aco.lab.ort.demo_model import write_demo_model
from support.faults import inside, outside
from support.programs import read_line, turn_at_the_scheduler

# Root without any capability can load no probe, and can still read its own files.
_WITHOUT_CAPABILITIES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


@dataclass(frozen=True)
class Fault:
    cause: str | None
    inside: Callable = inside.nothing
    outside: Callable = outside.nothing
    measure: str = "injector"
    needs_cgroups: bool = False
    needs_disk: bool = False
    # It runs beside the workload, and on the same CPU it would be contention too.
    needs_own_cpu: bool = False
    # As a stall, it has at least this strength, so that it stands out from the usual steps.
    least_strength: float = 0


FAULTS = {
    "CPU hog": Fault("cpu_contention", outside=outside.cpu_hog, measure="schedstat"),
    "cgroup quota": Fault(
        "cpu_throttling", outside=outside.cpu_quota, measure="cpu.stat", needs_cgroups=True
    ),
    "minor faults": Fault("page_faults", inside.minor_faults),
    "major faults": Fault("page_faults", inside.major_faults, needs_disk=True),
    "throttled I/O": Fault(
        "io_wait", inside.direct_reads, outside.io_limit, needs_cgroups=True, needs_disk=True
    ),
    "GC pauses": Fault("gc", inside.collections),
    "GIL holder": Fault("blocked", inside.gil_holder, needs_own_cpu=True),
    "no fault": Fault(None),
}
# These strike a few steps, after many usual ones.
STALLS = {name: fault for name, fault in FAULTS.items() if fault.cause} | {
    "CPU hog": Fault("cpu_contention", outside=outside.cpu_hogs),
    "cgroup quota": replace(FAULTS["cgroup quota"], least_strength=0.7),
    "GIL holder": replace(FAULTS["GIL holder"], least_strength=0.7),
    "another thread's GC": Fault("gc", inside.collections_elsewhere, needs_own_cpu=True),
    "more work": Fault("host_compute", inside.more_work),
    "more work in a pool": Fault("host_compute", inside.work_in_a_pool),
}


@dataclass(frozen=True)
class Trial:
    fault: Fault
    session: object
    # By the fault's independent measure.
    cost_ns: int

    @property
    def top_cause(self):
        return next((loss.cause for loss in self.session.summary().time_lost), None)

    @property
    def error(self):
        """Of the milliseconds that aco blames on the right cause, as a share of the cost."""
        lost = {loss.cause: loss.ns for loss in self.session.summary().time_lost}
        return lost.get(self.fault.cause, 0) / max(self.cost_ns, 1) - 1


class Victim:
    def __init__(self, stack, folder, privileged, bounded):
        self._folder, self._bounded = folder, bounded
        self._groups = outside.Groups(stack) if outside.has_cgroups() else None
        self._data = folder / "data"
        with self._data.open("wb") as file:
            file.write(os.urandom(inside.DATA_PAGES * inside.PAGE))
            file.flush()
            os.fsync(file.fileno())
        write_demo_model(folder / "model.onnx")
        prefix = _WITHOUT_CAPABILITIES if os.geteuid() == 0 and not privileged else []
        variables = {"PYTHONPATH": str(Path(__file__).parents[2]), "OPENBLAS_NUM_THREADS": "1"}
        command = [*prefix, sys.executable, "-m", "support.faults.victim"]
        self._process = stack.enter_context(
            outside.child(command, self._groups, stdin=subprocess.PIPE, env=os.environ | variables)
        )

    def lacks(self, fault):
        """What this host would need for the fault, if anything."""
        if fault.needs_cgroups and not self._groups:
            return "root, and version 1 of the cpu and blkio cgroups"
        if fault.needs_disk and not outside.disk_of(self._data):
            return "a temporary folder on a disk"
        return None

    def suffer(self, fault, strength, workers=1, seconds=1.0):
        """`workers` is ONNX Runtime's number of threads. Each has a CPU."""
        request = self._request("steady", fault, strength, workers) | {
            "seconds": seconds,
            "measure": fault.measure,
            "cpu_stat": self._groups and str(self._groups.cpu / "cpu.stat"),
        }
        cpus = request["cpus"]
        with turn_at_the_scheduler(), fault.outside(strength, self._groups, cpus, self._data):
            answer = json.loads(self._ask(json.dumps(request)))
        return Trial(fault, aco.open(answer["session"]), answer["cost_ns"])

    def stall(self, fault, strength, workers=1, loaded=False):
        """The session of some usual steps, and then of a few that the fault strikes."""
        is_in_step = fault.inside is not inside.nothing and not fault.needs_own_cpu
        stall_ns = round(inside.between(30e6, 100e6, strength)) * is_in_step
        strength = inside.between(fault.least_strength, 1, strength)
        request = self._request("stall", fault, strength, workers) | {"stall_ns": stall_ns}
        cpus = request["cpus"]
        with turn_at_the_scheduler(), outside.load(loaded, self._groups, cpus):
            self._ask(json.dumps(request))
            with fault.outside(strength, self._groups, cpus, self._data):
                answer = json.loads(self._ask(""))
        return aco.open(answer["session"])

    def _request(self, kind, fault, strength, workers):
        cpus = sorted(os.sched_getaffinity(0))[-2:]
        workers = 1 if fault.needs_own_cpu else min(workers, len(cpus))
        return {
            "kind": kind,
            "model": str(self._folder / "model.onnx"),
            "out": str(self._folder / "sessions"),
            "data": str(self._data),
            "cpus": cpus if fault.needs_own_cpu else cpus[-workers:],
            "workers": workers,
            "injector": fault.inside.__name__,
            "strength": strength,
            "bounded": self._bounded,
        }

    def _ask(self, line):
        print(line, file=self._process.stdin, flush=True)
        answer = read_line(self._process.stdout)
        assert answer, "the victim has ended"
        return answer


@contextmanager
def victim(privileged=True, bounded=True):
    """Unless `bounded`, it uses the process's own recorder, and so is good for one trial."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="aco-faults-")))
        yield Victim(stack, folder, privileged, bounded)
