"""Runs every search for a pattern, drops what saves too little, and ranks the rest."""

from collections.abc import Collection, Iterator

import numpy as np

from aco.analyze.advice import ceilings, fusions, host, idle, precisions, waits
from aco.analyze.advice.item import LEAST_SAVING, Advice, quoted
from aco.analyze.advice.sequence import Evidence
from aco.analyze.attribution.tensorrt import has_engine_layers
from aco.analyze.counters.commands import collecting_command
from aco.analyze.fingerprints import fingerprint

_FINDERS = (
    idle.find_launches,
    idle.find_host_work,
    idle.find_exposed_collectives,
    idle.find_fallbacks,
    waits.find_synchronisations,
    waits.find_exposed_copies,
    fusions.find_fusions,
    ceilings.find_slow_operators,
    ceilings.find_layout_changes,
    ceilings.find_underused_kernels,
    precisions.find_wide_types,
)
# Counters are asked for if kernels of unknown limit take this share of the basis.
_LEAST_UNKNOWN = 0.1
_MOST_ITEMS, _MOST_KERNELS = 10, 4
_BY_WORK = ("compute-bound", "memory-bound", "device-bound", "cpu-bound")


def advise(
    evidence: Evidence, class_: str, by_cause: list[Advice], causes: Collection[str]
) -> list[Advice]:
    """`by_cause` is the advice that follows from the class alone. What to collect stays first.

    `causes` are the losses that gave the class. The best advice against them comes next.
    """
    found = [
        item
        for find in _FINDERS
        for item in find(evidence)
        if _saving(item) >= max(LEAST_SAVING * evidence.basis_ns, 1)
    ]
    for item in by_cause:
        if item.cause == "event_loop":
            found += host.name_loop_holders(evidence.accounts, item)
        elif item.cause:
            found.append(item)
    ranked = sorted(found, key=_saving, reverse=True)
    if leading := next((item for item in ranked if item.cause in causes), None):
        ranked = [leading, *(item for item in ranked if item is not leading)]
    collect, counters = [item for item in by_cause if not item.cause], list(_limits(evidence))
    if not (ranked or counters) and class_ in _BY_WORK:
        ranked = list(_largest_part(evidence))
    if class_ == "device-bound":
        return collect + counters + ranked[:_MOST_ITEMS]
    return collect + ranked[:_MOST_ITEMS] + counters


def _saving(item: Advice) -> int:
    return (item.saves_at_most_ns or 0) if item.saves_ns is None else item.saves_ns


def _limits(evidence: Evidence) -> Iterator[Advice]:
    """How to learn the limit of the kernels or operators whose limit is not known."""
    workload, unknown = evidence.workload, evidence.unknown_limits
    count = len(evidence.device_time.devices) if evidence.device_time else 1
    unknown_ns = sum(own.total_ns for own in unknown) / count
    on_gpu = workload.basis == "kernels" or bool(evidence.listed)
    whole_ns = evidence.basis_ns if on_gpu else workload.total_ns
    if not unknown or unknown_ns < _LEAST_UNKNOWN * whole_ns:
        return
    names = [own.name for own in unknown[:_MOST_KERNELS]]
    if not on_gpu:
        if workload.operators:
            if workload.known_ceilings or evidence.bundle.metadata.sources:
                return
            how = "run `aco calibrate` once"
        elif workload.basis == "nodes" and evidence.bundle.metadata.sources:
            how = "profile the model with `aco run`, which records its shapes"
        elif any(name.startswith("aten::") for name in names):
            how = "record the profile with `record_shapes=True`"
        else:
            return
        yield Advice(f"To learn what limits {quoted(names)}, {how}.", operators=names)
        return
    # A graph that was traced as a whole is no kernel that a tool could choose by name.
    names = [name for name in names if not name.startswith("CUDA graph ")]
    if not names:
        yield Advice("Trace the graphs' kernels, with `nsys profile --cuda-graph-trace=node`.")
        return
    subject = quoted(fingerprint(name).short_name for name in names)
    command = collecting_command(evidence.bundle, names)
    how = "collect their hardware counters" + ("" if command else " with `ncu` or `rocprofv3`")
    has_no_use_for_shapes = workload.operators or has_engine_layers(evidence.bundle)
    shapes = "" if has_no_use_for_shapes else ", or in PyTorch trace with `record_shapes=True`"
    yield Advice(
        f"To learn what limits {subject}, {how}{shapes}.",
        evidence=f"Kernels of unknown limit take {min(unknown_ns / whole_ns, 1):.0%} of the time.",
        kernels=names,
        command=command,
    )


def _largest_part(evidence: Evidence) -> Iterator[Advice]:
    """Where no pattern was found, name what takes the most time. Its saving is not known."""
    if sequence := evidence.sequence:
        labels = sequence.kernels if sequence.on_gpu else sequence.operators
        for name in sequence.largest(labels, np.arange(len(labels.codes)))[:1]:
            members = np.flatnonzero(labels.codes == labels.names.index(name))
            yield Advice(
                f"Start with {sequence.named(members, 1)}{sequence.where(members)}.",
                "other_kernels" if sequence.on_gpu else "host_compute",
                pattern="largest_part",
                evidence=f"It takes {sequence.share(members)}, and matches no known waste.",
                layers=sequence.layers_of(members)[:1],
                operators=sequence.largest(sequence.operators, members)[:1],
                kernels=sequence.largest(sequence.kernels, members)[:1],
            )
    elif evidence.listed:
        first = min(
            evidence.listed, key=lambda own: fingerprint(own.kernel).family == "synchronisation"
        )
        yield Advice(
            f"Start with {quoted([fingerprint(first.kernel).short_name])}.",
            "other_kernels",
            pattern="largest_part",
            evidence=f"It takes {first.total_ns / evidence.basis_ns:.0%} of kernel time.",
            kernels=[first.kernel],
        )
    else:
        yield from host.largest_on_the_host(evidence)
