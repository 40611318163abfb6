"""Reading a session's stack samples, for tests and benchmarks."""

from collections import Counter


def samples(session, **wanted):
    """Samples in order of time, each with its `frames` (innermost first), `ns` and `step` name."""
    stacks = {
        row["stack_id"]: list(zip(row["functions"], row["files"], row["lines"], strict=True))
        for row in session.table("stacks").to_pylist()
    }
    names = {
        row["step_id"]: row["name"]
        for table in ("steps", "open_steps")
        for row in session.table(table).select(["step_id", "name"]).to_pylist()
    }
    found = [
        row
        | {
            "frames": stacks[row["stack_id"]],
            "functions": [frame[0] for frame in stacks[row["stack_id"]]],
            "ns": row["end_ns"] - row["start_ns"],
            "step": names.get(row["step_id"]),
        }
        for row in session.table("stack_samples").sort_by("start_ns").to_pylist()
    ]
    return [row for row in found if all(row[key] == value for key, value in wanted.items())]


def own_times(rows):
    """Nanoseconds by innermost function."""
    times = Counter()
    for row in rows:
        times[row["functions"][0]] += row["ns"]
    return times
