"""aco.asgi under Uvicorn: its P95 against the client's, with the loop blocked three times"""

import asyncio
import gc
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time

import numpy as np

import aco
from benchmarks.harness import ROOT, best_of_interleaved, note, target

REQUESTS, PER_SECOND, BLOCKING = 500, 100, (100, 250, 400)


def make_app():
    from fastapi import FastAPI

    app = FastAPI()

    @app.get("/block")
    async def block():
        time.sleep(0.4)

    @app.get("/items/{number}")
    async def item(number: int):
        await asyncio.sleep(0.005)

    @app.get("/empty")
    async def empty():
        pass

    return app


async def client_times_ns(address):
    """Requests are sent on a schedule, whether or not earlier ones have been answered."""

    async def timed(path, delay):
        await asyncio.sleep(delay)
        start_ns = time.monotonic_ns()
        reader, writer = await asyncio.open_connection(*address)
        writer.write(f"GET {path} HTTP/1.1\r\nHost: bench\r\n\r\n".encode())
        await reader.readuntil(b"null")
        writer.close()
        return time.monotonic_ns() - start_ns

    await timed("/empty", 0)
    paths = ["/block" if number in BLOCKING else f"/items/{number}" for number in range(REQUESTS)]
    return await asyncio.gather(*(timed(path, n / PER_SECOND) for n, path in enumerate(paths)))


def compare_with_client(loop):
    # A full collection stops the client for 40 ms, which it would take for the server's.
    gc.freeze()
    with tempfile.TemporaryDirectory() as out, socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "benchmarks.asgi", loop, str(listener.fileno())]
        variables = os.environ | {"ACO_OUT": out}
        with subprocess.Popen(
            command, pass_fds=[listener.fileno()], env=variables, cwd=ROOT
        ) as server:
            try:
                at_client = asyncio.run(client_times_ns(listener.getsockname()))
            finally:
                server.send_signal(signal.SIGTERM)
        query = "SELECT end_ns - start_ns AS ns FROM steps WHERE name <> 'GET /empty'"
        recorded = aco.sql(query, out)["ns"].to_numpy()
    assert len(recorded) == REQUESTS
    client_ms, own_ms = (np.percentile(times, [50, 95]) / 1e6 for times in (at_client, recorded))
    for title, client, own in zip(("median", "P95"), client_ms, own_ms, strict=True):
        note(f"{loop}: {title} at the client, and in aco", f"{client:.1f}, {own:.1f} ms")
    error = 100 * abs(own_ms[1] / client_ms[1] - 1)
    target(f"{loop}: difference in P95", error, "%", at_most=5, digits=1)


def cost_of_a_request():
    async def ignore(_=None):
        pass

    async def requests(app, count):
        for _ in range(count):
            scope = {"type": "http", "method": "GET", "path": "/empty", "query_string": b""}
            await app(scope | {"headers": [(b"x-request-id", b"7f3")]}, ignore, ignore)

    app = make_app()
    with tempfile.TemporaryDirectory() as out, aco.record(out), asyncio.Runner() as runner:
        best = best_of_interleaved(
            {
                name: (200, lambda count, own=own: runner.run(requests(own, count)))
                for name, own in (("bare", app), ("wrapped", aco.asgi(app)))
            },
            rounds=20,
        )
    note("an empty FastAPI request, without a server", f"{best['bare'] / 1000:.1f} µs")
    note("what aco.asgi adds to it", f"{(best['wrapped'] - best['bare']) / 1000:.1f} µs")


def run():
    for loop in ("asyncio", "uvloop"):
        compare_with_client(loop)
    cost_of_a_request()


if __name__ == "__main__":
    import uvicorn

    config = uvicorn.Config(aco.asgi(make_app()), loop=sys.argv[1], log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
