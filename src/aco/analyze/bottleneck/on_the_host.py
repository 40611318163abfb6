"""Chooses the class of a session that has no timeline of a device."""

from dataclasses import replace

from aco.analyze.advice.item import Advice
from aco.analyze.bottleneck.classify import Bottleneck, class_by_limit, from_losses, leading_class
from aco.analyze.bottleneck.kernel_mix import KernelMix
from aco.analyze.time_lost.findings import Forensics
from aco.analyze.twin.workload import SessionWork
from aco.store.kinds import Policy

# Losses decide from this share. It is lower than with a GPU, since no other work hides a loss.
_THREADS_SHARE = 0.1
# 30 TFLOP/s in fp32, which is about twice the peak of the largest two-socket servers.
_MOST_FLOPS_PER_NS = 30_000
_NO_OPERATORS = "No operators were recorded, so either arithmetic or memory may limit them."


def classify_operators(mix: KernelMix, step_ns: int) -> Bottleneck:
    """Judge a profile of a CPU by its operators. `step_ns` is 0 if no steps enclose them."""
    basis_ns = max(step_ns, mix.total_ns)
    share = mix.total_ns / basis_ns
    if share < 1 / 2:
        reason = (
            f"Operators take only {share:.0%} of the steps' time. The rest is code between them."
        )
        return Bottleneck("cpu-bound", [reason], basis_ns=basis_ns)
    class_, reason = class_by_limit(mix, "operators")
    first = f"Operators on the CPU take {share:.0%} of the steps' time."
    return Bottleneck(class_, [first] * bool(step_ns) + [reason], basis_ns=basis_ns)


def only_launched(workload: SessionWork) -> bool:
    """Whether an operator was far too fast for a CPU, and so only launched a GPU's work."""
    return any(
        own.cost.flops * own.calls > _MOST_FLOPS_PER_NS * own.total_ns > 0
        for own in workload.operators
        if own.cost.precision in ("fp32", "fp64")
    )


def as_launches(found: Bottleneck) -> Bottleneck:
    reason = "Some operators end sooner than any CPU could compute them: they only launch GPU work."
    collect = "Add `ProfilerActivity.CUDA` to the profile, so that it holds the GPU's kernels."
    class_ = found.class_ if found.class_ == "cpu-bound" else "unknown"
    return Bottleneck(class_, [*found.evidence, reason], [Advice(collect)], basis_ns=found.basis_ns)


def classify_threads(
    forensics: Forensics, mix: KernelMix, policy: Policy, may_use_gpu: bool
) -> Bottleneck:
    step_ns = forensics.step_ns
    losses = {loss.cause: min(loss.delay_ns, step_ns) for loss in forensics.time_lost}
    found = from_losses("unknown", losses, step_ns, "the steps' time", step_ns)
    if sum(losses.values()) >= _THREADS_SHARE * step_ns:
        return replace(found, class_=leading_class(losses))
    if forensics.waiting_ns is None and (may_use_gpu or not mix.total_ns):
        reason = "Nothing tells whether the steps' threads ran or waited."
        collect = "Record with `aco record` or `aco.record`, which sample the threads."
        if policy.every_os_event or policy.benchmarked:
            collect = "Record for longer, so that the threads are sampled during the steps."
    elif may_use_gpu:
        reason = "The host loses little, and no GPU work was traced."
        collect = how_to_trace_kernels(policy)
    elif 2 * (forensics.waiting_ns or 0) > step_ns:
        share = min((forensics.waiting_ns or 0) / step_ns, 1)
        reason = f"The steps sleep for {share:.0%} of their time, as for a worker, timer or socket."
        collect = "Put `aco.span` around the calls that wait, and record what they wait for."
    else:
        ran = ["The steps' threads run on the CPU for most of their time, and lose little."]
        class_, limit = (
            class_by_limit(mix, "operators") if mix.total_ns else ("cpu-bound", _NO_OPERATORS)
        )
        evidence = [*ran * (forensics.waiting_ns is not None), *found.evidence, limit]
        return replace(found, class_=class_, evidence=evidence)
    return replace(
        found, evidence=[reason, *found.evidence], advice=[Advice(collect), *found.advice]
    )


def running_ns(forensics: Forensics) -> int:
    """The time in which the steps' threads neither slept nor lost time."""
    lost_ns = sum(loss.delay_ns for loss in forensics.measured)
    return max(forensics.step_ns - (forensics.waiting_ns or 0) - lost_ns, 0)


def without_evidence(policy: Policy, may_use_gpu: bool, has_steps: bool) -> Bottleneck:
    """The verdict where nothing tells what held the work up, with what to collect next."""
    reason = "There is no device timeline, and no record of what held up the steps."
    if policy.imported or (may_use_gpu and has_steps):
        collect = how_to_trace_kernels(policy)
    elif not has_steps:
        collect = "Mark each request or iteration with `with aco.trace():`, or use `aco.asgi`."
    elif policy.every_os_event or policy.benchmarked:
        collect = "Run `aco doctor` to see why the threads were not sampled."
    else:
        collect = "Record the program with `aco record`, which samples its threads."
    return Bottleneck(evidence=[reason], advice=[Advice(collect)])


def how_to_trace_kernels(policy: Policy) -> str:
    """The next thing to do, which is never the command that made this session."""
    if policy.every_os_event or policy.benchmarked:
        return "Run `aco doctor --gpu` to see why no kernel was traced."
    return "Record the program with `aco record`, which traces its kernels and their launches."
