"""20 minutes of clients that come, leave and are killed, with fast rotation and a small lake

Four run at a time, and every 3 s one is replaced. Their version label changes, and every fifth is
killed. Growth is from the second quarter to the last, once the flight recorders are full.
"""

import signal
import sys
import time
from collections import deque
from statistics import median

import psutil

from aco.daemon.folders import size_bytes
from benchmarks.harness import ROOT, note, target

CLIENTS, CHURN_S, CAP_MB = 4, 3, 10


def run(seconds=1200):
    sys.path.insert(0, str(ROOT / "tests"))
    from support.running_daemon import running_daemon

    settings = {"rotate": "15s", "max_size": f"{CAP_MB}MB", "incidents_per_hour": 120}
    with running_daemon(probes="auto", **settings) as daemon:
        process, clients, samples = psutil.Process(daemon.process.pid), deque(), []
        began = time.monotonic()
        while time.monotonic() - began < seconds:
            number = len(samples)
            clients.append(daemon.client(f"service {number % 2}", ACO_VERSION=str(number // 10)))
            clients[-1].do("forever(0.01)")
            if len(clients) > CLIENTS and number % 5 == 0:
                clients.popleft().process.kill()
            elif len(clients) > CLIENTS:
                clients.popleft().leave()
            if number % 50 == 49:
                daemon.process.send_signal(signal.SIGHUP)
            time.sleep(CHURN_S)
            assert daemon.get("/metrics")[0] == 200
            held = process.memory_info().rss, process.num_fds(), process.num_threads()
            samples.append((*held, size_bytes(daemon.lake)))
        own = daemon.status().own
        daemon.stop()

    memory, descriptors, threads, disk = zip(*samples, strict=True)
    quarter = len(samples) // 4

    def growth(values):
        return max(median(values[-quarter:]) - median(values[quarter : 2 * quarter]), 0)

    note("clients", f"{len(samples):,}")
    note("incidents", f"{sum(own.incidents.values()):,}")
    note("sessions deleted", f"{own.sessions_removed:,}")
    note("most resident memory", f"{max(memory) / 1e6:.0f} MB")
    target("growth of memory", growth(memory) / 1e6, " MB", at_most=2, digits=1)
    target("growth of descriptors", growth(descriptors), at_most=2, digits=0)
    target("growth of threads", growth(threads), at_most=1, digits=0)
    target("most disk space", max(disk) / 1e6, " MB", at_most=CAP_MB, digits=1)
    target("records dropped", sum(own.dropped.values()), at_most=0, digits=0)
    target("tasks that failed", sum(own.failures.values()), at_most=0, digits=0)
