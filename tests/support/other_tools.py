"""Small files of Nsight Compute, trtexec, Triton, dcgmi, pmon and XLA, in their own forms."""

import csv
import io
import json

from aco.ingest.readers.xla.messages import MESSAGES, message_classes

NCU_COLUMNS = ["ID", "Process ID", "Process Name", "Host Name", "Kernel Name", "Context", "Stream"]
NCU_COLUMNS += ["Block Size", "Grid Size", "Device", "CC"]
NCU_LOG = "==PROF== Connected to process 7 (/usr/bin/app)\nloss, 3\n==PROF== Disconnected\n"


def _quoted(rows):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _launch(number, kernel):
    return [number, 7, "app", "127.0.0.1", kernel, 1, 7, "(256, 1, 1)", "(8, 2, 1)", 0, "9.0"]


def ncu_details(launches):
    """`launches` has each kernel's name and its rows of section, metric, unit and value."""
    header = [*NCU_COLUMNS, "Section Name", "Metric Name", "Metric Unit", "Metric Value"]
    rows = [
        [*_launch(number, kernel), *metric]
        for number, (kernel, metrics) in enumerate(launches)
        for metric in metrics
    ]
    return NCU_LOG + _quoted([header, *rows])


def ncu_raw(units, launches):
    """`units` maps each metric to its unit, and `launches` has each kernel's name and values."""
    rows = [[*_launch(number, name), *values] for number, (name, values) in enumerate(launches)]
    blank = [""] * len(NCU_COLUMNS)
    return NCU_LOG + _quoted([[*NCU_COLUMNS, *units], [*blank, *units.values()], *rows])


def triton_request(number, model, parent=None, **times_ns):
    head = {"id": number, "model_name": model, "model_version": 1}
    stamps = [{"id": number, "timestamps": [{"name": k, "ns": v}]} for k, v in times_ns.items()]
    return [head | ({"parent_id": parent} if parent else {}), *stamps]


def triton_trace(requests):
    """Each request is its arrival, its time in the queue, and its compute time."""
    records = []
    for number, (start, queue, compute) in enumerate(requests, 1):
        end = start + 20 + queue + compute
        times = {"HTTP_RECV_START": start, "REQUEST_START": start + 10, "QUEUE_START": start + 20}
        times |= {"COMPUTE_START": end - compute, "COMPUTE_END": end, "REQUEST_END": end + 5}
        records += triton_request(number, "simple", **times, HTTP_SEND_END=end + 10)
    return records


def trtexec_times(latencies_us):
    rows = [
        {"startEnqMs": n, "endEnqMs": n + 0.001, "startH2dMs": n, "startComputeMs": n + 0.002}
        | {"h2dMs": 0.002, "computeMs": us / 1000, "d2hMs": 0.001, "latencyMs": (us + 3) / 1000}
        for n, us in enumerate(latencies_us, 1)
    ]
    return json.dumps(rows)


def trtexec_profile(count, totals_us):
    layers = [
        {"name": name, "timeMs": us / 1000, "averageMs": us / 1000 / count, "percentage": 1}
        for name, us in totals_us.items()
    ]
    return json.dumps([{"count": count}, *layers])


def dcgmi(samples):
    """Each sample is a GPU's number, its use in percent, and its power."""
    lines = [f"GPU {gpu}     {busy}     {watts}   0.500\n" for gpu, busy, watts in samples]
    return "#Entity   GPUTL  POWER  SMACT\nID               W\n" + "".join(lines)


def pmon(lines):
    """Each line is a GPU's number, a pid, and its share of the GPU."""
    head = "# gpu         pid   type     sm    mem    command\n# Idx   #    C/G   %   %    name\n"
    return head + "".join(f"    {gpu}   {pid}   C   {sm}   -   my app\n" for gpu, pid, sm in lines)


_LAUNCH = "regs:16 static_shared:8 dynamic_shared:4 grid:2,3,4 block:32,1,1"
# A plane maps each line's name to its events: a name, a start and a duration in ns, and stats.
XLA_GPU = {
    "/host:CPU": {
        "python": [
            ("serve", 1000, 9000, {"step_num": 4}),
            ("gemm_fusion", 2000, 500, {"correlation_id": 1}),
            ("cuGraphLaunch (CudaGraph:9)", 3000, 500, {"correlation_id": 2}),
            ("MemcpyH2D", 4000, 500, {"correlation_id": 3}),
        ]
    },
    "/device:GPU:1": {
        "Stream #14(Compute)": [
            (
                name,
                start,
                1000,
                {"correlation_id": launch, "hlo_op": operator, "hlo_module": "jit_f"}
                | {"name": "jit(f)/mlp/dot_general"}
                | {"kernel_details": _LAUNCH},
            )
            for name, start, launch, operator in [
                ("gemm_fusion", 5000, 1, "dot.1"),
                ("loop_add_fusion", 12000, 2, "add.2"),
                ("loop_tanh_fusion", 13000, 2, "tanh.3"),
            ]
        ],
        "Stream #15(MemcpyH2D)": [
            ("MemcpyH2D", 6000, 700, {"correlation_id": 3, "memcpy_details": "size:64 dest:1"})
        ],
        "XLA Ops": [("dot.1", 5000, 1000, {})],
    },
}


def xla_json(planes):
    events = []
    for pid, (plane, lines) in enumerate(planes.items(), 1):
        events.append({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": plane}})
        for tid, (line, own) in enumerate(lines.items(), 1):
            lane = {"pid": pid, "tid": tid}
            events.append({"ph": "M", **lane, "name": "thread_name", "args": {"name": line}})
            events += [
                {"ph": "X", **lane, "name": name, "ts": start / 1000, "dur": length / 1000}
                | {"args": {key: str(value) for key, value in stats.items()}}
                for name, start, length, stats in own
            ]
    return {"traceEvents": events}


# The rest of xplane.proto, which only the native reader reads.
XPLANE = MESSAGES | {
    "Plane": MESSAGES["Plane"] + ", 3 lines Line*",
    "Line": "1 id int64, 2 name bytes, 3 timestamp_ns int64, 4 events Event*, 10 display_id int64",
    "Event": "1 kind int64, 2 offset_ps int64, 3 duration_ps int64, 4 stats Stat*, 5 count int64",
}


def as_field(plane):
    size = len(plane)
    return bytes([0x0A, size & 0x7F | 0x80, size >> 7 & 0x7F | 0x80, size >> 14]) + plane


def xplane(planes):
    classes = message_classes(XPLANE)
    data = b""
    for name, lines in planes.items():
        plane = classes["Plane"](name=name.encode())
        for tid, (line_name, events) in enumerate(lines.items(), 1):
            line = plane.lines.add(id=tid, name=line_name.encode())
            for event_name, start, length, stats in events:
                kind = plane.events.add(key=len(plane.events) + 1)
                kind.value.name = event_name.encode()
                event = line.events.add(kind=kind.key, offset_ps=start * 1000)
                event.duration_ps = length * 1000
                for key, value in stats.items():
                    stat = plane.names.add(key=len(plane.names) + 1)
                    stat.value.name = key.encode()
                    typed = {"signed": value} if type(value) is int else {"text": value.encode()}
                    event.stats.add(kind=stat.key, **typed)
        data += as_field(plane.SerializeToString())
    return data
