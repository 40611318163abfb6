"""The first screen, in plain words: what was found, the main figures, and what to try."""

from collections import Counter
from dataclasses import dataclass, field

from aco.analyze.advice.item import Advice
from aco.analyze.cases_apart import CaseBottleneck
from aco.analyze.incident import IncidentFindings
from aco.analyze.pace import gpu_sets_pace
from aco.analyze.summary import Summary
from aco.present.web.basis import PLAIN, Basis
from aco.present.web.step_cards import StepCard
from aco.present.words import facts, units
from aco.present.words.incident import explanation

_TRIES, _QUOTED_LENGTH = 3, 60
# A kernel, operator or span with a smaller share of the time is not worth suggesting.
_LEAST_SHARE = 0.02
_BOTTLENECKS = {
    "launch-bound": "The GPU waits for the host to launch its kernels",
    "compute-bound": "Arithmetic sets the pace",
    "memory-bound": "Memory traffic sets the pace",
    "device-bound": "The kernels themselves set the pace",
    "cpu-bound": "The host's CPU holds the work back",
    "thermal-throttle": "Heat is slowing the GPU down",
    "power-throttle": "The power limit is slowing the GPU down",
    "communication-bound": "The GPUs wait on communication",
    "transfer-bound": "The GPU waits for data to be copied",
    "event-loop-bound": "Requests wait for an event loop that another task holds",
    "queue-bound": "Requests wait in the server's queue",
    "io-bound": "The steps wait for storage",
}
TRIGGERS = {
    "sla": "The SLA was breached",
    "outlier": "A step took far longer than usual",
    "ewma": "Latency drifted upwards",
    "cusum": "Latency shifted",
    "death": "The process died",
    "capture": "A snapshot was asked for",
    "hang": "A step hung",
    "memory": "Memory is nearly at its limit",
}
_METRICS = {
    "microkernel_ratio": ("Kernels under 10 µs", ".0%", ""),
    "gpu_active_ratio": ("GPU active", ".0%", ""),
    "mem_ops_ratio": ("Memory-bound", ".0%", ""),
    "clock_variation": ("Clock variation", ".0%", ""),
    "ctx_switches": ("Context switches", ",.0f", ""),
    "lts": ("LTS", ".2f", "launch tax"),
    "heu": ("HEU", ".2f", "of the hardware's limit"),
    "kar": ("KAR", ".2f", "kernels a node"),
    "pfi": ("PFI", ".2g", "partitions a node"),
}

# A label, a figure, and a remark.
Tile = tuple[str, str, str | None]


@dataclass(frozen=True)
class Headline:
    label: str
    tone: str
    headline: str
    detail: str
    steps: list[StepCard] = field(default_factory=list)
    # Addresses by label.
    links: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Try:
    action: str
    gain: str
    # None for a suggestion to speed up what is merely large.
    advice: Advice | None = None


def quoted(name: str) -> str:
    """A name in backticks, which the page shows as code."""
    return "`" + name[:_QUOTED_LENGTH].replace("`", "'") + "…" * (len(name) > _QUOTED_LENGTH) + "`"


def of_incident(incident: IncidentFindings) -> Headline:
    # Stuck steps have a finding of their own, above this one.
    saved = None if incident.stuck else incident.explanation
    sentences = filter(
        None, (incident.message, explanation(incident, with_stuck_steps=False) or saved)
    )
    return Headline(
        "Incident",
        "info" if incident.trigger == "capture" else "bad",
        TRIGGERS.get(incident.trigger, incident.trigger),
        " ".join(map(units.sentence, sentences)),
    )


def of_bottleneck(summary: Summary) -> Headline:
    found = summary.bottleneck
    scope = [f"In the case {quoted(found.case)}:"] if isinstance(found, CaseBottleneck) else []
    return Headline(
        f"Bottleneck: {found.class_}",
        "info" if found.class_ in _BOTTLENECKS else "",
        _BOTTLENECKS.get(found.class_, "There is too little evidence to name a bottleneck"),
        " ".join([*scope, *found.evidence[:2]]),
    )


def best_tries(summary: Summary, short_names: dict[str, str], basis: Basis = PLAIN) -> list[Try]:
    """What to try first: the advice, and if that names nothing, the largest kernels or spans."""
    found, tries = summary.bottleneck, []
    for advice in found.advice[:_TRIES]:
        tries.append(Try(advice.action, gain_of(advice, found.basis_ns, basis), advice))
    if any(own.layers or own.operators or own.kernels for own in found.advice):
        return tries
    noun, times, whole_ns = _costs(summary)
    places = "largest", "second largest", "third largest"
    for place, (name, time_ns) in zip(places, times.most_common(_TRIES), strict=False):
        if whole_ns and time_ns >= _LEAST_SHARE * whole_ns:
            action = f"Speed up the {place} {noun}: {quoted(short_names.get(name, name))}"
            tries.append(Try(action, f"Takes {time_ns / whole_ns:.0%} of {noun} time"))
    return tries[:_TRIES]


def gain_of(advice: Advice, whole_ns: int | None, basis: Basis) -> str:
    """What following the advice should save, or failing that the most that it could."""
    time_ns = advice.saves_at_most_ns if advice.saves_ns is None else advice.saves_ns
    if time_ns is None or not whole_ns:
        return "Worth trying" if advice.cause else "To find out more"
    saved = f"{units.duration(basis.of(time_ns))} {basis.unit or 'in all'}"
    how = "up to" if advice.saves_ns is None else "about"
    return f"Saves {how} {time_ns / whole_ns:.0%}, or {saved}"


def _costs(summary: Summary) -> tuple[str, Counter[str], int | None]:
    """What to rank (kernels, operators or spans), the time of each, and their total.

    A span's time leaves out those inside it, or the outermost would always be the largest.
    """
    kernels, host = summary.kernels, summary.attribution
    if kernels.top or host is None:
        return "kernel", Counter({row.name: row.total_ns for row in kernels.top}), kernels.total_ns
    if host.operators:
        times = Counter({own.name: own.total_ns for own in host.operators})
        return "operator", times, host.total_ns
    times = Counter()
    for layer in host.layers:
        times[layer.name] += layer.own_ns
    return "span", times, host.total_ns


def main_figures(summary: Summary, basis: Basis = PLAIN) -> list[Tile]:
    steps, kernels, tiles = summary.steps, summary.kernels, list[Tile]()
    runs_ahead = gpu_sets_pace(steps.device_median_ns, steps.median_ns)
    if runs_ahead:
        remark = f"P99 {units.duration(steps.device_p99_ns)}; it sets the pace"
        tiles.append(("GPU time a step", units.duration(steps.device_median_ns), remark))
    if steps.count == 1:
        label = "On the host" if runs_ahead else "The one step"
        tiles.append((label, units.duration(steps.median_ns), "failed" * steps.failed))
    elif steps.count:
        spread = facts.spread_between_runs(steps)
        runs = f"{len(steps.run_medians_ns)} runs: {spread}" if spread else None
        if len(steps.by_name) > 1:
            runs = "; ".join(filter(None, (f"of {str(steps.name)[:_QUOTED_LENGTH]}", runs)))
        tiles += [
            (
                "Median on the host" if runs_ahead else "Median step",
                units.duration(steps.median_ns),
                runs,
            ),
            ("P99", units.duration(steps.p99_ns), f"MAD {units.duration(steps.mad_ns)}"),
            ("Steps", units.count(steps.count), f"{steps.failed:,} failed" * bool(steps.failed)),
        ]
    if summary.serving and summary.serving.ttft.count:
        for label, own in (
            ("To first token", summary.serving.ttft),
            ("Between tokens", summary.serving.inter_token),
        ):
            tiles += [
                (label, units.duration(own.median_ns), f"P99 {units.duration(own.p99_ns)}")
            ] * bool(own.count)
    has_cases = summary.sweep is not None and len(summary.sweep.cases) > 1
    device_time = summary.timeline and (summary.timeline.steady or summary.timeline)
    if device_time and not has_cases:
        window = f"of {units.duration(basis.of(device_time.window_ns))} {basis.unit}".rstrip()
        tiles.append(("GPU busy", units.share(device_time.busy_ns, device_time.window_ns), window))
    if kernels.count and not has_cases:
        calls = (
            f"{basis.unit}; {kernels.count:,} calls in all"
            if basis.unit
            else f"in {kernels.count:,} calls"
        )
        time = units.duration(basis.of(kernels.total_ns))
        # `aco run` times its steps in other processes than the one that it profiles.
        label = "Kernel time, profiled" if steps.run_medians_ns else "Kernel time"
        tiles.append((label, time, calls + ", sampled" * kernels.sampled))
    if summary.system.peak_rss_bytes:
        tiles.append(("Peak memory", units.size(summary.system.peak_rss_bytes), None))
    return tiles


def metric_tiles(summary: Summary) -> list[Tile]:
    """A tile for each known metric. Those that are signals also show their threshold."""
    metrics, signals = vars(summary.metrics), {s.metric: s for s in summary.bottleneck.signals}
    tiles = list[Tile]()
    for key, (label, form, meaning) in _METRICS.items():
        if (value := metrics[key]) is not None:
            if signal := signals.get(key):
                meaning = f"{'over' if signal.exceeded else 'not over'} {signal.threshold:{form}}"
            tiles.append((label, f"{value:{form}}", meaning))
    return tiles
