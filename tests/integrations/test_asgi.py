import asyncio
import re
import socket
import time
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen

import pytest
from fastapi import APIRouter, BackgroundTasks, FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route
from support.programs import only_session, paths, rows, wait_for, write_program

import aco
from aco.api.session import bundle_of
from aco.store.attributes import step_attributes

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


async def request(app, line, **headers):
    """What the application sends for a request such as "GET /items/3"."""
    method, path = line.split()
    pairs = [(name.replace("_", "-").encode(), text.encode()) for name, text in headers.items()]
    scope = {"type": "http", "method": method, "path": path, "headers": pairs, "query_string": b""}
    sent, received = [], asyncio.Queue()
    received.put_nowait({"type": "http.request"})

    async def send(message):
        sent.append(message)

    await app(scope, received.get, send)
    return sent


def call(app, line, **headers):
    return asyncio.run(request(app, line, **headers))


def steps(session, table="steps"):
    found = rows(session, table)
    attributes = step_attributes(bundle_of(session), [row["step_id"] for row in found])
    return [row | attributes[row["step_id"]] for row in found]


def shop():
    app, users, admin = FastAPI(), APIRouter(prefix="/users/{user}"), FastAPI()

    @app.get("/items/{number}")
    def item(number: int):
        with aco.span("lookup"):
            aco.annotate(number=number)

    @users.post("/orders")
    async def order(user: str):
        raise HTTPException(503)

    @admin.get("/crash")
    async def crash():
        raise KeyError("planted")

    app.include_router(users, prefix="/v1")
    app.mount("/admin", admin)
    return app


@pytest.mark.parametrize("as_middleware", [False, True])
def test_a_request_is_a_step_named_by_its_route(recording, as_middleware):
    app = shop()
    if as_middleware:
        app.add_middleware(aco.asgi)
    else:
        app = aco.asgi(app)
    traceparent = f"00-{TRACE_ID}-00f067aa0ba902b7-01"
    call(app, "GET /items/3", x_request_id="7f3", traceparent=traceparent)
    for line in ("POST /v1/users/ann/orders", "PUT /items/4", "GET /no/such/1", "BREW /items/5"):
        call(app, line, traceparent="malformed")
    with pytest.raises(KeyError, match="planted"):
        call(app, "GET /admin/crash")
    first, *_ = found = steps(recording.session)
    assert [(step["name"], step["status"], step["error"]) for step in found] == [
        ("GET /items/{number}", 200, None),
        ("POST /v1/users/{user}/orders", 503, "HTTP 503"),
        ("PUT /items/{number}", 405, None),
        ("GET (unmatched)", 404, None),
        ("OTHER /items/{number}", 405, None),
        ("GET /admin/crash", 500, "KeyError"),
    ]
    wanted = {"request_id": "7f3", "traceparent": traceparent, "trace_id": TRACE_ID, "number": 3}
    assert {key: first[key] for key in wanted} == wanted
    assert "trace_id" not in found[1]
    assert paths(recording.session) == ["GET /items/{number}/lookup"]


def test_a_request_that_has_not_ended_has_its_route_s_name(recording):
    async def stuck(_):
        [step] = steps(recording.session, "open_steps")
        return PlainTextResponse(f"{step['name']} {step['request_id']}")

    app = Starlette(routes=[Mount("/api", routes=[Route("/jobs/{job:int}", stuck)])])
    sent = call(aco.asgi(app), "GET /api/jobs/12", x_request_id="a")
    assert sent[-1]["body"] == b"GET /api/jobs/{job} a"


def test_a_step_covers_a_stream_and_not_the_background_tasks_after_it(recording):
    app = aco.asgi(FastAPI())

    async def chunks():
        for _ in range(3):
            with aco.span("chunk"):
                await asyncio.sleep(0)
            yield b"."

    @app.get("/stream")
    async def stream(tasks: BackgroundTasks):
        tasks.add_task(aco.mark, "background")
        return StreamingResponse(chunks(), headers={"X-Request-ID": "made here"})

    assert b"".join(message.get("body", b"") for message in call(app, "GET /stream")) == b"..."
    [step], marks = steps(recording.session), rows(recording.session, "marks")
    assert (step["name"], step["request_id"]) == ("GET /stream", "made here")
    assert paths(recording.session) == ["GET /stream/chunk"] * 3
    assert rows(recording.session, "spans")[-1]["end_ns"] < step["end_ns"] < marks[-1]["start_ns"]
    assert (marks[0]["name"], marks[0]["step_id"]) == ("http.body", step["step_id"])


def test_an_application_without_routes_is_named_only_by_words_that_it_spells(recording):
    routes = {"/v1/items/<number>": 200, re.compile("^/go/(.*)"): 200}
    accounts, visited = {"alice": 1}, []

    async def plain(scope, receive, send):
        visited.append(scope["path"])
        first = scope["path"].split("/")[1]
        is_known = first in ("", "v1", "go", "hello") or first in accounts or first in routes
        await send({"type": "http.response.start", "status": 200 if is_known else 404})
        await send({"type": "http.response.body"})

    async def traffic(app):
        for number, word in enumerate(["alice", "bob", "carol"] * 2):
            paths = f"/v1/items/{number}", f"/hello/{word}", f"/go/{word}", f"/{word}", "/"
            for path in paths:
                await request(app, f"GET {path}")

    asyncio.run(traffic(aco.asgi(plain)))
    assert set(recording.session.table("steps")["name"].to_pylist()) == {
        *("GET /v1/items/{id}", "GET /hello/{id}", "GET /go/{id}", "GET /{id}", "GET /"),
        "GET (unmatched)",
    }


@pytest.mark.parametrize("kind", ["lifespan", "websocket"])
def test_what_is_not_http_passes_through(recording, kind):
    scope, receive, seen = {"type": kind}, object(), []
    message = {"type": f"{kind}.startup.complete"}

    async def app(*arguments):
        seen.extend(arguments[:2])
        await arguments[2](message)

    async def send(sent):
        seen.append(sent)

    asyncio.run(aco.asgi(app)(scope, receive, send))
    assert (seen, rows(recording.session, "steps")) == ([scope, receive, message], [])


SERVER = """
    import asyncio, socket, uvicorn
    from fastapi import FastAPI

    time.sleep(0.3)  # The first request is in the socket by now.
    print(time.clock_gettime_ns(time.CLOCK_BOOTTIME), file=open("started", "w"), flush=True)
    app = FastAPI()

    @app.get("/block")
    async def block():
        open("blocked", "w").close()
        while not os.path.exists("released"):
            time.sleep(0.005)

    @app.get("/quick")
    async def quick():
        pass

    traced = aco.asgi(app)

    async def behind_middleware(scope, receive, send):
        await traced(scope, lambda: receive(), lambda message: send(message))

    loop, http, target, descriptor = sys.argv[1:]
    config = uvicorn.Config(globals()[target], loop=loop, http=http, log_level="error")
    try:
        uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])
    except KeyboardInterrupt:
        pass
"""


@contextmanager
def serving(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [*write_program(SERVER), *arguments, str(listener.fileno())]
        with Popen(command, pass_fds=[listener.fileno()]) as server:
            try:
                yield lambda: socket.create_connection(listener.getsockname(), timeout=60)
                server.send_signal(2)
                assert server.wait(60) == 0
            finally:
                server.kill()


def now_ns():
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


@pytest.mark.parametrize(
    "server",
    [
        ("asyncio", "h11", "traced"),
        pytest.param(("uvloop", "httptools", "behind_middleware"), marks=pytest.mark.full),
    ],
)
def test_a_request_s_step_has_its_own_part_of_a_blocked_loop(server):
    sent_ns = {}

    def send(connection, path, name):
        before_ns = now_ns()
        connection.sendall(
            f"GET {path} HTTP/1.1\r\nHost: a\r\nX-Request-ID: {name}\r\n\r\n".encode()
        )
        sent_ns[name] = before_ns, now_ns()

    def await_reply(connection):
        reply = b""
        while not reply.endswith(b"null"):
            more = connection.recv(4096)
            assert more
            reply += more

    with serving(*server) as connect, connect() as kept, connect() as blocker:
        send(kept, "/quick", "warm")
        await_reply(kept)
        send(blocker, "/block", "blocker")
        wait_for(Path("blocked").exists)
        send(kept, "/quick", "early")
        time.sleep(0.3)
        with connect() as new:
            send(new, "/quick", "late")
            time.sleep(0.2)
            released_ns = now_ns()
            Path("released").touch()
            for connection in (blocker, kept, new):
                await_reply(connection)
    session = only_session()
    found = {step["request_id"]: step for step in steps(session)}
    # Two of the kernel's ticks, and some room for a loaded host.
    for name in ("early", "late"):
        (before_ns, after_ns), step = sent_ns[name], found[name]
        assert before_ns - 30e6 < step["start_ns"] < after_ns + 100e6
        assert step["start_ns"] + step["loop_wait_ns"] > released_ns
    assert found["warm"]["start_ns"] > int(Path("started").read_text())
    lags = [row["value"] for row in rows(session, "counters") if row["name"] == "event_loop_lag_ns"]
    assert max(lags) > 0.44e9
