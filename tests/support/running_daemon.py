"""A real aco-collect and its clients, on a socket, port and lake of their own."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from aco.jobs.daemon_requests import daemon_status
from aco.store.metadata import read_metadata
from support.programs import PATIENCE_S, ROOT, read_line, wait_for

COLLECT = [str(Path(sys.executable).with_name("aco-collect"))]


def as_user(uid, may_read=True):
    """A command prefix. Reading is for an interpreter that only root can reach."""
    caps = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"] * may_read
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *caps]


class Client:
    def __init__(self, process):
        self.process, self.pid = process, process.pid

    def send(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def do(self, expression):
        """Evaluates it in faults/served.py."""
        self.send(expression)
        return json.loads(read_line(self.process.stdout))

    def trouble(self, call, waits=True):
        """Calls a function of troubled.py."""
        return (self.do if waits else self.send)(f"__import__('support.troubled').troubled.{call}")

    def leave(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE_S) == 0
        self.process.stdout.close()


class Daemon:
    def __init__(self, stack, folder, prefix, variables):
        self._stack, self._prefix, self.folder = stack, prefix, folder
        self.lake, self.socket = folder / "lake", str(folder / "collect.sock")
        self.variables = {
            **{name: value for name, value in os.environ.items() if not name.startswith("ACO_")},
            "ACO_SOCKET": self.socket,
            "ACO_RING_DIR": stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")),
            "no_proxy": "*",
            **variables,
        }

    def configure(self, **settings):
        settings = {"out": "lake", "listen": "127.0.0.1:0", "probes": False} | settings
        (self.folder / "collect.yaml").write_text(json.dumps(settings, indent=0))

    def start(self):
        command = [*self._prefix, *COLLECT, "--config", "collect.yaml"]
        with (self.folder / "log").open("w") as log:
            self.process = self._spawn(command, {}, stderr=log)
        wait_for(lambda: "listening on" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log

    def _spawn(self, command, variables, **options):
        variables = self.variables | variables
        process = subprocess.Popen(command, cwd=self.folder, env=variables, text=True, **options)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def client(self, service, prefix=(), **variables):
        variables = {"ACO_SERVICE": service, "PYTHONPATH": str(ROOT / "tests")} | variables
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        variables.setdefault("ACO_OUT", str(self.folder / "unserved"))
        command = [*prefix, sys.executable, str(ROOT / "tests/support/faults/served.py")]
        return Client(self._spawn(command, variables, **pipes))

    def reload(self):
        """Returns what it says of that."""
        before = len(self.log)
        self.process.send_signal(signal.SIGHUP)
        return wait_for(lambda: re.search(".*the configuration.*\n", self.log[before:]))[0]

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0, self.log

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def status(self):
        return daemon_status(self.socket)

    def service(self, name):
        return next((own for own in self.status().services if own.service == name), None)

    def wait_for_steps(self, name, count):
        def counted():
            service = self.service(name)
            return service and sum(step.count for step in service.steps) >= count and service

        return wait_for(counted, pause=0.2)

    def wait_for_incident(self, service, trigger, pause=0.2):
        def found():
            notices = [own for own in self.status().incidents if own.trigger == trigger]
            return next((own for own in notices if own.labels.get("service") == service), None)

        return wait_for(found, pause=pause)

    def get(self, path):
        connection = http.client.HTTPConnection(self.status().listen, timeout=PATIENCE_S)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def sessions(self, kind):
        folders = sorted(path.parent for path in self.lake.glob("*/*/session.json"))
        return [folder for folder in folders if read_metadata(folder).kind == kind]


@contextmanager
def running_daemon(prefix=(), variables=(), files=(), **settings):
    """Without probes, unless the settings ask for them."""
    with ExitStack() as stack:
        # Not under pytest's folder, which is too long for a socket and closed to other users.
        made = tempfile.TemporaryDirectory(prefix="aco-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(made))
        folder.chmod(0o755)
        for name, text in dict(files).items():
            (folder / name).write_text(text)
        daemon = Daemon(stack, folder, prefix, dict(variables))
        daemon.configure(**settings)
        daemon.start()
        yield daemon


@contextmanager
def receiving(*statuses, gate=None):
    """A webhook's URL, and the (path, document) that it is sent. After `statuses` it says 200."""
    received, statuses = [], list(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            received.append((self.path, json.loads(body or "null")))
            if gate:
                gate.wait(PATIENCE_S)
            self.send_response(statuses.pop(0) if statuses else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/secret", received
        finally:
            server.shutdown()
