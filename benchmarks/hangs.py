"""How soon the daemon announces a hang of millisecond steps, under its default thresholds"""

import sys
import time

from benchmarks.harness import ROOT, note, target

# What the client is told to do, and the function that it is then stuck in.
FAULTS = {
    "a deadlock": ("deadlock()", "transfer"),
    "a deadlock in the first step of its name": ("deadlock('new')", "transfer"),
    "a regular expression that holds the GIL for ever": ("hold_the_gil()", "redact"),
}


def run():
    sys.path.insert(0, str(ROOT / "tests"))
    from support.running_daemon import running_daemon

    named = 0
    with running_daemon(triggers="hang") as daemon:
        streamer = daemon.client("stream")
        streamer.trouble("warm_up()")
        streamer.trouble("in_background('stream', 10**6, 0.5)")
        for fault, (call, function) in FAULTS.items():
            client = daemon.client(fault)
            client.trouble("warm_up()")
            began, began_ns = time.monotonic(), time.time_ns()
            client.trouble(call, waits=False)
            notice = daemon.wait_for_incident(fault, "hang")
            target(f"{fault}: announced after", time.monotonic() - began, " s", at_most=15)
            note("and found after", f"{(notice.wall_ns - began_ns) / 1e9:.2f} s")
            named += [frame["function"] for frame in notice.code] == [function]
            client.process.kill()
        target("of those, with the right function", named, at_least=len(FAULTS), digits=0)
        false_alarms = daemon.status().own.incidents["hang"] - len(FAULTS)
        target("hangs of a stream that was open all the while", false_alarms, at_most=0, digits=0)
