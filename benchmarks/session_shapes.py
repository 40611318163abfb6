"""Long sessions of unusual shapes, written as tables. Recording some of them would take hours.

python -m benchmarks.session_shapes FOLDER SHAPE ROWS
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from aco.store.bundle import writing_tables
from aco.store.metadata import Collector, Metadata, write_metadata

PID, ROWS_A_BATCH, SAMPLE_NS = 70_000, 1 << 17, 100_000_000


@dataclass(frozen=True)
class Shape:
    # The spans or kernels of each step.
    parts: int
    table: str = "spans"
    threads: int = 1
    # The parts run on threads that have no steps.
    on_a_pool: bool = False
    # Each step has two attributes, and one step in this many a sample of its stack.
    steps_a_sample: int = 0


SHAPES = {
    "long-steps": Shape(parts=2_500_000),
    "bare-steps": Shape(parts=0),
    "one-span-steps": Shape(parts=1),
    "threads": Shape(parts=10, threads=200, steps_a_sample=1),
    "pool": Shape(parts=10, threads=8, on_a_pool=True),
    "attributes": Shape(parts=1, threads=4, steps_a_sample=50),
    "kernels": Shape(parts=500, table="kernels"),
}


def labels(stem, codes, count):
    names = [f"{stem}_{number}" for number in range(count)]
    return pa.DictionaryArray.from_arrays((codes % count).astype(np.int32), names)


def write_session(folder, shape, rows):
    """`rows` counts the parts, or the steps if they have none."""
    chance, parts = np.random.default_rng(0), max(shape.parts, 1)
    folder.mkdir(parents=True)
    collectors = dict.fromkeys(("steps", "spans", "os", shape.table), Collector("on"))
    write_metadata(folder, Metadata(folder.name, "recording", "complete", collectors=collectors))
    parts = min(parts, rows)
    step_count, steps_a_batch = rows // parts, max(ROWS_A_BATCH // parts, 1)
    first_ns = now_ns = 10**12
    with writing_tables(folder) as writer:

        def write(table, starts, ends, **columns):
            columns = {"start_ns": starts, "end_ns": ends, "pid": PID} | columns
            for name, value in columns.items():
                if isinstance(value, int | str):
                    columns[name] = pa.repeat(value, len(starts))
            writer.append(table, pa.table(columns))

        for first in range(0, step_count, steps_a_batch):
            numbers = np.arange(first, min(first + steps_a_batch, step_count))
            # One step in ten takes over twice as long as usual.
            slots = (20_000 * chance.lognormal(0, 0.55, len(numbers))).astype(np.int64) + 1000
            ends = now_ns + np.cumsum(slots * parts + 500)
            starts, now_ns = ends - slots * parts, ends[-1]
            ids, tids = (
                numbers * (parts + 1) + 1,
                PID + chance.integers(0, shape.threads, len(numbers)),
            )
            own = {"step_id": ids, "tid": PID if shape.on_a_pool else tids}
            on_gpu = {"device_end_ns": ends} if shape.table == "kernels" else {}
            name, failed = labels("step", numbers // 7 % 4 // 3, 2), numbers < 0
            write("steps", starts, ends, name=name, failed=failed, **own, **on_gpu)
            if shape.steps_a_sample:
                texts = pa.array(chance.integers(0, 2**48, len(ids))).cast(pa.string())
                write("attributes", starts, starts, key="request_id", text_value=texts, **own)
                write(
                    "attributes", starts, starts, key="prompt_tokens", int_value=slots // 99, **own
                )
                kept = slice(None, None, shape.steps_a_sample)
                sample = {key: value[kept] for key, value in own.items()}
                sample |= {"stack_id": slots[kept] % 500, "state": "running", "role": "step"}
                write("stack_samples", starts[kept], ends[kept], holds_gil=True, **sample)
            for offset in range(0, len(ids) * shape.parts, ROWS_A_BATCH):
                index = np.arange(offset, min(offset + ROWS_A_BATCH, len(ids) * parts))
                step, place = np.divmod(index, parts)
                begins = starts[step] + place * slots[step]
                finishes = begins + chance.integers(400, slots[step])
                part_ids = ids[step] + 1 + place
                part = {"step_id": ids[step], "tid": tids[step] + shape.on_a_pool}
                if shape.table == "kernels":
                    part |= {"name": labels("kernel", place, 200), "device": 0, "stream": 7}
                    part |= {"launch_ns": begins, "correlation_id": part_ids}
                    begins = begins + 200
                else:
                    # A step's first span is around all its others.
                    finishes = np.where(place == 0, ends[step], finishes)
                    part |= {"name": labels("span", place, 12), "span_id": part_ids}
                    part |= {"parent_id": pa.array(ids[step] + 1, mask=place == 0)}
                write(shape.table, begins, finishes, **part)

        moments = np.linspace(first_ns, now_ns, (now_ns - first_ns) // SAMPLE_NS + 2, dtype=int)
        for tid in range(PID, PID + shape.threads + shape.on_a_pool):
            # The threads wait for a CPU so much that the steps are searched for heavy ones.
            waits = chance.integers(0, SAMPLE_NS // 4, len(moments) - 1) // shape.threads
            totals = {"cpu_ns": np.diff(moments) // shape.threads - waits, "run_queue_ns": waits}
            write("thread_events", moments[:-1], moments[1:], tid=tid, source="proc", **totals)
        pauses = moments[:-1:10]
        write("gc_pauses", pauses, pauses + 6_000_000, tid=PID)
        if shape.steps_a_sample:
            functions = [[f"work_{number}", "main"] for number in range(500)]
            frames = {
                "functions": functions,
                "files": [["app.py"] * 2] * 500,
                "lines": [[3, 9]] * 500,
            }
            writer.append("stacks", pa.table({"stack_id": np.arange(500)} | frames))


if __name__ == "__main__":
    write_session(Path(sys.argv[1]), SHAPES[sys.argv[2]], int(sys.argv[3]))
