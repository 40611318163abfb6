"""Sessions with samples of stacks and with attributes, built by hand. Times are in milliseconds."""

from support.scheduling import MAIN, MS, timed

PYTHON = "/usr/lib/python3.12"
PACKAGES = "/srv/venv/lib/python3.12/site-packages"
HANDLER = [("handle", "/srv/app/api.py", 12), ("<module>", "/srv/app/api.py", 90)]
LOOP = [("_run", f"{PYTHON}/asyncio/events.py", 88), ("<module>", "/srv/app/api.py", 90)]
PREDICT = [("predict", "/srv/app/model.py", 7), *HANDLER]
REDACT = [("sub", f"{PYTHON}/re/__init__.py", 186), ("redact", "/srv/app/clean.py", 31), *HANDLER]
AWAITS = [("sleep", f"{PYTHON}/asyncio/tasks.py", 665), ("fetch", "/srv/app/store.py", 20)]
BLOCKS = [("load", "/srv/app/store.py", 44), HANDLER[0], *LOOP]


class Sampled:
    """Gathers the tables of a session."""

    def __init__(self):
        self.tables = {"steps": [], "stack_samples": [], "stacks": [], "attributes": []}
        self._ids = {}

    def step(self, start, end, tid=MAIN, name="request", items=None, **attributes):
        """Adds a step, which is an open one if `end` is None. Returns its id."""
        step_id = len(self.tables["steps"]) + len(self.tables.get("open_steps", [])) + 1
        row = timed(start, end or start, tid, name=name, step_id=step_id, items=items)
        if end is None:
            self.tables.setdefault("open_steps", []).append(row | {"end_ns": None})
        else:
            self.tables["steps"].append(row)
        columns = {str: "text_value", int: "int_value", float: "float_value", bool: "bool_value"}
        for key, value in attributes.items():
            values = (
                {columns[type(value)]: value} | {"int_value": int(value)}
                if type(value) is bool
                else {columns[type(value)]: value}
            )
            self.tables["attributes"].append(
                timed(start, start, tid, step_id=step_id, key=key, **values)
            )
        return step_id

    def samples(self, start, end, stack, step_id=None, state="running", tid=MAIN, **columns):
        """Adds a sample for every 2 ms. By default the thread never waits for a CPU."""
        if tuple(stack) not in self._ids:
            self._ids[tuple(stack)] = stack_id = -7 * len(self._ids) - 1
            lists = dict(
                zip(("functions", "files", "lines"), zip(*stack, strict=True), strict=True)
            )
            self.tables["stacks"].append({"stack_id": stack_id} | lists)
        columns = {"role": "step", "holds_gil": state == "running"} | columns
        columns |= {"stack_id": self._ids[tuple(stack)], "step_id": step_id, "state": state}
        for at in range(start, end, 2):
            length_ns = min(2, end - at) * MS
            clocks = {"cpu_ns": length_ns * (state == "running")}
            clocks["unhindered_ns"] = length_ns * (not columns.get("wants_gil"))
            self.tables["stack_samples"].append(
                timed(at, min(at + 2, end), tid, **clocks | columns)
            )

    def usual_steps(self, count=40, stack=PREDICT, state="running", **attributes):
        """Adds steps of 8 ms, one every 10 ms from time 0."""
        for start in range(0, 10 * count, 10):
            step_id = self.step(start, start + 8, request_id=f"r{start}", **attributes)
            self.samples(start, start + 8, stack, step_id, state)
        return self
