"""Every table of a session: its file, its columns, and how it is recorded, imported and drawn.

The spool, the import, the lake and the timeline take their lists of tables from `TABLES`.
table_spec.py explains the traits, and docs/bundle.md the columns.
"""

import pyarrow as pa

from aco.errors import AcoError, closest
from aco.store.table_spec import (
    DEVICE,
    HOST,
    PROCESS,
    Counters,
    Imported,
    Place,
    Slices,
    Spooled,
    TableSpec,
)


def _names(names: str) -> tuple[str, ...]:
    return tuple(names.split())


def _columns(kind: pa.DataType, names: str) -> list[pa.Field]:
    return [pa.field(name, kind) for name in names.split()]


def _integers(names: str) -> list[pa.Field]:
    return _columns(pa.int64(), names)


def _reals(names: str) -> list[pa.Field]:
    return _columns(pa.float64(), names)


def _texts(names: str) -> list[pa.Field]:
    return _columns(pa.string(), names)


def _flags(names: str) -> list[pa.Field]:
    return _columns(pa.bool_(), names)


_TIMED = _integers("start_ns end_ns")
_NAMED = _texts("name") + _TIMED
_RUN = _integers("run") + _texts("phase")
_THREAD = _integers("pid tid rank") + _RUN
_OUTCOME = _flags("failed") + _texts("error")
# Where work ran on a device, and the call that launched it. Its thread is the launching one.
_DEVICE_WORK = _integers("device stream correlation_id operator_id launch_ns span_id step_id")
_GRAPH_NODE = [
    *_texts("model"),
    *_integers("node_id parent_node_id"),
    *_texts("subgraph name op_type domain module"),
    *_columns(pa.list_(pa.string()), "inputs outputs"),
    *_texts("attributes weights"),
]
_GPU_READINGS = (
    "gpu_busy_pct memory_busy_pct sclk_mhz mclk_mhz power_w power_cap_w energy_j "
    "edge_temperature_c hotspot_temperature_c memory_temperature_c "
    "power_throttle_ratio thermal_throttle_ratio throttle_ratio"
)
_GPU_ACTIVITY = (
    "sm_active_pct sm_occupancy_pct tensor_active_pct dram_active_pct "
    "nvlink_rx_bytes_per_s nvlink_tx_bytes_per_s pcie_rx_bytes_per_s pcie_tx_bytes_per_s"
)

_STREAM = Place("GPU", "device", "stream", "stream")
_QUEUE = Place("GPU", "device", "queue", "queue", needs=("queue",), lacks=("stream",))
# A node that ONNX Runtime executed on the host.
_NODE = Place("process", "pid", "thread", "tid", needs=("provider",), lacks=("device", "stream"))

TABLES = {
    "steps": TableSpec(
        "metrics/inference_iters.parquet",
        [
            *_NAMED,
            *_integers("step_id step_number items device_end_ns device_ns device_stride"),
            *_texts("device_reason"),
            *_OUTCOME,
            *_THREAD,
        ],
        spooled=Spooled("steps", counts_as_dropped=True),
        drawn=[Slices("steps", default_name="step", colour="blue", level=10, report_order=10)],
        imported=Imported(is_host_event=True),
        holds_steps=True,
    ),
    "rollups": TableSpec(
        "metrics/rollups.parquet",
        [
            *_NAMED,
            *_integers("count failed items total_ns min_ns max_ns"),
            *_columns(pa.list_(pa.int64()), "buckets counts"),
            *_integers("pid device_count"),
            *_columns(pa.list_(pa.int64()), "device_buckets device_counts"),
        ],
        spooled=Spooled("steps"),
        drawn=[],
    ),
    "span_rollups": TableSpec(
        "metrics/span_rollups.parquet",
        [
            *_NAMED,
            *_integers("count failed total_ns min_ns max_ns"),
            *_columns(pa.list_(pa.int64()), "buckets counts"),
            *_integers("pid"),
        ],
        spooled=Spooled("steps"),
        drawn=[],
    ),
    "open_steps": TableSpec(
        "trace/open_steps.parquet",
        [*_NAMED, *_integers("step_id"), *_THREAD],
        spooled=Spooled("steps"),
        drawn=[
            Slices(
                "unfinished steps",
                default_name="step",
                colour="red",
                level=20,
                report_order=20,
                is_open=True,
            )
        ],
        holds_steps=True,
    ),
    "spans": TableSpec(
        "trace/spans.parquet",
        [*_NAMED, *_integers("span_id parent_id step_id"), *_OUTCOME, *_THREAD],
        spooled=Spooled("steps", counts_as_dropped=True),
        drawn=[Slices("spans", colour="green", level=30, report_order=50)],
        imported=Imported(is_host_event=True),
    ),
    "marks": TableSpec(
        "trace/marks.parquet",
        [*_NAMED, *_integers("parent_id step_id"), *_THREAD],
        spooled=Spooled("steps", counts_as_dropped=True),
        drawn=[Slices("marks", level=90, report_order=100, is_background=True)],
        imported=Imported(is_host_event=True, is_instant=True),
    ),
    "counters": TableSpec(
        "trace/counters.parquet",
        [*_NAMED, *_reals("value"), *_integers("step_id"), *_THREAD],
        spooled=Spooled("steps", counts_as_dropped=True),
        drawn=[Counters(PROCESS, levels=("value",), named_by="name")],
        imported=Imported(is_instant=True),
    ),
    "attributes": TableSpec(
        "trace/attributes.parquet",
        [
            *_TIMED,
            *_integers("step_id span_id"),
            *_texts("key text_value"),
            *_integers("int_value"),
            *_reals("float_value"),
            *_flags("bool_value"),
            *_THREAD,
        ],
        spooled=Spooled("attributes"),
        drawn=[],
        imported=Imported(is_instant=True),
    ),
    "tokens": TableSpec(
        "trace/tokens.parquet",
        [*_NAMED, *_integers("step_id count position gap_ns"), *_THREAD],
        spooled=Spooled("steps", counts_as_dropped=True),
        drawn=[],
        imported=Imported(is_instant=True),
    ),
    "stack_samples": TableSpec(
        "trace/stack_samples.parquet",
        [
            *_TIMED,
            *_integers("step_id span_id stack_id"),
            *_texts("state role"),
            *_flags("holds_gil wants_gil"),
            *_integers("stalled_ns weight_ns unhindered_ns cpu_ns"),
            *_THREAD,
        ],
        spooled=Spooled("stacks", has_many_processes=True),
        drawn=[],
    ),
    "stack_rollups": TableSpec(
        "metrics/stack_rollups.parquet",
        [
            *_TIMED,
            *_texts("step_name state role"),
            *_flags("holds_gil"),
            *_integers("stack_id total_ns samples pid"),
        ],
        spooled=Spooled("stacks"),
        drawn=[],
    ),
    "stacks": TableSpec(
        "trace/stacks.parquet",
        [
            *_integers("stack_id"),
            *_columns(pa.list_(pa.string()), "functions files"),
            *_columns(pa.list_(pa.int64()), "lines"),
        ],
        spooled=Spooled("stacks"),
        drawn=[],
        identified_by=("stack_id",),
    ),
    "gc_pauses": TableSpec(
        "trace/gc_pauses.parquet",
        [*_TIMED, *_integers("generation collected step_id"), *_THREAD],
        spooled=Spooled("gc"),
        drawn=[
            Slices(
                "collections",
                default_name="garbage collection",
                colour="red",
                level=80,
                report_order=90,
            )
        ],
    ),
    "stops": TableSpec(
        "trace/stops.parquet",
        [*_TIMED, *_integers("pid"), *_RUN],
        spooled=Spooled("stacks"),
        drawn=[Slices("stops", (Place("process", "pid", "stops"),), default_name="stopped")],
    ),
    "system_events": TableSpec(
        "telemetry/system_events.parquet",
        [
            *_TIMED,
            *_integers(
                "pid cpu_user_ns cpu_system_ns run_queue_ns voluntary_switches "
                "involuntary_switches minor_faults major_faults read_bytes write_bytes "
                "throttled_ns throttled_periods rss_bytes threads host_busy_ns host_idle_ns "
                "host_iowait_ns host_steal_ns host_cpu_pressure_ns host_memory_pressure_ns "
                "host_io_pressure_ns host_available_bytes"
            ),
            *_RUN,
        ],
        spooled=Spooled("system"),
        drawn=[
            Counters(
                PROCESS,
                levels=("rss_bytes", "threads"),
                increases=_names(
                    "cpu_user_ns cpu_system_ns run_queue_ns throttled_ns throttled_periods "
                    "read_bytes write_bytes voluntary_switches involuntary_switches minor_faults "
                    "major_faults"
                ),
            ),
            Counters(
                HOST,
                levels=("host_available_bytes",),
                increases=_names(
                    "host_busy_ns host_idle_ns host_iowait_ns host_steal_ns host_cpu_pressure_ns "
                    "host_memory_pressure_ns host_io_pressure_ns"
                ),
            ),
        ],
    ),
    "cgroup_memory": TableSpec(
        "telemetry/cgroup_memory.parquet",
        [*_TIMED, *_integers("pid used_bytes limit_bytes"), *_RUN],
        spooled=Spooled("system"),
        drawn=[Counters(PROCESS, levels=("used_bytes", "limit_bytes"))],
    ),
    "os_events": TableSpec(
        "trace/os_events.parquet",
        [
            *_NAMED,
            *_texts("reason"),
            *_integers("cpu other_pid other_tid other_ns"),
            *_texts("other_name"),
            *_flags("unfinished"),
            *_THREAD,
        ],
        spooled=Spooled("os", has_many_processes=True),
        drawn=[
            Slices(
                "OS events",
                (Place("process", "pid", "OS events of thread", "tid"),),
                level=100,
                report_order=110,
                is_background=True,
            )
        ],
    ),
    "thread_events": TableSpec(
        "telemetry/thread_events.parquet",
        [
            *_TIMED,
            *_texts("source state"),
            *_integers(
                "cpu_ns system_ns run_queue_ns blocked_ns io_wait_ns hard_irq_ns soft_irq_ns "
                "fault_ns minor_faults major_faults voluntary_switches involuntary_switches "
                "migrations"
            ),
            *_THREAD,
        ],
        spooled=Spooled("os", has_many_processes=True),
        drawn=[],
    ),
    "gpu_events": TableSpec(
        "telemetry/gpu_events.parquet",
        [
            *_TIMED,
            *_integers("wall_ns device pid"),
            *_texts("source"),
            *_reals(_GPU_READINGS),
            *_integers("throttle_mask memory_used_bytes memory_total_bytes rank"),
            *_RUN,
        ],
        spooled=Spooled("telemetry"),
        drawn=[Counters(DEVICE, levels=_names(f"{_GPU_READINGS} throttle_mask memory_used_bytes"))],
        imported=Imported(is_instant=True, time_is_optional=True),
        is_host_wide=True,
    ),
    "gpu_activity": TableSpec(
        "telemetry/gpu_activity.parquet",
        [*_TIMED, *_integers("device pid rank"), *_texts("source"), *_reals(_GPU_ACTIVITY), *_RUN],
        spooled=Spooled("gpu_activity"),
        drawn=[Counters(DEVICE, means=_names(_GPU_ACTIVITY))],
        imported=Imported(is_instant=True, time_is_optional=True),
        is_host_wide=True,
    ),
    "gpu_errors": TableSpec(
        "telemetry/gpu_errors.parquet",
        [
            *_TIMED,
            *_integers("device pid rank"),
            *_texts("source kind"),
            *_integers("xid count"),
            *_RUN,
        ],
        spooled=Spooled("gpu_errors"),
        drawn=[
            Slices(
                "errors",
                (Place("GPU", "device", "errors"),),
                default_name="GPU error",
                colour="red",
                level=140,
                report_order=130,
            )
        ],
        is_host_wide=True,
    ),
    "devices": TableSpec(
        "telemetry/devices.parquet",
        [
            *_integers("device pid rank"),
            *_texts("source vendor name architecture pci_address"),
            *_integers("compute_units warp_size memory_bytes max_sclk_mhz"),
        ],
        spooled=Spooled("steps"),
        drawn=[],
        identified_by=("source", "device"),
    ),
    "kernels": TableSpec(
        "profiler/rocprof_kernels.parquet",
        [
            *_NAMED,
            *_texts("source op_type provider"),
            *_DEVICE_WORK,
            *_integers("queue dispatch_id graph_id"),
            *_integers("grid_x grid_y grid_z block_x block_y block_z"),
            *_integers("registers shared_bytes scratch_bytes"),
            *_texts("collective collective_type"),
            *_integers("collective_elements collective_ranks"),
            *_THREAD,
        ],
        spooled=Spooled("kernels", counts_as_dropped=True),
        drawn=[
            Slices(
                "kernels",
                (_NODE, _QUEUE, _STREAM),
                default_name="kernel",
                level=110,
                report_order=30,
            )
        ],
    ),
    "copies": TableSpec(
        "profiler/copies.parquet",
        [*_NAMED, *_texts("kind"), *_integers("size_bytes"), *_DEVICE_WORK, *_THREAD],
        spooled=Spooled("kernels"),
        drawn=[
            Slices(
                "copies", (_STREAM,), default_name="copy", colour="cyan", level=120, report_order=40
            )
        ],
    ),
    "kernel_windows": TableSpec(
        "profiler/kernel_windows.parquet",
        [*_TIMED, *_integers("cost_ns pid")],
        spooled=Spooled("steps"),
        drawn=[],
    ),
    "device_waits": TableSpec(
        "profiler/device_waits.parquet",
        [*_NAMED, *_integers("device stream correlation_id pid rank")],
        spooled=None,
        drawn=[
            Slices(
                "waits",
                (Place("GPU", "device", "waits of stream", "stream"),),
                default_name="wait",
                level=130,
                report_order=120,
                is_background=True,
            )
        ],
    ),
    "kernel_counters": TableSpec(
        "profiler/kernel_counters.parquet",
        [
            *_NAMED,
            *_reals("value"),
            *_texts("kernel"),
            *_integers("device dispatch_id correlation_id pid rank"),
        ],
        spooled=None,
        drawn=[],
        imported=Imported(time_is_optional=True),
    ),
    "statistics": TableSpec(
        "profiler/statistics.parquet",
        [*_texts("name kind"), *_integers("calls total_ns min_ns max_ns rank")],
        spooled=None,
        drawn=[],
    ),
    "runtime_calls": TableSpec(
        "trace/runtime_calls.parquet",
        [*_NAMED, *_texts("api"), *_integers("correlation_id operator_id"), *_THREAD],
        spooled=Spooled("kernels"),
        drawn=[Slices("runtime calls", colour="orange", level=70, report_order=80, launches=True)],
    ),
    "operators": TableSpec(
        "trace/operators.parquet",
        [
            *_NAMED,
            *_integers("operator_id"),
            *_texts("op_type provider"),
            *_texts("input_shapes input_types input_strides input_values output_shapes"),
            *_THREAD,
        ],
        spooled=None,
        drawn=[Slices("operators", colour="light blue", level=60, report_order=70)],
        imported=Imported(is_host_event=True),
    ),
    "modules": TableSpec(
        "trace/modules.parquet",
        [*_NAMED, *_THREAD],
        spooled=None,
        drawn=[Slices("modules", colour="purple", level=40, report_order=60)],
        imported=Imported(is_host_event=True),
    ),
    "python_calls": TableSpec(
        "trace/python_calls.parquet",
        [*_NAMED, *_THREAD],
        spooled=None,
        drawn=[
            Slices("Python calls", colour="slate", level=50, report_order=140, is_background=True)
        ],
        imported=Imported(is_host_event=True),
    ),
    "kernel_groups": TableSpec(
        "attribution/kernel_groups.parquet",
        [
            *_texts("fingerprint short_name family precision library"),
            *_columns(pa.list_(pa.string()), "names"),
            *_integers("calls total_ns"),
            *_texts("case"),
        ],
        spooled=None,
        drawn=[],
    ),
    "op_to_kernel_map": TableSpec(
        "attribution/op_to_kernel_map.parquet",
        [
            *_NAMED,
            *_integers("own_ns rank pid correlation_id"),
            *_texts("call"),
            *_flags("replayed"),
            *_texts("operator"),
            *_integers("operator_row"),
            *_texts("layer provider"),
            *_integers("partition"),
            *_texts("fused_node"),
            *_columns(pa.list_(pa.string()), "nodes"),
            *_columns(pa.list_(pa.int64()), "node_ids"),
            *_texts("link case"),
        ],
        spooled=None,
        drawn=[],
    ),
    "graph_nodes": TableSpec("model/graph_nodes.parquet", _GRAPH_NODE, spooled=None, drawn=[]),
    "optimized_nodes": TableSpec(
        "model/optimized_nodes.parquet",
        [*_GRAPH_NODE, *_integers("pid"), *_texts("compiled_into")],
        spooled=None,
        drawn=[],
    ),
    "node_shapes": TableSpec(
        "model/node_shapes.parquet",
        [
            *_texts("case"),
            *_integers("pid node_id"),
            *_texts("name op_type input_shapes input_types output_shapes output_types"),
            *_columns(pa.list_(pa.bool_()), "input_is_weight"),
        ],
        spooled=None,
        drawn=[],
    ),
    "graph_edges": TableSpec(
        "model/graph_edges.parquet",
        [*_texts("model"), *_integers("source_node_id target_node_id"), *_texts("tensor")],
        spooled=None,
        drawn=[],
    ),
}

# The tables that are assembled from a spool.
SPOOLED = {name: spec.spooled for name, spec in TABLES.items() if spec.spooled}

# The `source` of kernels that are really the nodes that ONNX Runtime executed.
NODE_SOURCE = "onnxruntime-node"
# In `kernel_counters`: how long a dispatch took, if its run is not the one on the timeline.
DURATION_COUNTER = "duration_ns"


def spec_of(name: str) -> TableSpec:
    if name not in TABLES:
        raise AcoError(f"there is no table named {name!r}", closest(name, list(TABLES)))
    return TABLES[name]
