"""Whether each of the shared cases gets its right answer, and the corpus stays exact"""

import json
import subprocess
import sys
import tempfile

from aco.errors import AcoError
from aco.jobs.import_ import import_files
from benchmarks.families import CORPUS
from benchmarks.harness import note, target

CASES = CORPUS.parent / "cases"
MS = 10**6
# Each is checked against the answers in the README of the cases.
CHECKS = {}


def case(*names):
    """Registers a check of what importing these files gives. It returns (found, right answer)."""

    def register(check):
        def run_check(lake):
            paths = [next(CASES.glob(f"*/{name}")) for name in names]
            return check(import_files(paths, lake, False, lambda *_: None))

        CHECKS[" + ".join(names)] = run_check
        return check

    return register


def command(lake, *arguments):
    words = [sys.executable, "-m", "aco", *map(str, arguments), "--json"]
    if arguments[0] == "run":
        words += ["--out", lake, "--runs", "1", "--iterations", "5", "--warmup", "1"]
    return json.loads(subprocess.run(words, capture_output=True, text=True).stdout)


def kernels(session):
    found = session.summary().kernels
    return found.count, found.total_ns


def verdict(session):
    return session.summary().bottleneck.class_


def says(session, words):
    return any(words in warning for warning in session.summary().completeness.warnings)


def async_gate(lake):
    for side in ("base", "new"):
        for file in sorted(CASES.glob(f"made/async_gate/{side}*")):
            import_files([file], f"{lake}/{side}", False, lambda *_: None)
    found = command(lake, "diff", f"{lake}/base", f"{lake}/new")
    return (found["verdict"], found["severity"]), ("regression", "high")


def two_runs(lake):
    try:
        import_files([CASES / "made/two_runs"], lake, False, lambda *_: None)
    except AcoError as error:
        return "2 unrelated runs" in error.message, True
    return "one job", "two runs"


def if_branch(lake):
    warnings = command(lake, "run", CASES / "made/if_branch.onnx")["completeness"]["warnings"]
    return any("decides the branch" in each and "--inputs" in each for each in warnings), True


def it_runs(model, *flags):
    def check(lake):
        return command(lake, "run", CASES / "made" / model, *flags)["steps"]["count"], 5

    return check


CHECKS |= {
    "async_gate": async_gate,
    "two_runs": two_runs,
    "if_branch.onnx": if_branch,
    "sequence_input.onnx": it_runs("sequence_input.onnx"),
    "bf16.onnx": it_runs("bf16.onnx"),
    "bf16.onnx + bf16.npz": it_runs("bf16.onnx", "--inputs", CASES / "made/bf16.npz"),
}


@case("async_steps.json")
def _(session):
    steps = session.summary().steps
    return (steps.count, steps.median_ns, steps.device_median_ns), (5, 100_000, 10 * MS)


@case("decode_batch1_h100.json.gz")
def _(session):
    return (*kernels(session), verdict(session)), (80, 3_480_000, "memory-bound")


@case("expert_parallel.json.gz")
def _(session):
    found = session.summary().kernels
    times = found.by_family.get("collective"), found.total_ns
    return (*times, verdict(session)), (6 * MS, 10 * MS, "communication-bound")


@case("sglang_merged.trace.json.gz")
@case("sglang_ranks_and_merged")
def _(session):
    summary = session.summary()
    straggler = summary.timeline.straggler
    late = straggler and (straggler.rank, straggler.waited_ns)
    found = (*kernels(session), summary.completeness.attributed_ratio, verdict(session), late)
    return found, (40, 20 * MS, 1, "communication-bound", (1, 6 * MS))


@case("ort_cuda_launch_only.json")
def _(session):
    steps = session.summary().steps
    found = steps.count, steps.median_ns, session.table("kernels").num_rows
    return (*found, says(session, "launch times")), (10, 50 * MS, 0, True)


@case("loop_profile.json", "loop.onnx")
def _(session):
    roofline = session.summary().roofline
    flops = [model.flops for model in roofline.models] if roofline else []
    is_sound = all(each is None or each >= 268_435_456 for each in flops)
    return (kernels(session)[1], is_sound), (66_279_000, True)


@case("cpu_cycles")
def _(session):
    return (session.summary().steps.count, verdict(session) != "unknown"), (6, True)


@case("dp_replicas")
@case("ranks.zip")
def _(session):
    ranks = set(session.table("kernels")["rank"].to_pylist())
    return (*kernels(session), ranks), (40, 20 * MS, {0, 1})


@case("pmc_passes")
def _(session):
    counters = session.table("kernel_counters").select(["pid", "dispatch_id", "name"]).to_pylist()
    dispatches = session.table("kernels").select(["pid", "dispatch_id"]).to_pylist()
    wanted = [row | {"name": name} for name in ("FETCH_SIZE", "WRITE_SIZE") for row in dispatches]
    return (*kernels(session), counters), (3, 300_009, wanted)


@case("trace.json.zst")
def _(session):
    return kernels(session), (20, 10 * MS)


@case("jax_cpu.trace.json.gz")
def _(session):
    return session.summary().steps.count, 3


@case("legacy_cpu_functions.json")
def _(session):
    operators = session.summary().attribution.operators
    return [(each.calls, each.total_ns) for each in operators], [(10, 500_000)]


@case("dcgmi_dmon.log")
def _(session):
    gpus = session.summary().gpus
    found = [(gpu.samples, gpu.mean_busy_pct) for gpu in gpus], gpus[0].mean_power_w
    return found, ([(5, 95), (5, 5)], 650.5)


@case("ncu.details.csv")
def _(session):
    return (*kernels(session), bool(session.summary().kernel_counters)), (1, 6750, True)


@case("summary_cuda_gpu_kern_sum.csv")
def _(session):
    return (*kernels(session), verdict(session)), (78_016, 179_072_697, "memory-bound")


@case("pmc_perf.csv")
def _(session):
    return (*kernels(session), bool(session.summary().kernel_counters)), (8, 2_896_658, True)


@case("gpu_worker.xplane.pb")
def _(session):
    # From xprof 2.24.4. The benchmark `xla` asks it again.
    return (*kernels(session), session.summary().steps.median_ns), (1330, 29_690_748, 21_310_352)


@case("tensorflow_timeline.json")
def _(session):
    return kernels(session), (38, 719_000)


@case("resnet.profile.json", "resnet.timing.json")
def _(session):
    steps = session.summary().steps
    return (*kernels(session), steps.count, steps.median_ns), (36, 1_016_832, 3698, 862_183)


def unchecked():
    """The inputs that no check names."""
    named = {name for label in CHECKS for name in label.split(" + ")}
    return sorted({path.name for path in CASES.glob("*/*")} - named)


def wrong_in_the_corpus(lake):
    """Returns the number of files that have totals of kernels, and those that aco gets wrong."""
    listed = json.loads((CORPUS / "expected.json").read_text())
    totals = {
        name: (entry["kernel_count"], entry["kernel_sum_ns"])
        for name, entry in listed.items()
        if not name.startswith("_") and entry.get("kernel_count") and entry.get("kernel_sum_ns")
    }
    wrong = [
        name
        for name, expected in totals.items()
        if kernels(import_files([CORPUS / name], lake, False, lambda *_: None)) != expected
    ]
    return len(totals), wrong


def run():
    right = 0
    with tempfile.TemporaryDirectory() as lake:
        for name, check in CHECKS.items():
            try:
                found, expected = check(lake)
            except (AcoError, KeyError) as error:
                found, expected = error, "a result"
            right += found == expected
            note(name, "right" if found == expected else f"WRONG: {found}, not {expected}")
        for name in unchecked():
            note(name, "NOT CHECKED")
        target("cases that are right", right, at_least=len(CHECKS) + len(unchecked()), digits=0)
        count, wrong = wrong_in_the_corpus(lake)
        for name in wrong:
            note(name, "WRONG")
        target("files of the corpus that are exact", count - len(wrong), at_least=count, digits=0)
