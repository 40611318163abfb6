"""Every device's activity with the cause of each idle moment, before anything is added up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import numpy as np
import pyarrow as pa

from aco.analyze.device_time.devices import (
    DeviceActivity,
    find_devices,
    read_copies,
    with_copies_apart,
    work_of,
)
from aco.analyze.device_time.gaps import Charge, charge_gaps
from aco.analyze.device_time.host import LaunchingThread, ThreadKey, read_threads
from aco.analyze.time_lost.findings import Forensics
from aco.arrays.columns import by_text
from aco.arrays.integers import NULL, integers
from aco.arrays.intervals import NEVER, Intervals
from aco.store.bundle import Bundle


@dataclass(frozen=True)
class ChargedDevices:
    devices: list[DeviceActivity]
    # A list for each device.
    charges: list[list[Charge]]
    threads: dict[ThreadKey, LaunchingThread]
    # For each OS loss that is known only as a total, its share of the host's time.
    shares: dict[str, float]

    def within(self, windows: Sequence[Intervals]) -> "ChargedDevices":
        """The same with a narrower window for each device. A device without one is left out."""
        devices, charges = [], []
        for device, own, window in zip(self.devices, self.charges, windows, strict=True):
            if window:
                devices.append(replace(device, window=window))
                charges.append(
                    [replace(each, idle=idle) for each in own if (idle := each.idle & window)]
                )
        return replace(self, devices=devices, charges=charges)

    def loops(self) -> "ChargedDevices":
        """The same without set-up and tear-down."""
        return self.within([device.loop for device in self.devices])


def charge_devices(
    bundle: Bundle,
    kernels: pa.Table,
    forensics: Forensics | None = None,
    lost: pa.Table | None = None,
) -> ChargedDevices | None:
    """Returns None if no kernel took any time.

    `kernels` must hold no ONNX nodes. `lost` has those losses of `forensics` whose times are known.
    """
    if kernels.num_rows == 0:
        return None
    kernels, copies = with_copies_apart(kernels, read_copies(bundle))
    devices = [device for device in find_devices(bundle, kernels, copies) if device.window]
    if not devices:
        return None
    threads = read_threads(bundle, [work_of(kernels), work_of(copies)], lost)
    charges = [
        list(charge_gaps(device, threads, elsewhere))
        for device, elsewhere in zip(devices, _busy_elsewhere(devices), strict=True)
    ]
    return ChargedDevices(devices, charges, threads, _unplaced_shares(forensics, lost))


def _busy_elsewhere(devices: Sequence[DeviceActivity]) -> list[Intervals]:
    """For each device, when another device that shares a process with it was busy."""
    if len(devices) == 1:
        return [NEVER]
    processes = [
        {(device.rank, pid) for pid in np.unique(device.kernels.pids).tolist() if pid != NULL}
        for device in devices
    ]
    return [
        reduce(
            or_,
            (
                other.kernels.running | other.copying
                for other, theirs in zip(devices, processes, strict=True)
                if other is not device and own & theirs
            ),
            NEVER,
        )
        for device, own in zip(devices, processes, strict=True)
    ]


def _unplaced_shares(forensics: Forensics | None, lost: pa.Table | None) -> dict[str, float]:
    """For each loss known only as a total, its share of the time outside recorded losses."""
    if forensics is None:
        return {}
    unplaced, free_ns = {}, forensics.step_ns
    for loss in forensics.measured:
        placed_ns = 0
        if lost:
            lengths = integers(lost, "end_ns") - integers(lost, "start_ns")
            placed_ns = int(lengths[by_text(lost, "cause", loss.cause.__eq__)].sum())
        unplaced[loss.cause] = min(max(loss.ns - placed_ns, 0), loss.delay_ns)
        free_ns -= loss.delay_ns - unplaced[loss.cause]
    whole_ns = max(free_ns, sum(unplaced.values()))
    return {cause: time_ns / whole_ns for cause, time_ns in unplaced.items() if time_ns}
