"""Time lost, in words."""

from dataclasses import dataclass

from aco.analyze.time_lost.causes import EVENT_LOOP, HOST_COMPUTE
from aco.analyze.time_lost.findings import Forensics
from aco.analyze.time_lost.losses import Culprit, TimeLost
from aco.analyze.time_lost.slowest import SlowStep
from aco.present.words import code, frames, units

PHRASES = {
    "cpu_contention": "waiting for a CPU",
    "cpu_throttling": "throttled by the cgroup's CPU quota",
    "page_faults": "in page faults",
    "io_wait": "waiting for storage",
    "irq": "interrupted by devices and timers",
    "steal": "taken by the hypervisor",
    "gc": "in garbage collection",
    "blocked": "blocked",
    EVENT_LOOP: "waiting for the event loop, which another task held",
}
_SOURCES = {
    "bpf": "from eBPF probes",
    "proc": "estimated from /proc",
    "stacks": "from Python stacks and garbage collections only",
    "gc": "from garbage collections only",
}
# A task is named only if it caused at least this share of a loss.
_NAMED_SHARE = 0.2
_UNEXPLAINED_SHARE = 0.25
_NOTABLY_MORE = 1.1


@dataclass(frozen=True)
class LossRow:
    cause: str
    amount: str
    share: str
    explanation: str
    # The share of the steps' time as a number, for drawing a bar.
    ratio: float


def basis(forensics: Forensics) -> str:
    """How much time was analysed, and from which source."""
    text = f"in {units.duration(forensics.step_ns)} of steps, {_SOURCES[forensics.source]}"
    if forensics.source == "proc":
        text += f"; {' and '.join(forensics.capabilities)} would name the culprits"
    return text


def rows(forensics: Forensics) -> list[LossRow]:
    """A row for each cause that is blamed."""
    return [
        LossRow(
            loss.cause,
            _amount(loss, loss.delay_ns),
            units.share(loss.delay_ns, forensics.step_ns),
            _cause_and_culprits(loss) + _over_all_threads(loss) + _with_extra_work(forensics, loss),
            min(loss.delay_ns / (forensics.step_ns or 1), 1),
        )
        for loss in forensics.time_lost
    ]


def unblamed(forensics: Forensics) -> str:
    """Sentences on the causes that were measured but not blamed."""
    small: list[str] = []
    with_work: list[str] = []
    rare: list[str] = []
    of_slow_steps = {loss.cause for step in forensics.slowest_steps for loss in step.time_lost}
    for loss in forensics.measured:
        if loss.cause not in forensics.blamed:
            is_with_work = 2 * forensics.with_extra_work_ns.get(loss.cause, 0) > loss.delay_ns
            amount = f"{loss.cause} {_amount(loss, loss.delay_ns)}"
            others = rare if loss.cause in of_slow_steps else small
            (with_work if is_with_work else others).append(amount)
    parts = [] if forensics.blamed or rare else ["No cause is blamed."]
    if rare:
        parts.append(f"Little in all, but a cause of the slowest steps: {', '.join(rare)}.")
    if with_work:
        parts.append(f"Came with more work than usual: {', '.join(with_work)}.")
    if small:
        parts.append(f"Too small to matter: {', '.join(small)}.")
    return " ".join(parts)


def slow_step(step: SlowStep) -> str:
    duration, median = units.duration(step.duration_ns), units.duration(step.median_ns)
    title = frames.step_title(step.name, step.attributes, f"{step.number:,}")
    return f"{title} took {duration} (usual: {median}). {why_slow(step)}"


def why_slow(step: SlowStep) -> str:
    """Sentences on the step's code, the attributes that stood out, and the causes."""
    sentences = (code.extra_code(step), code.standing_out(step), _extra_time(step))
    return " ".join(filter(None, sentences))


def _extra_time(step: SlowStep) -> str:
    """A sentence that splits the step's extra time among its causes, the largest first."""
    causes = [_step_loss(step, loss) for loss in step.time_lost]
    if work_ns := step.extra_work_ns:
        caused_ns = step.extra_ns[HOST_COMPUTE]
        text = f"{units.duration(caused_ns)} doing more work on the CPU"
        causes.append((caused_ns, text + _included_waits(work_ns, caused_ns)))
    if slept_ns := step.extra_waiting_ns:
        text = "asleep (as for a worker, device, timer or socket)"
        if any(place.state == "awaiting" for place in step.code[:1]):
            text = "suspended, with the event loop free for other tasks"
        causes.append((slept_ns, f"{units.duration(slept_ns)} {text}"))
    if stopped_ns := step.stopped_ns:
        text = "with the whole process stopped (as by a signal, a debugger or the hypervisor)"
        causes.append((stopped_ns, f"at least {units.duration(stopped_ns)} {text}"))
    if not causes and step.duration_ns <= step.median_ns:
        return "It was not slow."
    if not causes:
        return "Nothing that was measured explains it."
    texts = [text for _, text in sorted(causes, key=lambda cause: -cause[0])]
    if step.unexplained_ns >= _UNEXPLAINED_SHARE * (step.duration_ns - step.median_ns):
        texts.append(f"{units.duration(step.unexplained_ns)} unexplained")
    return f"Extra time: {'; '.join(texts)}."


def _step_loss(step: SlowStep, loss: TimeLost) -> tuple[int, str]:
    """The extra time that one loss caused, and its description."""
    caused_ns = step.extra_ns[loss.cause]
    if loss.cause == "blocked":
        # The step's own extra sleep and a stop are counted under `blocked`, but described apart.
        caused_ns -= step.extra_waiting_ns + step.stopped_ns
    waits = _included_waits(loss.delay_ns - step.usual_ns[loss.cause], caused_ns)
    return caused_ns, f"{_amount(loss, caused_ns)} {_cause_and_culprits(loss)}{waits}"


def _included_waits(direct_ns: int, caused_ns: int) -> str:
    """On a busy host, extra time on the CPU also brings extra waits, which count for its cause."""
    if caused_ns < _NOTABLY_MORE * direct_ns:
        return ""
    return f" (including {units.duration(caused_ns - direct_ns)} of waits that this caused)"


def _over_all_threads(loss: TimeLost) -> str:
    if loss.ns < _NOTABLY_MORE * loss.delay_ns:
        return ""
    those = "steps" if loss.cause == EVENT_LOOP else "threads"
    return f" ({units.duration(loss.ns)} summed over all {those})"


def _with_extra_work(forensics: Forensics, loss: TimeLost) -> str:
    time_ns = forensics.with_extra_work_ns.get(loss.cause, 0)
    if time_ns < _NAMED_SHARE * loss.delay_ns:
        return ""
    return f"; {units.duration(time_ns)} of it came with more work than usual"


def _amount(loss: TimeLost, amount_ns: int) -> str:
    return "about " * loss.estimated + units.duration(amount_ns)


def _cause_and_culprits(loss: TimeLost) -> str:
    text = PHRASES.get(loss.cause, loss.cause)
    named = [culprit for culprit in loss.culprits if culprit.ns >= _NAMED_SHARE * loss.ns]
    if named and loss.cause == "blocked":
        text = "waiting for the GIL, held by" if named[0].held_gil else "blocked until woken by"
    elif named and loss.cause == "gc":
        text += " by"
    elif named:
        text += " behind"
    return " ".join([text, " and ".join(map(_task, named))]).rstrip()


def _task(culprit: Culprit) -> str:
    if culprit.same_process:
        return f"own thread {culprit.name or ''}".rstrip() + f" (tid {culprit.tid})"
    if culprit.pid is None:
        return f"{culprit.name} (outside this pid namespace)"
    return f"{culprit.name} (pid {culprit.pid})" if culprit.name else f"pid {culprit.pid}"
