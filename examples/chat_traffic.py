"""Runs chat_service.py for a few seconds of traffic: `python examples/chat_traffic.py`.

Afterwards, run `aco show latest`, and `aco show latest --where request_id=7f3`.
"""

import json
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

REQUESTS, PER_SECOND = 300, 50


def send(address, number):
    """Sends one request, and returns its id and the seconds that it took."""
    request_id = f"{0x7F3 + number - 100:x}"
    text = "A" * 12_000 if request_id == "7f3" else "Please write to ann@example.com"
    headers = {"X-Request-ID": request_id, "Content-Type": "application/json"}
    connection, start = HTTPConnection(*address, timeout=60), time.perf_counter()
    if number == 200:
        connection.request("GET", "/users/ann", headers=headers)
    else:
        connection.request("POST", "/chat", json.dumps({"text": text}), headers)
    connection.getresponse().read()
    connection.close()
    return request_id, time.perf_counter() - start


with socket.create_server(("127.0.0.1", 0)) as listener:
    address, descriptor = listener.getsockname(), listener.fileno()
    command = [sys.executable, "-m", "uvicorn", "chat_service:app", "--log-level=error"]
    command += [f"--app-dir={Path(__file__).parent}", f"--fd={descriptor}"]
    server = subprocess.Popen(command, pass_fds=[descriptor])
try:
    send(address, -1)  # It returns once the server is up.
    with ThreadPoolExecutor(64) as clients:
        replies = []
        for number in range(REQUESTS):
            replies.append(clients.submit(send, address, number))
            time.sleep(1 / PER_SECOND)
    times = sorted((reply.result() for reply in replies), key=lambda reply: reply[1])
finally:
    server.send_signal(signal.SIGINT)
    server.wait()
for title, share in (("median", 0.5), ("P95", 0.95), ("slowest", 1)):
    request_id, seconds = times[round(share * REQUESTS) - 1]
    print(f"{title} at the client: {seconds * 1000:.0f} ms (request {request_id})")
