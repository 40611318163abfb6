"""Writes the same kernels and launches as Kineto, rocprofv3 and Nsight Systems would save them.

The events are those of a real trace, repeated with shifted times and ids. Each database is a real
one with its events replaced, and the Perfetto trace has the packets and annotations of a real one.
"""

import gzip
import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT

CORPUS = Path(os.environ.get("ACO_SHARED", ROOT.parent / "shared")) / "corpus"
SOURCE = "kineto/h100_qwen.json.gz"
SHIFTED = re.compile(r'("(?:ts|id|correlation|External id|Ev Idx)": |ProfilerStep#)([1-9]\d*)')
# In microseconds and in ids, more than the source spans.
SHIFT = 10**6
PID = 4711


@dataclass(frozen=True)
class Launch:
    """A kernel and the call that launched it, as Kineto's events."""

    kernel: dict
    call: dict

    @property
    def name(self):
        return self.kernel["name"]

    @property
    def details(self):
        return self.kernel["args"]


def times_ns(event):
    start_ns = round(event["ts"] * 1000)
    return start_ns, start_ns + round(event["dur"] * 1000)


def source_trace():
    trace = json.loads(gzip.decompress((CORPUS / SOURCE).read_bytes()))
    del trace["metadata"]
    return trace, trace.pop("traceEvents")


@cache
def launches():
    _, events = source_trace()
    calls = {e["args"]["correlation"]: e for e in events if e.get("cat") == "cuda_runtime"}
    kernels = [event for event in events if event.get("cat") == "kernel"]
    return [Launch(k, calls[key]) for k in kernels if (key := k["args"]["correlation"]) in calls]


def write_repeated(path, header, events, is_enough):
    """Repeats Kineto's events in its layout until `is_enough(copies, size)`. Returns the copies."""
    lines = (json.dumps(e).replace(', "args": {', ',\n    "args": {\n      ') for e in events)
    parts = SHIFTED.split(",\n  ".join(lines).replace("%", "%%"))
    numbers = np.array([int(number) for number in parts[2::3]])
    shifts = np.array([1 if label.endswith("#") else SHIFT for label in parts[1::3]])
    parts[2::3] = ["%d"] * len(numbers)
    template = "".join(parts).encode()
    with path.open("wb") as stream:
        stream.write(json.dumps(header | {"distributedInfo": {"rank": 0}}, indent=2)[:-2].encode())
        copies = 0
        while not is_enough(copies, stream.tell()):
            stream.write(b",\n  " if copies else b',\n  "traceEvents": [\n  ')
            stream.write(template % tuple((numbers + copies * shifts).tolist()))
            copies += 1
        stream.write(b"\n  ]\n}\n")
    return copies


def write_kineto(path, copies):
    header, events = source_trace()
    ids = {each.details["correlation"] for each in launches()}
    # The kernels, their calls, and the arrows between them.
    kept = [e for e in events if e.get("id", e.get("args", {}).get("correlation")) in ids]
    write_repeated(path, header, kept, lambda written, size_bytes: written == copies)


def refill(database, table, rows, copies, shifts):
    """Replaces a table's rows by copies of `rows`. Other columns keep its first row's values."""
    cursor = database.execute(f"SELECT * FROM {table} LIMIT 1")
    names = [column[0] for column in cursor.description]
    usual = dict(zip(names, cursor.fetchone() or [None] * len(names), strict=True))
    database.execute(f"DELETE FROM {table}")
    database.execute(f"CREATE TEMP TABLE first AS SELECT * FROM {table}")
    values = ([(usual | row)[name] for name in names] for row in rows)
    database.executemany(f"INSERT INTO first VALUES ({','.join('?' * len(names))})", values)
    shifted = ",".join(f'"{n}" + :copy * {shifts[n]}' if n in shifts else f'"{n}"' for n in names)
    for copy in range(copies):
        database.execute(f"INSERT INTO {table} SELECT {shifted} FROM first", {"copy": copy})
    database.execute("DROP TABLE first")


def copied_database(source, path):
    shutil.copyfile(CORPUS / source, path)
    database = sqlite3.connect(path)
    database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
    return closing(database)


def timed(event):
    return dict(zip(("start", "end"), times_ns(event), strict=True))


def write_nsight(path, copies):
    shifts = {"start": SHIFT * 1000, "end": SHIFT * 1000, "correlationId": len(launches())}
    names = dict.fromkeys(each.name for each in launches())
    ids = {name: 1000 + n for n, name in enumerate([*names, "cudaLaunchKernel_v7000"])}
    kernels, calls = [], []
    for number, each in enumerate(launches(), 1):
        sizes = {
            f"{size}{axis}": each.details[size][place]
            for size in ("grid", "block")
            for place, axis in enumerate("XYZ")
        }
        kernel = {
            "demangledName": ids[each.name],
            "registersPerThread": each.details["registers per thread"],
            "dynamicSharedMemory": each.details["shared memory"],
        }
        link = {"correlationId": number, "globalPid": PID << 24, "globalTid": PID << 24 | PID}
        kernels.append(timed(each.kernel) | link | sizes | kernel)
        calls.append(timed(each.call) | link | {"nameId": ids["cudaLaunchKernel_v7000"]})
    with copied_database("nsys/h200_matmul.sqlite", path) as database, database:
        database.executemany("INSERT INTO StringIds (value, id) VALUES (?, ?)", ids.items())
        for table in ("MEMSET", "MEMCPY", "SYNCHRONIZATION"):
            database.execute(f"DELETE FROM CUPTI_ACTIVITY_KIND_{table}")
        database.execute("DELETE FROM NVTX_EVENTS")
        refill(database, "CUPTI_ACTIVITY_KIND_KERNEL", kernels, copies, shifts)
        refill(database, "CUPTI_ACTIVITY_KIND_RUNTIME", calls, copies, shifts)


def write_rocpd(path, copies):
    count = len(launches())
    shifts = {"start": SHIFT * 1000, "end": SHIFT * 1000}
    shifts |= dict.fromkeys(("id", "event_id", "stack_id", "dispatch_id"), 2 * count)
    with copied_database("rocprofv3/rocpd-gfx1250/146104_results.db", path) as database, database:
        query = "SELECT name FROM sqlite_master WHERE name LIKE 'rocpd_event_%'"
        ending = database.execute(query).fetchone()[0].removeprefix("rocpd_event")
        strings = dict(database.execute("SELECT string, id FROM rocpd_string"))
        query = "SELECT guid, nid, pid, tid FROM rocpd_kernel_dispatch"
        thread = dict(
            zip(("guid", "nid", "pid", "tid"), database.execute(query).fetchone(), strict=True)
        )
        symbols, events, kernels, calls = {}, [], [], []
        for number, each in enumerate(launches(), 1):
            symbol = {"id": len(symbols) + 1, "kernel_name": each.name, "display_name": each.name}
            kernel = {"id": number, "dispatch_id": number, "event_id": 2 * number}
            kernel["kernel_id"] = symbols.setdefault(each.name, symbol)["id"]
            kernel["group_segment_size"] = each.details["shared memory"]
            for axis, grid, block in zip(
                "xyz", each.details["grid"], each.details["block"], strict=True
            ):
                kernel |= {f"grid_size_{axis}": grid * block, f"workgroup_size_{axis}": block}
            call = {"id": number, "event_id": 2 * number - 1, "extdata": "{}"}
            call["name_id"] = strings["hipLaunchKernel"]
            api = {"category_id": strings["HIP_RUNTIME_API_EXT"]}
            events += [api | {"id": 2 * number - 1, "stack_id": number}]
            events += [{"id": 2 * number, "stack_id": number}]
            kernels.append(timed(each.kernel) | kernel)
            calls.append(timed(each.call) | thread | call)
        refill(database, f"rocpd_info_kernel_symbol{ending}", symbols.values(), 1, {})
        refill(database, f"rocpd_event{ending}", events, copies, shifts)
        refill(database, f"rocpd_region{ending}", calls, copies, shifts)
        refill(database, f"rocpd_kernel_dispatch{ending}", kernels, copies, shifts)


def write_pftrace(path, copies):
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket

    source = CORPUS / "rocprofv3/matmul-csv-and-pftrace/output_results.pftrace"
    packets = Trace.FromString(source.read_bytes()).packet
    interned = [packet.interned_data for packet in packets]
    labels = {each.iid: each.name for data in interned for each in data.debug_annotation_names}
    categories = {each.name: each.iid for data in interned for each in data.event_categories}
    begins = {tuple(packet.track_event.category_iids): packet for packet in packets}
    names = dict.fromkeys(["hipLaunchKernel", *(each.name for each in launches())])
    ids = {name: 1000 + number for number, name in enumerate(names)}

    def slice_of(category, name, event, values, flip_times):
        begin, end = TracePacket(), TracePacket()
        begin.CopyFrom(begins[categories[category],])
        begin.ClearField("interned_data")
        end.CopyFrom(begin)
        start_ns, end_ns = times_ns(event)
        begin.timestamp, end.timestamp = start_ns ^ flip_times, end_ns ^ flip_times
        values |= {"begin_ns": begin.timestamp, "end_ns": end.timestamp}
        values["delta_ns"] = end_ns - start_ns
        begin.track_event.name_iid = ids[name]
        for each in begin.track_event.debug_annotations:
            if labels[each.name_iid] in values:
                each.uint_value = values[labels[each.name_iid]]
        end.track_event.Clear()
        end.track_event.type, end.track_event.track_uuid = 2, begin.track_event.track_uuid
        return [begin, end]

    def one_copy(flip_times=0, flip_ids=0):
        calls, kernels = [], []
        for number, each in enumerate(launches(), 1 << 21):
            link = {"corr_id": number ^ flip_ids}
            calls += slice_of("hip_api", "hipLaunchKernel", each.call, dict(link), flip_times)
            block = int(np.prod(each.details["block"]))
            link["workgroup_size"] = block
            link["grid_size"] = block * int(np.prod(each.details["grid"]))
            kernels += slice_of("kernel_dispatch", each.name, each.kernel, link, flip_times)
        return np.frombuffer(Trace(packet=calls + kernels).SerializeToString(), np.uint8)

    # Flipping a number's lowest bit shows where it starts. Shifting it leaves its length as it is.
    content = one_copy().copy()
    varints = []
    for flipped, width, shift in ((one_copy(1, 0), 8, SHIFT * 1000), (one_copy(0, 1), 4, 2048)):
        places = np.flatnonzero(flipped != content)[:, None] + np.arange(width)
        bits = 7 * np.arange(width)
        numbers = ((content[places] & 0x7F).astype(np.int64) << bits).sum(1, keepdims=True)
        varints.append((places, bits, numbers, shift))

    for packet in packets:
        packet.ClearField("track_event")
    table = TracePacket(trusted_packet_sequence_id=2)
    for name, iid in ids.items():
        table.interned_data.event_names.add(iid=iid, name=name)
    with path.open("wb") as stream:
        stream.write(Trace(packet=[*packets, table]).SerializeToString())
        for copy in range(copies):
            for places, bits, numbers, shift in varints:
                content[places] = content[places] & 0x80 | (numbers + copy * shift) >> bits & 0x7F
            stream.write(content.tobytes())


WRITERS = {
    "Kineto": ("trace.json", write_kineto),
    "rocpd": ("results.db", write_rocpd),
    "Nsight's SQLite": ("report.sqlite", write_nsight),
    "pftrace": ("results.pftrace", write_pftrace),
}
