"""What the corpus lacks, in databases that follow the vendors' schemas and writers."""

import json

import pytest
from support import corpus
from support.built_databases import build, found, rows

NO_SHIFT = rows("name value", ("EXPORT_PARAM_TIME_SHIFT", "0"))
SIZES = " ".join(f"{size}_size_{axis}" for size in ("grid", "workgroup") for axis in "xyz")
STRINGS = (
    "HIP_RUNTIME_API_EXT hipLaunchKernel MARKER_CORE_RANGE_API roctxThreadRangeA "
    "MEMORY_COPY_HOST_TO_DEVICE MEMORY_COPY_DEVICE_TO_HOST OMPT"
)


def rocpd_tables(pid, kernel):
    return {
        "metadata": rows("id tag value", (1, "schema_version", "3")),
        "string": rows("id string", *enumerate(STRINGS.split(), 1)),
        "info_node": rows("id hostname", (1, "host")),
        "info_process": rows("id pid environment", (1, pid, '{"TOKEN": "secret"}')),
        "info_thread": rows("id tid", (1, pid + 1)),
        "info_agent": rows(
            "id type logical_index name product_name extdata",
            (0, "CPU", 0, "cpu", "cpu", "{}"),
            (8, "GPU", 4, "gfx90a", "MI250X", "not JSON"),
        ),
        "info_kernel_symbol": rows(
            "id display_name arch_vgpr_count accum_vgpr_count", (1, kernel, 32, 8)
        ),
        "info_pmc": rows("id name", (7, "SQ_WAVES")),
        "event": rows(
            "id category_id stack_id correlation_id extdata",
            (1, 1, 41, 0, "{}"),
            (2, None, 41, 0, "{}"),
            (3, 3, 42, 0, json.dumps({"message": 'de"code'})),
            (4, 3, 43, 0, json.dumps({"message": "token"})),
            (5, 3, 44, 0, json.dumps({"message": "aten::mm, op_id = 9, sizes = [[2, 3], []]"})),
            (6, 7, 45, 0, "{}"),
        ),
        "region": rows(
            "id pid tid start end name_id event_id",
            (1, 1, 1, 10, 20, 2, 1),
            (2, 1, 1, 5, 90, 4, 3),
            (3, 1, 1, 8, 22, 4, 5),
            (4, 1, 1, 8, 22, 7, 6),
        ),
        "track": rows("id pid tid name_id", (1, 1, 1, 3)),
        "sample": rows("id track_id timestamp event_id", (1, 1, 50, 4)),
        "kernel_dispatch": rows(
            f"id pid tid agent_id kernel_id dispatch_id stream_id start end event_id {SIZES}",
            (1, 1, 1, 8, 1, 1, 2, 30, 40, 2, 1000, 1, 1, 256, 1, 1),
        ),
        "pmc_event": rows("id event_id pmc_id value", (1, 2, 7, 3.0), (2, 2, 7, 4.5), (3, 6, 7, 1)),
        "memory_copy": rows(
            "id pid tid start end name_id src_agent_id dst_agent_id size",
            (1, 1, 1, 60, 70, 5, 0, 8, 1 << 33),
            (2, 1, 1, 70, 80, 6, 8, 0, 16),
        ),
        "memory_allocate": rows("id start end", (1, 1, 2)),
    }


def named(tables, ending):
    return {f"rocpd_{name}{ending}": content for name, content in tables.items()}


def to_schema_4(tables):
    times = []
    tables["track"][0] |= {"agent_id": 8, "stream_id": 2}
    for name in ("region", "sample", "kernel_dispatch", "memory_copy", "memory_allocate"):
        for row in tables[name]:
            for column in sorted({"start", "end", "timestamp"} & set(row)):
                row[f"{column}_id"] = len(times)
                times.append(row.pop(column))
            for column in ("pid", "tid", "agent_id", "stream_id"):
                row.pop(column, None)
            row["track_id"] = 1
    return tables | {"timestamp": rows("id value", *enumerate(times))}


@pytest.mark.parametrize("layout", [dict, to_schema_4])
@pytest.mark.parametrize("ending", ["", "_0000_beef"])
def test_rocpd_gives_calls_markers_copies_and_counters(layout, ending):
    reading = corpus.read(build(named(layout(rocpd_tables(70, "gemm")), ending)))
    assert found(reading, "kernels", "name start_ns end_ns device stream pid tid") == [
        ("gemm", 30, 40, 4, 2, 70, 71)
    ]
    assert found(reading, "kernels", "correlation_id grid_x registers") == [(41, 4, 40)]
    assert found(reading, "runtime_calls", "name api correlation_id pid") == [
        ("hipLaunchKernel", "hip", 41, 70)
    ]
    assert found(reading, "spans", "name start_ns end_ns tid") == [('de"code', 5, 90, 71)]
    assert found(reading, "marks", "name start_ns tid") == [("token", 50, 71)]
    assert found(reading, "operators", "name operator_id input_shapes") == [
        ("aten::mm", 9, "[[2,3],[]]")
    ]
    assert found(reading, "copies", "kind device size_bytes") == [
        ("host_to_device", 4, 1 << 33),
        ("device_to_host", 4, 16),
    ]
    assert found(reading, "kernel_counters", "name value kernel start_ns device pid") == [
        ("SQ_WAVES", 7.5, "gemm", 30, 4, 70)
    ]
    assert found(reading, "devices", "device name vendor") == [(4, "MI250X", "amd")]
    assert reading.left_out == {"OMPT": 1, "memory_allocate": 1, "counter values of no kernel": 1}
    assert reading.facts.holds_environment
    assert reading.warnings == []


def test_a_merged_rocpd_keeps_each_process_to_its_own_ids():
    tables = named(rocpd_tables(70, "gemm"), "_aa") | named(rocpd_tables(80, "relu"), "_bb")
    reading = corpus.read(build(tables))
    assert found(reading, "kernels", "name pid") == [("gemm", 70), ("relu", 80)]
    assert found(reading, "kernel_counters", "kernel value") == [("gemm", 7.5), ("relu", 7.5)]
    assert (reading.facts.pid, reading.facts.host) == (None, "host")


def test_rocprof_gives_counters_and_markers():
    kernels = rows(
        "Index KernelName gpu-id BeginNs EndNs TCC_HIT[0] GPUBusy",
        (0, '"gemm.kd"', 2, 10, 20, 5, "99.5"),
    )
    markers = rows("BeginNs EndNs pid tid Name", (5, 6, 1, 2, "mark"), (5, 30, 1, 2, "range"))
    copies = rows("BeginNs EndNs Name pid tid Index", (7, 9, "async-copy", 1, -1, 3))
    reading = corpus.read(build({"KERN": kernels, "rocTX": markers, "COPY": copies}))
    assert found(reading, "kernel_counters", "name value kernel dispatch_id") == [
        ("TCC_HIT[0]", 5, "gemm.kd", 0),
        ("GPUBusy", 99.5, "gemm.kd", 0),
    ]
    assert found(reading, "marks", "name start_ns end_ns") == [("mark", 5, 5)]
    assert found(reading, "spans", "name start_ns end_ns") == [("range", 5, 30)]
    assert found(reading, "copies", "kind tid device") == [(None, None, None)]


def test_rocprof_without_timestamps_names_the_flag():
    reading = corpus.read(build({"KERN": rows("Index KernelName SQ_WAVES", (0, '"gemm"', 64))}))
    assert reading.rows == {"kernel_counters": 1}
    assert "--timestamp on" in reading.warnings[0]


def rpd_tables(queue):
    strings = ("", "KernelExecution", "gemm", "hipLaunchKernel", "UserMarker", "python", "forward")
    strings += ("MEMORY_COPY_DEVICE_TO_HOST", "Barrier", "SQ_WAVES")
    labels = ("aten::mm, seq = 2, op_id = 9, sizes = [[2, 3]], input_op_ids = [(1,0)]", "token")
    return {
        "rocpd_string": rows("id string", *enumerate(strings, 1)),
        "rocpd_ustring": rows("id string", *enumerate((*labels, "ProfilerStep#3, op_id = 1"), 1)),
        "rocpd_op": rows(
            "id gpuId queueId start end description_id opType_id",
            (1, 2, queue, 30, 40, 3, 2),
            (2, 2, queue, 40, 50, 1, 8),
            (3, 2, queue, 50, 60, 1, 9),
        ),
        "rocpd_api": rows(
            "id pid tid start end apiName_id domain_id args_id",
            (1, 70, 71, 10, 20, 4, 1, 1),
            (2, 70, 71, 8, 22, 5, 5, 1),
            (3, 70, 71, 25, 25, 5, 5, 2),
            (4, 70, 71, 5, 26, 7, 6, 1),
            (5, 70, 71, 1, 90, 5, 5, 3),
        ),
        "rocpd_api_ops": rows("id api_id op_id", (1, 1, 1), (2, 1, 1)),
        "rocpd_kernelapi": rows("api_ptr_id gridX workgroupX", (1, 1024, 256)),
        "rocpd_counter": rows("id value op_id name_id", (1, 16.0, 1, 10)),
        "rocpd_monitor": rows(
            "id deviceId monitorType start end value",
            (1, 0, "power", 1, 9, "91.5"),
            (2, 0, "fan", 1, 9, "3"),
        ),
    }


def test_rpd_schema_3_gives_operators_marks_python_calls_and_counters():
    reading = corpus.read(build(rpd_tables(queue=0)))
    assert found(reading, "kernels", "name correlation_id tid grid_x") == [("gemm", 1, 71, 1024)]
    assert found(reading, "copies", "kind") == [("device_to_host",)]
    assert found(reading, "operators", "name operator_id input_shapes") == [
        ("aten::mm", 9, "[[2,3]]")
    ]
    assert found(reading, "spans", "name") == [("ProfilerStep#3",)]
    assert found(reading, "marks", "name") == [("token",)]
    assert found(reading, "python_calls", "name") == [("forward",)]
    assert found(reading, "kernel_counters", "name kernel value") == [("SQ_WAVES", "gemm", 16)]
    assert found(reading, "gpu_events", "device power_w") == [(0, 91.5)]
    assert reading.left_out == {"Barrier": 1, "fan samples": 1}
    assert reading.facts.with_stacks


def test_rpd_built_on_rocprofiler_sdk_counts_work_items():
    assert found(corpus.read(build(rpd_tables(queue=1))), "kernels", "grid_x") == [(4,)]


def test_rpd_schema_1_keeps_the_arguments_with_the_op():
    tables = {name: rpd_tables(queue=0)[name] for name in ("rocpd_string", "rocpd_op")}
    tables["rocpd_kernelop"] = rows("op_ptr_id gridX workgroupX groupSegementSize", (1, 7, 64, 512))
    tables["rocpd_copyop"] = rows("op_ptr_id size", (2, 4096))
    reading = corpus.read(build(tables))
    assert found(reading, "kernels", "grid_x block_x shared_bytes") == [(7, 64, 512)]
    assert found(reading, "copies", "size_bytes") == [(4096,)]


def nsys(**tables):
    strings = rows("id value", (1, "gemm"), (2, "registered"), (3, b"bad \xff name"))
    return corpus.read(build({"StringIds": strings, "META_DATA_EXPORT": NO_SHIFT} | tables))


def global_id(pid, tid=0):
    return 1 << 48 | pid << 24 | tid


def test_nsys_tells_marks_ranges_and_names_apart():
    thread = global_id(70, 71)
    reading = nsys(
        NVTX_EVENTS=rows(
            "start end eventType text textId globalTid",
            (0, 9, 59, None, 2, thread),
            (1, 8, 60, None, 3, thread),
            (5, None, 34, "token", None, thread),
            (6, None, 59, "open", None, thread),
            (0, None, 75, "domain", None, thread),
        )
    )
    assert found(reading, "spans", "name pid tid") == [
        ("registered", 70, 71),
        ("bad \ufffd name", 70, 71),
    ]
    assert found(reading, "marks", "name start_ns end_ns") == [("token", 5, 5)]
    assert reading.left_out == {"NVTX ranges that never ended": 1, "NVTX names and domains": 1}
    assert "kernels" not in reading.rows


def test_nsys_finds_the_gpu_behind_each_process_device_0():
    reading = nsys(
        CUPTI_ACTIVITY_KIND_KERNEL=rows(
            "start end deviceId globalPid demangledName graphId",
            (1, 2, 0, global_id(70), 1, 4),
            (1, 2, 0, global_id(80), 1, None),
        ),
        TARGET_INFO_CUDA_DEVICE=rows("gpuId cudaId pid", (3, 0, 70), (5, 0, 80)),
    )
    assert found(reading, "kernels", "pid device graph_id") == [(70, 3, 4), (80, 5, None)]


def test_nsys_graph_level_records_are_device_time():
    reading = nsys(CUPTI_ACTIVITY_KIND_GRAPH_TRACE=rows("start end graphId", (1, 9, 2)))
    assert "--cuda-graph-trace=node" in reading.warnings[0]
    assert found(reading, "kernels", "name start_ns end_ns graph_id") == [("CUDA graph 2", 1, 9, 2)]
    assert not reading.left_out


@pytest.mark.parametrize(("normalized", "offset_ns"), [("false", 995), ("true", -5)])
def test_nsys_allows_for_times_moved_by_the_export(normalized, offset_ns):
    reading = nsys(
        META_DATA_EXPORT=rows(
            "name value",
            ("EXPORT_PARAM_TIME_SHIFT", "5"),
            ("EXPORT_PARAM_TIME_NORMALIZE", normalized),
        ),
        TARGET_INFO_SESSION_START_TIME=rows("utcEpochNs", (1000,)),
        TARGET_INFO_SYSTEM_ENV=rows("name value", ("DeviceEnvironment", "TOKEN=secret")),
    )
    assert reading.facts.wall_offset_ns == offset_ns
    assert reading.facts.holds_environment
    assert "secret" not in repr(reading.facts)


def test_nsys_gives_library_calls_and_repeats_its_doubt_about_lost_events():
    reading = nsys(
        CUBLAS_EVENTS=rows("start end globalTid nameId", (1, 9, global_id(70, 71), 1)),
        DIAGNOSTIC_EVENT=rows("text", ("Not all CUDA events might have been collected.",)),
    )
    assert found(reading, "runtime_calls", "name api tid") == [("gemm", "cublas", 71)]
    assert "may not have collected all CUDA events" in reading.warnings[0]
