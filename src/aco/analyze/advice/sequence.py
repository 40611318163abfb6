"""A session's work in the order in which it ran, and all else that the advice rests on."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from aco.analyze.advice.item import Advice, quoted
from aco.analyze.advice.roles import OTHER, VIEW, role_of_kernel, role_of_operator
from aco.analyze.advice.usual_times import usual_times
from aco.analyze.attribution.chain import Chain
from aco.analyze.attribution.labels import NONE, Labels, sums_by
from aco.analyze.attribution.layers import LayerTree, layers_around
from aco.analyze.counters.kernels import Counters
from aco.analyze.device_time.charged import ChargedDevices
from aco.analyze.device_time.devices import are_onnx_nodes
from aco.analyze.device_time.usage import DeviceTime
from aco.analyze.fingerprints import fingerprint
from aco.analyze.time_lost.accounts import Accounts
from aco.analyze.twin.estimates import launch_gaps
from aco.analyze.twin.roofline import Bound
from aco.analyze.twin.workload import KernelSet, SessionWork
from aco.arrays.columns import THREAD, NameTotal, threads_of
from aco.arrays.integers import groups, integers
from aco.store.bundle import Bundle
from aco.store.narrow import read_narrow

# A workload repeats itself, so this many pieces from its middle stand for all.
_MOST_PIECES = 100_000
_LISTED = 5
# An operator of no known role that takes longer than this does work of its own.
_LONGEST_VIEW_NS = 50_000
# A layer is named with its parent if both are shorter than this.
_LONGEST_TAIL = 50
_NUMBER = re.compile(r"(?<=[._/])\d+\b")
_BACKWARD = re.compile(r"backward|[db]grad|wgrad|bwd", re.IGNORECASE)


@dataclass(frozen=True)
class Sequence:
    """Kernels, nodes or operators, by stream or thread and then by time. Views are left out.

    Each array has an entry for each of them. A set of them is an array of indexes or a mask.
    """

    on_gpu: bool
    # The code of a letter from roles.py.
    roles: np.ndarray
    # The number of its stream or thread.
    lanes: np.ndarray
    # Its index in `SessionWork.pieces`.
    places: np.ndarray
    own_ns: np.ndarray
    # How long the device waited for its launch, and whether it waited for the next one's. On a CPU,
    # the first is the time of the views and wrappers before it.
    waited_ns: np.ndarray
    is_paced: np.ndarray
    kernels: Labels
    operators: Labels
    layers: Labels
    costed: np.ndarray
    # The factor that turns a time of these pieces into a part of the bottleneck's `basis_ns`.
    scale: float

    @property
    def noun(self) -> str:
        return "kernels" if self.on_gpu else "operators"

    @property
    def is_training(self) -> bool:
        return any(_BACKWARD.search(name) for name in (*self.operators.names, *self.kernels.names))

    def has_role(self, roles: str, members: np.ndarray | slice = slice(None)) -> np.ndarray:
        is_wanted = np.zeros(128, bool)
        is_wanted[list(roles.encode())] = True
        return np.asarray(is_wanted[self.roles[members]])

    def largest(self, labels: Labels, members: np.ndarray) -> list[str]:
        """The members' labels, most time first."""
        totals = sums_by(self.own_ns[members], labels.codes[members])
        totals.sort(key=lambda total: -total[-1])
        return [labels.names[code] for code, *_ in totals if code != NONE]

    def layers_of(self, members: np.ndarray) -> list[str]:
        """The members' layers, most time first. Those that differ only in a number are joined."""
        times: Counter[str] = Counter()
        alike: dict[str, set[str]] = {}
        for code, _, time_ns in sums_by(self.own_ns[members], self.layers.codes[members]):
            if code != NONE:
                path = self.layers.names[code].split("/")
                tail = "/".join(path[-2:] if len("".join(path[-2:])) < _LONGEST_TAIL else path[-1:])
                times[pattern := _NUMBER.sub("*", tail)] += time_ns
                alike.setdefault(pattern, set()).add(tail)
        return [own if len(alike[own]) > 1 else min(alike[own]) for own, _ in times.most_common()]

    def where(self, members: np.ndarray) -> str:
        """Words for the members' layers, or nothing if those are not known."""
        return f" in {quoted(layers)}" if (layers := self.layers_of(members)) else ""

    def named(self, members: np.ndarray, most: int = 2) -> str:
        """The members' operators, or their kernels if most have no operator."""
        if 2 * self.operators[members].known.sum() > len(self.own_ns[members]):
            return quoted(self.largest(self.operators, members), most)
        names = self.largest(self.kernels, members)
        return quoted((fingerprint(name).short_name for name in names), most)

    def advice(
        self,
        members: np.ndarray,
        saved_ns: float,
        *,
        pattern: str,
        cause: str,
        action: str,
        evidence: str,
        with_waits: bool = False,
    ) -> Advice:
        """Advice about these members. `with_waits` counts the waits for their launches too."""
        whole_ns = self.own_ns[members].sum() + with_waits * self.waited_ns[members].sum()
        return Advice(
            action=action,
            cause=cause if self.on_gpu else "host_compute",
            saves_at_most_ns=round(whole_ns * self.scale),
            saves_ns=round(min(saved_ns, whole_ns) * self.scale),
            pattern=pattern,
            evidence=evidence,
            layers=self.layers_of(members)[:_LISTED],
            operators=self.largest(self.operators, members)[:_LISTED],
            kernels=self.largest(self.kernels, members)[:_LISTED],
        )

    def share(self, members: np.ndarray) -> str:
        return f"{self.own_ns[members].sum() / self.own_ns.sum():.0%} of {self.noun[:-1]} time"


@dataclass(frozen=True)
class Evidence:
    bundle: Bundle
    accounts: Accounts | None
    workload: SessionWork
    sequence: Sequence | None
    basis_ns: int
    # These two are without set-up and tear-down, and None where gaps cannot be judged.
    device_time: DeviceTime | None
    charged: ChargedDevices | None
    counters: Counters | None
    measured: Mapping[str, Bound]
    # The kernels of a file of statistics, which have no order.
    listed: list[KernelSet]
    # The kernels or operators whose limit is not known, most time first.
    unknown_limits: list[NameTotal]

    @cached_property
    def steps(self) -> pa.Table:
        return read_narrow(self.bundle, "steps", ["start_ns", "end_ns", *THREAD], "profiled")


def sequence_of(
    bundle: Bundle, workload: SessionWork, chain: Chain | None, is_judged: np.ndarray, work_ns: int
) -> Sequence | None:
    """`is_judged` chooses among the workload's pieces, which took `work_ns` of the basis."""
    pieces, on_gpu = workload.pieces, workload.basis == "kernels"
    places = np.flatnonzero(is_judged)
    if len(places) > _MOST_PIECES:
        first = (len(places) - _MOST_PIECES) // 2
        starts = integers(pieces.rows, "start_ns")[places]
        places = np.sort(places[np.argsort(starts, kind="stable")[first : first + _MOST_PIECES]])
    if not (work_ns and pieces.own_ns[places].any()):
        return None
    rows, own_ns = pieces.rows.take(places), pieces.own_ns[places]
    operators, costed = pieces.operators[places], pieces.costed[places]
    waited_ns, kernels = np.zeros(len(places), np.int64), Labels.absent(len(places))
    if on_gpu:
        kernels = Labels.of_column(rows["name"])
        gaps, is_late = launch_gaps(rows)
        waited_ns = gaps * is_late
        lanes = [integers(rows, key) for key in ("rank", "pid", "device", "stream")]
    else:
        lanes = threads_of(rows)
    roles = _roles(kernels, operators)
    order = np.lexsort([integers(rows, "start_ns"), *lanes])
    if not on_gpu and (costed >= 0).any():
        kinds, is_fixed = _kinds(roles[order], operators.codes[order], costed[order])
        own_ns[order] = usual_times(own_ns[order], kinds, is_fixed)
    is_view = roles[order] == ord(VIEW)
    if not on_gpu:
        calls_ns = np.cumsum(own_ns[order] * (is_view & (own_ns[order] <= _LONGEST_VIEW_NS)))
        waited_ns[order[~is_view]] = np.diff(calls_ns[~is_view], prepend=0)
    order = order[~is_view]
    if not own_ns[order].any():
        return None
    is_last = np.append(np.any([np.diff(lane[order]) != 0 for lane in lanes], axis=0), True)
    return Sequence(
        on_gpu=on_gpu,
        roles=roles[order],
        lanes=np.cumsum(is_last) - is_last,
        places=places[order],
        own_ns=own_ns[order],
        waited_ns=waited_ns[order],
        is_paced=np.append(waited_ns[order][1:] > 0, False) & ~is_last & on_gpu,
        kernels=kernels[order],
        operators=operators[order],
        layers=_layers(bundle, workload, chain, rows, places)[order],
        costed=costed[order],
        scale=work_ns / int(own_ns.sum()),
    )


def _kinds(
    roles: np.ndarray, operators: np.ndarray, costed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A number for each kind of call, in order of time, and whether shapes fix its work.

    A copy's shapes do not tell its layout, and some operators have no known shapes. These are told
    apart by the last known call before them.
    """
    is_known = costed >= 0
    last = np.maximum.accumulate(np.where(is_known, np.arange(len(costed)), -1))
    before = np.append(costed, -1)[np.append(-1, last[:-1])]
    before[is_known & (roles != ord("y"))] = -1
    sizes = (operators.max() + 2, costed.max() + 2, costed.max() + 2)
    kinds = np.ravel_multi_index((operators + 1, costed + 1, before + 1), sizes)
    return kinds, is_known | (roles == ord("c"))


def _roles(kernels: Labels, operators: Labels) -> np.ndarray:
    roles = np.zeros(len(kernels.codes), np.uint8)
    for (kernel, operator), rows in groups(kernels.codes, operators.codes).items():
        name = None if operator == NONE else operators.names[operator]
        if kernel != NONE:
            roles[rows] = ord(role_of_kernel(kernels.names[kernel], name))
        else:
            roles[rows] = ord(role_of_operator(name) if name else OTHER)
    return roles


def _layers(
    bundle: Bundle, workload: SessionWork, chain: Chain | None, rows: pa.Table, places: np.ndarray
) -> Labels:
    if workload.basis == "operators":
        tree, starts = LayerTree(), integers(rows, "start_ns")
        middles = starts + (integers(rows, "end_ns") - starts) // 2
        layers = layers_around(bundle, "modules", tree, rows, middles)
        if (layers == NONE).all():
            layers = layers_around(bundle, "spans", tree, rows, middles)
        return Labels(layers, tree.paths)
    if chain is None:
        return Labels.absent(len(places))
    if workload.pieces.rows.num_rows < chain.kernels.num_rows:
        places = np.flatnonzero(~are_onnx_nodes(chain.kernels))[places]
    return chain.layers[places]
