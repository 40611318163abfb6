import csv
import gzip
import zlib
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket
from support import corpus
from support.built_databases import found

from aco.errors import AcoError
from aco.ingest.readers.perfetto import looks_like_trace

RUN = "rocprofv3/matmul-csv-and-pftrace"
TRACE = f"{RUN}/output_results.pftrace"
BEGIN, END, INSTANT = 1, 2, 3
VALUE_FIELDS = {int: "uint_value", float: "double_value", str: "string_value"}


def read(content):
    Path("trace").write_bytes(content)
    return corpus.read("trace")


def trace(*packets):
    process = {"track_descriptor": {"uuid": 1, "process": {"pid": 70, "cmdline": ["secret"]}}}
    return Trace(
        packet=[TracePacket(**fields) for fields in (process, *packets)]
    ).SerializeToString()


def track(uuid, name):
    return {"track_descriptor": {"uuid": uuid, "parent_uuid": 1, "name": name}}


def event(type, category, name, uuid, **annotations):
    listed = [
        {"name": key, VALUE_FIELDS[value.__class__]: value} for key, value in annotations.items()
    ]
    fields = {"type": type, "categories": [category], "name": name, "track_uuid": uuid}
    return {"track_event": fields | {"debug_annotations": listed}}


def csv_events(name, label):
    with corpus.path(f"{RUN}/output_{name}_trace.csv").open() as stream:
        keys = ("Start_Timestamp", "End_Timestamp", "Correlation_Id")
        return [(row[label], *(int(row[key]) for key in keys)) for row in csv.DictReader(stream)]


@pytest.mark.parametrize("name", corpus.names("rocprofv3-pftrace"))
def test_a_trace_gives_exactly_its_expected_values(name):
    expected, reading = corpus.expected(name), corpus.read(corpus.path(name))
    assert (reading.format.name, reading.warnings, reading.unreadable) == (
        expected["format"],
        [],
        0,
    )
    totals = corpus.kernel_totals(corpus.table(reading, "kernels"))
    assert totals == {key: expected[key] for key in totals}
    assert found(reading, "kernels", "name") == [(expected["top_kernel"]["name"],)]
    assert reading.rows["copies"] == expected["memcpy_count"]


def test_a_trace_agrees_with_the_csv_files_of_the_same_run():
    reading, columns = corpus.read(corpus.path(TRACE)), "name start_ns end_ns correlation_id"
    calls = csv_events("hip_api", "Function") + csv_events("hsa_api", "Function")
    assert sorted(found(reading, "runtime_calls", columns)) == sorted(calls)
    assert found(reading, "copies", columns) == csv_events("memory_copy", "Direction")
    assert found(reading, "copies", "kind device")[1:] == [
        ("host_to_device", 1),
        ("device_to_host", 1),
    ]
    assert found(reading, "kernels", "device queue pid tid correlation_id grid_x block_x") == [
        (1, 1, 11789, 11789, 650, 1032 * 520 // 64, 64)
    ]
    assert reading.facts.wall_offset_ns == 1777595953061296093 - 3271263693607


@pytest.mark.parametrize("packing", ["gzip", "zlib", "zstd"])
def test_compression_changes_nothing(packing):
    plain = corpus.path(TRACE).read_bytes()
    packed = {
        "gzip": gzip.compress(plain),
        "zlib": Trace(packet=[{"compressed_packets": zlib.compress(plain, 0)}]).SerializeToString(),
        "zstd": trace({"zstd_compressed_packets": pa.compress(plain, "zstd", asbytes=True)}),
    }
    assert read(packed[packing]).rows == {"runtime_calls": 729, "copies": 3, "kernels": 1}


def test_the_newer_layout_has_streams_named_agents_counters_and_markers():
    launch = {"agent": "Agent-2", "corr_id": 5, "tid": 71, "VGPR_Count": 32, "Accum_VGPR_Count": 4}
    reading = read(
        trace(
            track(2, 'STREAM [" 3 "] '),
            event(BEGIN, "kernel_dispatch", "a", 2, begin_ns=10, end_ns=20, SQ_WAVES=8.0, **launch),
            event(BEGIN, "kernel_dispatch", "b", 2, begin_ns=18, end_ns=25, stream_ID=4, **launch),
            event(END, "", "", 2) | {"timestamp": 20},
            event(END, "", "", 2) | {"timestamp": 25},
            event(BEGIN, "marker_api", "decode", 1, begin_ns=1, end_ns=30, tid=71),
            event(INSTANT, "marker_api", "token", 1, begin_ns=9, end_ns=9, tid=71),
            event(BEGIN, "rccl_api", "ncclAllReduce", 1, begin_ns=2, end_ns=3),
            event(BEGIN, "scratch_memory", "alloc", 1, begin_ns=2, end_ns=3),
        )
    )
    assert found(reading, "kernels", "name start_ns end_ns device stream pid tid registers") == [
        ("a", 10, 20, 2, 3, 70, 71, 36),
        ("b", 18, 25, 2, 4, 70, 71, 36),
    ]
    assert found(reading, "kernel_counters", "name kernel value") == [("SQ_WAVES", "a", 8.0)]
    assert found(reading, "spans", "name start_ns end_ns") == [("decode", 1, 30)]
    assert found(reading, "marks", "name start_ns") == [("token", 9)]
    assert found(reading, "runtime_calls", "api") == [("rccl",)]
    assert reading.left_out == {"scratch_memory": 1}


def test_slices_without_annotations_use_their_sequences_defaults_and_clock():
    clocks = [
        {"clock_id": 6, "timestamp": 5000},
        {"clock_id": 64, "timestamp": 1, "is_incremental": True, "unit_multiplier_ns": 1000},
    ]
    defaults = {"timestamp_clock_id": 64, "track_event_defaults": {"track_uuid": 2}}
    begin = {"track_event": {"type": BEGIN, "name_iid": 1, "category_iids": [1]}}

    def names(name):
        entries = {"event_names": name, "event_categories": "kernel_dispatch"}
        return {"interned_data": {key: [{"iid": 1, "name": text}] for key, text in entries.items()}}

    reading = read(
        trace(
            track(2, "COMPUTE AGENT [4] QUEUE [0] (GPU)"),
            {"clock_snapshot": {"clocks": clocks}, "trace_packet_defaults": defaults}
            | names("ours"),
            {"trusted_packet_sequence_id": 9, "sequence_flags": 1} | names("another writer's"),
            begin | {"timestamp": 2},
            {"track_event": {"type": END}, "timestamp": 3},
            begin | {"timestamp": 1},
        )
    )
    assert found(reading, "kernels", "name start_ns end_ns device") == [("ours", 7000, 10000, 4)]
    assert reading.unreadable == 1


def test_a_cut_off_trace_gives_its_whole_events_and_a_warning():
    whole = Trace.FromString(corpus.path(TRACE).read_bytes()).packet[:1001]
    reading = read(Trace(packet=whole).SerializeToString()[:-3])
    assert reading.rows == {"runtime_calls": sum(p.track_event.type == BEGIN for p in whole[:-1])}
    assert "is cut off" in reading.warnings[0]


def test_a_full_buffer_is_reported():
    stats = {"trace_stats": {"buffer_stats": [{"chunks_discarded": 3}]}}
    reading = read(trace(event(BEGIN, "hip_api", "hipFree", 1, begin_ns=1, end_ns=2), stats))
    assert "--perfetto-buffer-size" in reading.warnings[0]


def test_another_producers_trace_is_refused_with_the_reason():
    with pytest.raises(AcoError, match="none of rocprofv3's events"):
        read(trace(event(INSTANT, "toplevel", "RunTask", 1) | {"timestamp": 5}))


@given(st.binary(min_size=64) | st.text(" \n\t\r,:0123456789abjzJZ2").map(str.encode))
def test_other_content_is_not_taken_for_a_trace(content):
    assert not looks_like_trace(content)
    assert not looks_like_trace(b"\n" + content)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.integers(2000, 97000), st.integers(0, 255), max_size=30))
def test_damage_gives_rows_or_a_clear_error(changes):
    content = bytearray(corpus.path(TRACE).read_bytes())
    for place, value in changes.items():
        content[place % len(content)] = value
    try:
        assert 0 < sum(read(content).rows.values()) <= 733 + len(changes)
    except AcoError as error:
        assert "Perfetto trace" in str(error)  # noqa: PT017


def test_a_trace_of_many_chunks_gives_every_slice_once():
    one = [event(BEGIN, "hip_api", "hipFree", 1, begin_ns=1, end_ns=3), event(END, "", "", 1)]
    reading = read(trace() + Trace(packet=one).SerializeToString() * 70_000)
    assert (reading.rows["runtime_calls"], reading.unreadable, reading.warnings) == (70_000, 0, [])


def test_a_track_that_is_its_own_parent_has_no_process():
    looped = {"track_descriptor": {"uuid": 2, "parent_uuid": 2}}
    reading = read(trace(looped, event(INSTANT, "marker_api", "token", 2, begin_ns=9)))
    assert found(reading, "marks", "name pid") == [("token", None)]


@pytest.mark.full
def test_slices_that_never_end_are_limited():
    begin = Trace(packet=[event(BEGIN, "hip_api", "hipFree", 1)]).SerializeToString()
    with pytest.raises(AcoError, match="512 MiB of names, tracks, and slices"):
        read(trace() + begin * 2_100_000)


def test_an_event_whose_counter_has_a_huge_name_is_damaged():
    kernels = [
        event(BEGIN, "kernel_dispatch", "k", 1, begin_ns=1, end_ns=2, **{"c" * size: 1.0})
        for size in (1024, 1025)
    ]
    reading = read(trace(*kernels))
    assert (reading.rows["kernel_counters"], reading.unreadable) == (1, 1)
