import json
from pathlib import Path

import pytest
from support import corpus
from support.json_samples import rows
from support.made_cases import made
from support.other_tools import XLA_GPU, XPLANE, as_field, xla_json, xplane
from support.traces import imported

from aco import AcoError
from aco.ingest import limits
from aco.ingest.readers.xla.messages import message_classes


def saved(planes, form, host="vm"):
    path = Path("run", f"{host}.{form}")
    path.parent.mkdir(exist_ok=True)
    is_json = form == "trace.json"
    path.write_bytes(json.dumps(xla_json(planes)).encode() if is_json else xplane(planes))
    return path


def test_a_recorded_profile_has_the_totals_that_xprof_gives():
    reading = corpus.read(made("../recorded/gpu_worker.xplane.pb"))
    totals = corpus.kernel_totals(corpus.table(reading, "kernels"))
    # From the kernel_stats and overview_page tools of xprof 2.24.4.
    assert (totals["kernel_count"], totals["kernel_sum_ns"]) == (1330, 29_690_748)
    assert [end - start for start, end in rows(reading, "steps", "start_ns end_ns")] == [21_310_352]


@pytest.mark.parametrize("form", ["xplane.pb", "trace.json"])
def test_kernels_lead_to_their_hlo_operators_layers_and_steps(form):
    session = imported(saved(XLA_GPU, form))
    (step,) = session.table("steps").to_pylist()
    assert (step["name"], step["step_number"], step["device_end_ns"]) == ("serve", 4, 14_000)
    first = session.table("kernels").to_pylist()[0]
    wanted = {"device": 1, "stream": 14, "grid_z": 4, "shared_bytes": 12, "launch_ns": 2000}
    assert first | wanted == first
    links = session.table("op_to_kernel_map").select(["operator", "layer", "replayed"])
    assert [tuple(row.values()) for row in links.to_pylist()] == [
        ("dot.1", "jit(f)/mlp", False),
        ("add.2", None, True),
        ("tanh.3", None, True),
    ]
    copies = session.table("copies").select(["kind", "size_bytes"])
    assert copies.to_pylist() == [{"kind": "host_to_device", "size_bytes": 64}]


def test_a_run_s_folder_counts_each_host_once():
    for host in ("a", "b"):
        saved(XLA_GPU, "xplane.pb", host)
        saved(XLA_GPU, "trace.json", host)
    assert imported("run").table("kernels")["rank"].to_pylist() == [0, 0, 0, 1, 1, 1]


def test_on_a_tpu_a_loop_is_not_counted_beside_its_body():
    operators = [("while.1", 10, 80, {}), ("fusion.2", 20, 30, {}), ("fusion.3", 50, 30, {})]
    planes = {"/device:TPU:0": {"XLA Ops": operators, "Steps": [("7", 10, 90, {})]}}
    summary = imported(saved(planes, "xplane.pb")).summary()
    assert (summary.kernels.total_ns, summary.steps.device_median_ns) == (60, 60)


def test_a_cut_off_profile_keeps_its_whole_planes():
    path = saved(XLA_GPU, "xplane.pb")
    path.write_bytes(path.read_bytes()[:-9])
    reading = corpus.read(path)
    assert (reading.rows["steps"], reading.rows["kernels"]) == (1, 0)
    assert "cut off" in reading.warnings[0]


def test_jax_on_the_cpu_has_steps_and_operators():
    reading = corpus.read(made("jax_cpu.trace.json.gz"))
    assert rows(reading, "steps", "step_number") == [0, 1, 2]
    assert sorted(rows(reading, "operators", "name")) == ["wrapped_tanh"] * 3 + ["ynn_fusion"] * 3


def test_tensorflow_s_timeline_counts_each_kernel_once():
    summary = imported(made("../recorded/tensorflow_timeline.json")).summary()
    assert (summary.kernels.count, summary.kernels.total_ns, summary.steps.count) == (
        38,
        719_000,
        1,
    )
    assert summary.attribution.operator_ns == 719_000


def test_python_calls_do_not_count_towards_the_limit_on_events(monkeypatch):
    monkeypatch.setattr(limits, "MAX_XLA_EVENTS", 10)
    calls = [("$model.py:12 forward", 10 * number, 5, {}) for number in range(50)]
    reading = corpus.read(saved({"/host:CPU": {"python": calls}}, "xplane.pb"))
    assert rows(reading, "python_calls", "name") == ["model.py(12): forward"] * 50
    spans = [("span", 10 * number, 5, {}) for number in range(11)]
    with pytest.raises(AcoError, match="limit of 10 events"):
        corpus.read(saved({"/host:CPU": {"python": spans}}, "xplane.pb"))


def test_a_line_that_is_longer_than_a_batch_is_read_whole():
    plane = message_classes(XPLANE)["Plane"](name=b"/host:CPU")
    plane.events.add(key=1).value.name = b"span"
    line = plane.lines.add(id=1, timestamp_ns=100, display_id=7)
    for number in range(70_000):
        line.events.add(kind=1, offset_ps=number * 10_000 + 499, duration_ps=1500)
    Path("long.xplane.pb").write_bytes(as_field(plane.SerializeToString()))
    found = rows(corpus.read("long.xplane.pb"), "spans", "tid start_ns end_ns")
    assert found == [(7, start, start + 2) for start in range(100, 700_100, 10)]
