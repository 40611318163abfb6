"""`aco dashboard`: the real command in a real browser, and its guards in the test's own process."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from support import trace_processor
from support.browsing import HOSTILE, PHONE, SHOWN, column
from support.lakes import make_session
from support.programs import ACO, aco_error, need, run, run_program, sessions, wait_for
from support.running_daemon import as_user, running_daemon
from support.synthetic_lake import write_lake

import aco
from aco.dashboard.app import create_app
from aco.dashboard.catalog import Catalog
from aco.dashboard.refreshed import Refreshed
from aco.jobs.daemon_requests import capture
from aco.store.metadata import Incident, read_metadata, write_metadata

MS = 10**6
PAGES = ["", "incidents", "diff", "history", "fleet", "live"]
SECRET = "kept-outside-the-lake"


def change(folder, **fields):
    write_metadata(folder, replace(read_metadata(folder), **fields))


def contents(root):
    """Of the sessions. The index, whose name starts with a dot, lies beside them."""
    files = [path for path in Path(root).glob("[!.]*/**/*") if path.is_file()]
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}


@contextmanager
def dashboard(lake, *flags, prefix=()):
    command = [*prefix, *ACO, "dashboard", str(lake), "--port=0", "--json", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            announced = b"".join(iter(process.stdout.readline, b"}\n")) + b"}"
            yield json.loads(announced)["url"]
        finally:
            process.send_signal(signal.SIGTERM)
            assert (process.communicate()[1], process.returncode) == (b"", 0)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A small fleet, a nightly job that gets a fifth slower, and an incident with odd names."""
    lake = tmp_path_factory.mktemp("lake")
    planted = write_lake(lake, hosts=8, days=4, models=1)
    for hour in range(40):
        durations = [(10 if hour < 30 else 12) * MS + hour * 7919 % 50_000] * 3
        make_session(lake, 200 + hour, durations, token=f"n{hour:02}", model="nightly", host="ci")
    odd = make_session(lake, 300, step=HOSTILE, token="odd", model=HOSTILE, host=HOSTILE)
    change(odd, title=HOSTILE, id="a/b?c#<d>")
    incident = make_session(lake, 301, step=HOSTILE, token="incident", host=HOSTILE)
    change(incident, kind="incident", title=HOSTILE, incident=Incident("sla", HOSTILE, 1050))
    before = contents(lake)
    with dashboard(lake, "--socket", str(lake / "no-daemon")) as url:
        yield url, planted
    assert contents(lake) == before


def browse(lake="lake"):
    return create_app(Catalog(str(lake)), socket=str(Path("no-daemon").absolute())).test_client()


@pytest.mark.full
def test_every_page_fits_a_phone_and_the_menu_leads_to_each(visitor, served):
    for path in PAGES:
        page = visitor.open(served[0] + path, **PHONE)
        assert page.locator("nav [aria-current]").get_attribute("href") == f"/{path}"
    assert "aco-collect" in page.locator("#problem").inner_text()
    page.goto("about:blank")


def test_a_search_and_an_order_are_in_the_link(visitor, served):
    page = visitor.open(served[0])
    assert len(column(page, "#sessions", 1)) == 50
    page.get_by_role("searchbox").fill("NIGHT host:ci")
    page.keyboard.press("Enter")
    page.get_by_text("40 found").wait_for()
    page.get_by_role("link", name="median").click()
    page.wait_for_url("**sort=-median")
    medians = column(visitor.open(page.url), "#sessions", 5)
    assert medians == ["12.0 ms"] * 10 + ["10.0 ms"] * 30


def test_names_stay_text_from_the_list_to_the_session_and_its_trace(visitor, served):
    page = visitor.open(served[0] + "incidents?q=onerror")
    assert column(page, "#sessions", 5) == [SHOWN]
    page = visitor.open(served[0] + "?q=%3Cd%3E")
    page.locator("#sessions td a").click()
    assert page.locator("h1").inner_text() == SHOWN
    with page.expect_download() as download:
        page.get_by_role("link", name="Download for Perfetto").click()
    assert download.value.suggested_filename == "a_b_c__d_.pftrace"
    trace_processor.load(download.value.path())
    assert sorted((own.name, own.dur) for own in trace_processor.slices()) == [
        (HOSTILE, duration) for duration in (10, 20, 30)
    ]


def test_two_chosen_sessions_are_compared_and_several_give_a_verdict(visitor, served):
    page = visitor.open(served[0] + "?q=nightly")
    page.locator("[name=base]").last.check()
    page.locator("[name=new]").first.check()
    page.get_by_role("button", name="Compare").click()
    assert page.locator(".lead .badge").inner_text() == "Inconclusive"
    page = visitor.open(served[0] + "diff?base=n01+n02+n03+n04&new=n31,n32,n33&new=n34")
    assert page.locator(".lead .badge").inner_text() == "Regression, high severity"
    assert page.locator("#sides tr", has_text="runs").inner_text().split() == ["runs", "4", "4"]


def test_history_marks_the_change_and_leads_to_its_session(visitor, served):
    page = visitor.open(served[0] + "history?model=nightly")
    assert page.locator(".series figure").count() == 2
    assert page.locator(".series a circle").count() == 40
    change = page.locator(".series tbody tr", has_text="slower")
    assert "10.0 ms to 12.0 ms" in change.inner_text()
    change.get_by_role("link").first.click()
    page.wait_for_url("**-n30")


def test_the_heat_map_has_every_host_and_marks_the_planted_faults(visitor, served):
    url, planted = served
    page = visitor.open(url + "fleet")
    assert page.locator(".heat .cell").count() == 8 + 2
    page = visitor.open(url + "fleet?model=chat")
    throttled, _ = planted.throttled_gpu
    assert page.locator(f".heat .flagged[title^='{throttled}: ']").count() == 1
    assert page.locator(f".heat :is(.h4, .h5)[title^='{planted.slow_host}: +']").count() == 1
    page.locator(".periods").get_by_role("link", name=planted.slow_host).click()
    page.get_by_text("4 found").wait_for()


@pytest.mark.full
def test_the_live_page_follows_a_daemon_to_its_incident(visitor):
    with running_daemon() as daemon, dashboard(daemon.lake, "--socket", daemon.socket) as url:
        page = visitor.open(url + "live")
        assert "Nothing of yours is watched" in page.locator("#services").inner_text()
        daemon.client("<i>api").do(f"steps(20, name={HOSTILE!r})")
        page.wait_for_selector("#steps")
        assert [column(page, "#steps", number) for number in (1, 2)] == [["<i>api"], [SHOWN]]
        capture({"note": HOSTILE}, daemon.socket)
        page.locator("#incidents tr", has_text="capture").get_by_role("link").click()
        assert page.locator(".verdict").first.inner_text() == "A snapshot was asked for"
        page = visitor.open(url + "live", **PHONE)
        daemon.stop()
        page.wait_for_selector("#problem")
        page.goto("about:blank")


def test_it_listens_on_loopback_alone_and_says_when_its_port_is_taken(served):
    port = int(served[0].rstrip("/").rpartition(":")[2])
    own = [link.laddr for child in psutil.Process().children() for link in child.net_connections()]
    assert {address.ip for address in own if address.port == port} == {"127.0.0.1"}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        line = aco_error("dashboard", "--port", taken.getsockname()[1], status=3)
    assert "it is in use. Choose another with --port" in line


def answer_to(uid, url, *flags):
    """The status that this user's curl gets, and whether the page shows the lake."""
    curl = ["curl", "-sSg", "--noproxy", "*", "-w", "%{http_code}", "-H", "Host: localhost"]
    page = run([*as_user(uid, may_read=False), *curl, *flags, url]).stdout
    return int(page[-3:]), SECRET in page


def test_only_its_owner_and_root_are_served():
    need(os.geteuid() == 0, "root")
    make_session("lake", model=SECRET, token="private")
    run(["chown", "-R", "4001", "lake"])
    with dashboard("lake", prefix=as_user(4001)) as url:
        for address in (url, url.replace("127.0.0.1", "[::ffff:127.0.0.1]")):
            answers = [answer_to(uid, address) for uid in (4001, 0, 4002, 65534)]
            assert answers == [(200, True), (200, True), (403, False), (403, False)]
        for path in [*PAGES, "sessions/private", "perfetto/private", "absent"]:
            assert answer_to(4002, url + path) == (403, False)


def test_users_whom_its_namespace_does_not_map_are_not_taken_for_its_owner():
    need(os.geteuid() == 0, "root")
    make_session("lake", model=SECRET)
    with dashboard("lake", prefix=["unshare", "--map-user=65534", "--map-group=65534"]) as url:
        assert answer_to(4002, url) == (403, False)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost", "localhost:9000", "127.0.0.1:7310", "[::1]:80")),
        *((host, 403) for host in ("example.test", "localhost.example.test", "127.0.0.1.x:1", "")),
    ],
)
def test_it_answers_only_to_its_own_names(host, status):
    make_session("lake", model=SECRET)
    answer = browse().get("/", environ_overrides={"HTTP_HOST": host})
    assert (answer.status_code, SECRET in answer.text) == (status, status == 200)
    assert "frame-ancestors 'none'" in answer.headers["Content-Security-Policy"]


def test_nothing_outside_the_lake_is_served_by_path_or_by_link():
    outside = make_session("elsewhere", token="outside", model=SECRET, step=SECRET)
    inside, by_file, later = (make_session("lake", hour, token=f"s{hour}") for hour in range(3))
    (inside.parent / outside.name).symlink_to(outside)
    Path("lake/2026-03-09").symlink_to(make_session("elsewhere", 168, model=SECRET).parent)
    steps = "metrics/inference_iters.parquet"
    (by_file / steps).unlink()
    (by_file / steps).symlink_to(outside / steps)
    client = browse()
    assert client.get(f"/sessions/{later.name}").status_code == 200
    shutil.rmtree(later / "metrics")
    (later / "metrics").symlink_to(outside / "metrics")

    relative = f"../elsewhere/{outside.parent.name}/{outside.name}"
    names = [later.name, outside.name, by_file.name, relative, relative.replace("/", "%2F")]
    for name in [*names, str(outside).replace("/", "%2F"), f"{inside.name}/session.json"]:
        for path in (f"/sessions/{name}", f"/perfetto/{name}", f"/diff?base=s0&new={name}"):
            answer = client.get(path, follow_redirects=True)
            assert (answer.status_code, SECRET in answer.text) == (404, False), path
    assert not any(SECRET in client.get(f"/{path}").text for path in PAGES)
    assert client.get("/").text.count("symbolic link") == 4


def test_a_killed_program_s_session_is_shown_and_left_as_it_is():
    source = """
        for _ in range(7):
            with aco.trace("request"):
                pass
        os.kill(os.getpid(), signal.SIGKILL)
    """
    run_program(source, status=-signal.SIGKILL)
    [folder], before = sessions(), contents("sessions")
    client = browse("sessions")
    assert '<dt>Steps</dt><dd class="figure">7</dd>' in client.get(f"/sessions/{folder.name}").text
    assert client.get(f"/perfetto/{folder.name}").status_code == 200
    assert contents("sessions") == before
    assert aco.open(folder).summary().steps.count == 7


def test_a_slow_result_holds_up_no_page_and_a_failure_is_reported():
    gate = threading.Event()

    def make(last):
        gate.wait()
        return 1 / last

    kept = Refreshed(lambda: 4, make)
    assert kept.get() == (4, True)
    gate.set()
    wait_for(lambda: kept.last == 0.25)
    failing = Refreshed(lambda: 0, make)
    with pytest.raises(ZeroDivisionError):
        wait_for(lambda: not failing.get())


def test_broken_sessions_are_named_and_the_rest_are_shown():
    good, newer, corrupt, half, piped = (make_session("lake", hour) for hour in range(5))
    change(newer, format_version=99)
    (corrupt / "metrics/inference_iters.parquet").write_bytes(b"PAR1 no")
    (half / "session.json").unlink()
    os.mkfifo(piped / "notes")
    (good / "trace").mkdir()
    (good / "trace/spans.parquet").write_bytes(b"")
    client = browse()
    listing = client.get("/").text
    assert "1 found" in listing
    assert all(why in listing for why in ("version 99", "is damaged", "half-written", "special"))
    answer = client.get(f"/sessions/{good.name}")
    assert (answer.status_code, "spans.parquet is damaged" in answer.text) == (422, True)


def test_an_empty_lake_says_how_to_fill_it_and_then_shows_what_comes():
    Path("lake").mkdir()
    client = browse()
    assert all("aco demo" in client.get(path).text for path in ("/", "/history", "/fleet"))
    folder = make_session("lake")
    assert client.get(f"/sessions/{folder.name}").status_code == 200
    change(folder, title="renamed")
    assert "<h1>renamed</h1>" in client.get(f"/sessions/{folder.name}").text
    shutil.rmtree(folder)
    assert client.get(f"/sessions/{folder.name}").status_code == 404


@pytest.mark.parametrize(
    ("method", "path", "status", "text"),
    [
        ("GET", "/?sort=mediam", 422, "median"),
        ("GET", "/?page=-3&q=%FF%00+host:", 200, "Nothing matches"),
        ("GET", "/?page=nine", 200, "2 found"),
        ("GET", "/sessions/2026", 422, "the start of 2 sessions"),
        ("GET", "/diff?base=one&new=two", 422, "aco"),
        ("GET", "/fleet?since=lately", 422, "lately"),
        ("GET", "/history?step=absent", 200, "No session with steps matches"),
        ("GET", "/static/page.css", 404, "no such page"),
        ("POST", "/", 405, "read-only"),
    ],
)
def test_a_bad_request_gets_a_page_that_says_why(method, path, status, text):
    make_session("lake", token="one")
    change(make_session("lake", 1, token="two", durations=(0,)), title="empty")
    answer = browse().open(path, method=method)
    assert (answer.status_code, text in answer.text.partition("<main")[2]) == (status, True)
