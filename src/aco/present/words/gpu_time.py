"""What the terminal and the report say under a table of steps about their GPU time."""

from collections import Counter

from aco.analyze.latency import Steps
from aco.analyze.pace import REASONS, gpu_sets_pace
from aco.present.words import units

_MEANINGS = {
    "events": "the time between two events on the step's stream. It includes the gaps between "
    "kernels, so it is not busy time.",
    "kernels": "the time in which the step's kernels and copies ran.",
}


def has_gpu_time(steps: Steps) -> bool:
    return any(own.device_source for own in steps.by_name.values())


def pace_headline(steps: Steps) -> str | None:
    """A headline for when the main step's GPU time is longer than its host time, or None."""
    if not gpu_sets_pace(steps.device_median_ns, steps.median_ns):
        return None
    device, host = map(units.duration, (steps.device_median_ns, steps.median_ns))
    return f"The GPU sets the pace: a step takes {device} on it, and {host} on the host."


def gpu_time_notes(steps: Steps) -> list[str]:
    """What the figures mean, and how many steps have none, by reason."""
    names_by_source: dict[str, list[str]] = {}
    untimed: Counter[str] = Counter()
    for name, own in steps.by_name.items():
        if own.device_untimed:
            untimed.update(own.device_untimed)
        if own.device_source:
            names_by_source.setdefault(own.device_source, []).append(name)
    notes = [
        f"GPU time{f' of {_listed(names)}' * (len(names_by_source) > 1)} is {_MEANINGS[source]}"
        for source, names in names_by_source.items()
    ]
    return notes + [
        f"No GPU time for {units.plural(count, 'step')}: {REASONS.get(reason, reason)}."
        for reason, count in untimed.most_common()
    ]


def _listed(names: list[str]) -> str:
    others = f" and {units.plural(len(names) - 1, 'other')}" * (len(names) > 1)
    return names[0][:40] + others
