"""Finds what keeps a device idle: launches, host code, collectives, and nodes on the CPU."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from aco.analyze.advice.item import Advice, duration, quoted
from aco.analyze.advice.sequence import Evidence, Sequence
from aco.analyze.attribution.labels import NONE, sums_by
from aco.analyze.attribution.onnx_graph import family_of
from aco.analyze.device_time.gap_code import place_of
from aco.analyze.fingerprints import fingerprint, is_collective
from aco.store.providers import is_on_the_cpu

# The gap between the kernels of a replayed graph.
_GRAPH_GAP_NS = 1000
# A layer is named for a graph if it holds this share of the waits.
_MOST_WAITS = 0.8
_LISTED = 5


def find_launches(evidence: Evidence) -> Iterator[Advice]:
    device_time, sequence = evidence.device_time, evidence.sequence
    if not (device_time and sequence and (idle_ns := device_time.idle_by_cause["launch"])):
        return
    members = np.flatnonzero(sequence.waited_ns > 0)
    if len(members) == 0:
        return
    waited_ns = sequence.waited_ns[members]
    layer = _layer_around(sequence, members)
    subject = quoted([layer]) if layer else f"the launches of {sequence.named(members)}"
    found = sequence.advice(
        members,
        0,
        pattern="launch_overhead",
        cause="launch",
        action=f"Replay {subject} from a CUDA or HIP graph, or raise the batch size.",
        evidence=(
            f"{len(members) / len(sequence.own_ns):.0%} of the kernels wait for their launch, "
            f"for {duration(waited_ns.mean())} on average, and run for "
            f"{duration(sequence.own_ns[members].mean())}."
        ),
    )
    idle_ns //= len(device_time.devices)
    left = np.minimum(waited_ns, _GRAPH_GAP_NS).sum() / waited_ns.sum()
    yield replace(
        found,
        saves_at_most_ns=idle_ns,
        saves_ns=round(idle_ns * (1 - left)),
        layers=[layer] if layer else found.layers,
    )


def _layer_around(sequence: Sequence, members: np.ndarray) -> str | None:
    """The innermost layer that holds most of the waits."""
    waits: Counter[tuple[str, ...]] = Counter()
    for code, _, time_ns in sums_by(sequence.waited_ns[members], sequence.layers.codes[members]):
        path = () if code == NONE else tuple(sequence.layers.names[code].split("/"))
        for depth in range(len(path) + 1):
            waits[path[:depth]] += time_ns
    deepest = max((path for path, ns in waits.items() if ns >= _MOST_WAITS * waits[()]), key=len)
    return deepest[-1] if deepest else None


def find_host_work(evidence: Evidence) -> Iterator[Advice]:
    device_time = evidence.device_time
    if not (device_time and (idle_ns := device_time.idle_by_cause["host_compute"])):
        return
    count = len(device_time.devices)
    named = [own for own in device_time.host_work if own.name and 5 * own.ns >= idle_ns]
    code = [
        place_of(own) for own in device_time.code if own.cause != "launch" and 5 * own.ns >= idle_ns
    ]
    names = code or [str(own.name) for own in named]
    if not names:
        how = "Put `aco.span` around its parts to find out which."
        if evidence.bundle.metadata.sources:
            how = "`aco record` names that code, and so does PyTorch's `with_stack=True`."
        action = f"Speed up the code between launches, or run it while the device works. {how}"
    elif (
        named and named[0].kind == "call" and re.search("Launch|Module|Library", str(named[0].name))
    ):
        action = f"Warm up first: {quoted([str(named[0].name)])} loads code or waits for a queue."
    elif named and named[0].kind == "call" and re.search("alloc|Free", str(named[0].name), re.I):
        action = f"Allocate once and reuse the memory: {quoted([str(named[0].name)])} is slow."
    else:
        action = f"Speed up {quoted(names)}, or run it while the device works."
    yield Advice(
        action,
        "host_compute",
        idle_ns // count,
        # Kernels can hide only as much time as they take. Otherwise the work is taken to halve.
        max(min(idle_ns, device_time.busy_ns), idle_ns // 2) // count,
        pattern="host_work",
        evidence=f"The device idles for {idle_ns / device_time.window_ns:.0%} of the window in "
        "gaps of 1 ms or more.",
        layers=[str(own.name) for own in named if own.kind in ("span", "module")],
        operators=[str(own.name) for own in named if own.kind in ("operator", "call")],
    )


def find_exposed_collectives(evidence: Evidence) -> Iterator[Advice]:
    device_time, sequence = evidence.device_time, evidence.sequence
    if not (device_time and sequence and (exposed_ns := device_time.exposed_communication_ns)):
        return
    codes = [code for code, name in enumerate(sequence.kernels.names) if is_collective(name)]
    members = np.flatnonzero(np.isin(sequence.kernels.codes, codes))
    if len(members) == 0:
        return
    all_ns = exposed_ns + sum(own.communication.overlapped_ns for own in device_time.devices)
    names = sequence.largest(sequence.kernels, members)
    subject = quoted(fingerprint(name).short_name for name in names) + sequence.where(members)
    found = sequence.advice(
        members,
        0,
        pattern="exposed_collectives",
        cause="communication",
        action=f"Overlap {subject} with compute, send fewer and larger ones, or use fewer ranks.",
        evidence=f"No other kernel runs during {exposed_ns / all_ns:.0%} of the collectives' time. "
        f"They take {duration(sequence.own_ns[members].mean())} each.",
    )
    # Only compute that hides nothing yet can hide more, and dependencies leave about half of it.
    free_ns, count = device_time.busy_ns - all_ns, len(device_time.devices)
    saved_ns = min(exposed_ns, free_ns) // 2 // count if 10 * free_ns > exposed_ns else None
    yield replace(found, saves_at_most_ns=exposed_ns // count, saves_ns=saved_ns)


def find_fallbacks(evidence: Evidence) -> Iterator[Advice]:
    """ONNX Runtime computes shapes on the CPU on purpose, so those nodes are no fall-backs."""
    for graph in evidence.workload.graphs:
        nodes = [own for own in graph.fallbacks if family_of(own.op_type or "") != "shape"]
        is_on_cpu = all(is_on_the_cpu(own.provider or "CPU") for own in graph.fused_nodes)
        if is_on_cpu or not (host_ns := sum(own.host_ns for own in nodes)):
            continue
        kinds = quoted((own.op_type or own.name for own in nodes), 3)
        names = [(own.nodes or [own.name])[0] for own in nodes]
        each_ns = host_ns / max(graph.inferences, 1)
        whole_ns = min(host_ns, evidence.basis_ns or host_ns)
        yield Advice(
            f"Keep {quoted(names)} off the CPU: replace {kinds} by operators or types that the "
            "provider supports.",
            "host_compute",
            whole_ns,
            # The device needs some time for them too.
            round(0.9 * whole_ns),
            pattern="cpu_fallback",
            evidence=f"{len(nodes):,} of {len(graph.fused_nodes):,} nodes fall back to the CPU, "
            f"take {duration(each_ns)} an inference, and split the graph into "
            f"{len(graph.partitions):,} partitions.",
            layers=names[:_LISTED],
            operators=list(dict.fromkeys(own.op_type or own.name for own in nodes))[:_LISTED],
        )
