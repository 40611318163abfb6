"""Choosing a session's typical steps, and building their breakdown."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from aco.analyze.attribution.chain import CHAIN_COLUMNS
from aco.analyze.device_time.devices import KERNEL_COLUMNS, on_devices
from aco.analyze.time_lost.accounts import Accounts, Entries, open_accounts
from aco.analyze.time_lost.losses import tally
from aco.analyze.time_lost.spending import spending_of
from aco.arrays.columns import by_text, narrow_durations_ns
from aco.arrays.ids import IdSet
from aco.arrays.integers import batches, integers, narrow_integers, stable_order, with_columns
from aco.govern.regression.breakdown import host_code, kernels, nodes
from aco.govern.regression.breakdown.functions import code_of
from aco.govern.regression.breakdown.parts import Breakdown, BreakdownBasis, Part, bounded, scaled
from aco.govern.regression.runs import WHOLE_TRACE
from aco.store.bundle import Bundle
from aco.store.conform import conform
from aco.store.narrow import make_room, read_narrow

_STEP_COLUMNS = ["name", "start_ns", "end_ns", "step_id", "rank", "pid", "tid", "phase"]
_KERNEL_COLUMNS = list(dict.fromkeys([*KERNEL_COLUMNS, *CHAIN_COLUMNS, "op_type", "provider"]))
_FEWEST_TYPICAL, _MOST_TYPICAL, _TYPICAL_SHARE = 20, 2000, 0.2
_NAMED_SHARE = 0.2
_ALIKE = 0.2
# The mean time on a CPU is taken from at most this many steps.
_MOST_AVERAGED = 20_000
_MOST_HELD_SPANS = 1 << 18


def break_down(bundle: Bundle, medians_ns: Mapping[str, float]) -> dict[str, Breakdown]:
    """A breakdown for each step name, given its median. Names without typical rows are left out."""
    session = _Session(bundle, medians_ns)
    return {name: session.break_down(name, medians_ns[name]) for name in session.typical}


def _typical(lengths_ns: np.ndarray) -> np.ndarray:
    """The indexes of the steps whose durations rank nearest to the median."""
    count = int(np.clip(_TYPICAL_SHARE * len(lengths_ns), _FEWEST_TYPICAL, _MOST_TYPICAL))
    first = max((len(lengths_ns) - count) // 2, 0)
    if count >= len(lengths_ns):
        return stable_order(lengths_ns)
    # Only the steps between the two ends of that range need sorting.
    low, high = np.sort(lengths_ns)[[first, first + count - 1]]
    rows = np.flatnonzero((lengths_ns >= low) & (lengths_ns <= high))
    first -= int(np.count_nonzero(lengths_ns < low))
    return np.asarray(rows[stable_order(lengths_ns[rows])[first : first + count]])


def _running_ns(accounts: Accounts, rows: np.ndarray) -> int | None:
    """The mean time for which these steps ran on a CPU. None if none of them was sampled."""
    make_room(len(rows))
    # Sample evenly by rank of duration, so that long steps have their share.
    stride = -(-len(rows) // _MOST_AVERAGED)
    rows = rows[
        np.argsort(accounts.evidence.steps.lengths[rows].astype(np.int64))[stride // 2 :: stride]
    ]
    spent = spending_of(accounts, accounts.of_steps(rows, with_helpers=True), rows)
    work_ns = spent.work_ns[spent.is_sampled]
    return round(work_ns.mean()) if len(work_ns) else None


class _Session:
    def __init__(self, bundle: Bundle, medians_ns: Mapping[str, float]) -> None:
        self._bundle = bundle
        self._kernels = read_narrow(bundle, "kernels", _KERNEL_COLUMNS, "profiled")
        # By name: the typical steps among those with kernels, and among the timed ones.
        self.typical = dict(self._find_typical(medians_ns))
        self._accounts = open_accounts(bundle)

    def _find_typical(
        self, medians_ns: Mapping[str, float]
    ) -> Iterator[tuple[str, tuple[pa.Table, pa.Table]]]:
        steps = read_narrow(self._bundle, "steps", _STEP_COLUMNS)
        lengths, is_rolling = narrow_durations_ns(steps), self._bundle.row_count("rollups") > 0
        traced = IdSet(
            integers(self._kernels[own], "step_id") for own in batches(len(self._kernels))
        )
        has_kernels = traced.holds(narrow_integers(steps, "step_id"))
        phases = [by_text(steps, "phase", phase.__eq__) for phase in ("profiled", "timed")]
        has_phase = np.asarray(steps["phase"].is_valid())

        def typical(is_chosen: np.ndarray) -> pa.Table:
            places = _typical(lengths[is_chosen])
            rows = np.flatnonzero(is_chosen)[places]
            return conform("steps", steps.take(rows), _STEP_COLUMNS)

        for name, step_ns in medians_ns.items():
            is_named = by_text(steps, "name", name)
            # A rolling session may keep the rows of only its outliers.
            if is_rolling and not (
                is_named.any() and abs(np.median(lengths[is_named]) - step_ns) <= _ALIKE * step_ns
            ):
                continue
            is_run = (is_named & has_phase).any()
            profiled, timed = (is_named & own if is_run else is_named for own in phases)
            yield name, (typical(profiled & has_kernels), typical(timed))

    @cached_property
    def _with_spans(self) -> Bundle:
        """The session with only the typical steps' spans, if few, to save a pass per name."""
        if len(self.typical) < 2:
            return self._bundle
        chosen = IdSet(integers(timed, "step_id") for _, timed in self.typical.values())
        kept = [conform("spans", pa.table({}))]
        for piece in self._bundle.pieces("spans", kept[0].column_names):
            own = piece.filter(chosen.holds(integers(piece, "step_id")))
            kept.append(with_columns(own, name=own["name"].cast(pa.string()).dictionary_encode()))
            if sum(map(len, kept)) > _MOST_HELD_SPANS:
                return self._bundle
        spans = pa.concat_tables(kept).combine_chunks()
        return replace(self._bundle, held={**self._bundle.held, "spans": spans})

    @cached_property
    def _devices(self) -> kernels.Devices:
        return kernels.Devices(self._bundle, on_devices(self._kernels))

    @cached_property
    def _graphs(self) -> nodes.GraphsByName:
        return nodes.graphs_of(self._bundle, self._kernels)

    @cached_property
    def _lost(self) -> pa.Table | None:
        return self._accounts.lost_intervals() if self._accounts else None

    def break_down(self, name: str, step_ns: float) -> Breakdown:
        lost, stalls, running_ns = self._host_causes(name, step_ns)
        basis, parts = self._work(name, step_ns, step_ns - sum(part.ns for part in lost))
        clock_mhz = None
        if basis == "kernels":
            # Time that the host lost while the device still had work did not lengthen the step.
            room_ns = max(step_ns - sum(part.ns for part in parts), 0)
            lost = scaled(lost, min(room_ns / (sum(part.ns for part in lost) or 1), 1))
            clock_mhz = self._devices.clock_mhz
        code = None
        # The nodes of ONNX Runtime say more than the one call that runs them.
        if basis != "nodes" and self._accounts:
            evidence = self._accounts.evidence
            rows = evidence.steps.named(name) if evidence.stack_samples else np.arange(0)
            code = code_of(
                evidence.stack_samples, name, evidence.steps.ids[rows], evidence.steps.lengths[rows]
            )
        return Breakdown(step_ns, basis, bounded(parts) + lost, stalls, clock_mhz, running_ns, code)

    def _work(
        self, name: str, step_ns: float, work_ns: float
    ) -> tuple[BreakdownBasis | None, list[Part]]:
        """The parts that are the step's own work, from the most detailed data that there is."""
        steps, rows = None, self._kernels
        if name != WHOLE_TRACE:
            steps = self.typical[name][0]
            rows = rows.filter(
                IdSet([integers(steps, "step_id")]).holds(narrow_integers(rows, "step_id"))
            )
        if (launched := on_devices(rows)).num_rows:
            on_the_cpu = nodes.fallen_back(self._graphs.get(name))
            work_ns -= sum(part.ns for part in on_the_cpu)
            return "kernels", self._devices.parts(launched, steps, work_ns) + on_the_cpu
        if rows.num_rows:
            return "nodes", nodes.node_parts(
                self._bundle, rows, steps, self._graphs.get(name), work_ns
            )
        if name == WHOLE_TRACE and (parts := kernels.listed_parts(self._bundle)):
            return "kernels", parts
        if name != WHOLE_TRACE:
            steps = self.typical[name][1]
        return host_code.host_parts(self._with_spans, steps, self._lost, step_ns, work_ns)

    def _host_causes(
        self, name: str, step_ns: float
    ) -> tuple[list[Part], list[Part] | None, float | None]:
        """The time lost to the host in the median step, and on average over all steps.

        Also returns the mean time for which a step ran on a CPU.
        """
        if (accounts := self._accounts) is None:
            return [], None, None
        steps = accounts.evidence.steps
        own = steps.named(name)
        if not steps.lengths[own].any():
            return [], None, None
        typical = own[_typical(steps.lengths[own])]
        lost = self._losses(accounts.of_steps(typical), steps.lengths[typical])
        factor = step_ns / max(steps.lengths[typical].mean(), 1)
        stalls = self._losses(accounts.summed_over(own), steps.lengths[own])
        return scaled(lost, factor), stalls, _running_ns(accounts, own)

    def _losses(self, entries: Entries, lengths_ns: np.ndarray) -> list[Part]:
        """A part for each cause in `entries`, as a mean over steps of these lengths."""
        assert self._accounts is not None
        losses = tally(self._accounts, entries)
        # Workers and their caller can lose the same moment to different causes.
        whole_ns = lengths_ns.sum()
        factor = min(whole_ns / (sum(loss.delay_ns for loss in losses) or 1), 1) / len(lengths_ns)
        return [
            Part(
                "host",
                loss.cause,
                round(loss.delay_ns * factor),
                culprits=sorted(
                    {
                        culprit.name
                        for culprit in loss.culprits
                        if culprit.name and culprit.ns >= _NAMED_SHARE * loss.ns
                    }
                ),
            )
            for loss in losses
        ]
