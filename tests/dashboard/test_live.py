"""The dashboard beside a real daemon: the live page, live sessions, and an incident's report."""

import tempfile

import pytest
from support.browsing import PHONE, chosen_slice, column, serving
from support.programs import wait_for
from support.running_daemon import running_daemon
from support.standins import sysfs

pytestmark = pytest.mark.full
SERVICE = """
import re, time, aco

def redact(text):
    end = time.monotonic() + len(text) / 1000
    while time.monotonic() < end:
        re.sub("a+", "", text)

def handle(request_id, text):
    with aco.trace("request", request_id=request_id, size=len(text)):
        time.sleep(0.005)
        redact(text)
"""


@pytest.fixture(scope="module")
def watched():
    """A daemon on a host with a stand-in GPU, and the address of a dashboard on its lake."""
    with tempfile.TemporaryDirectory() as folder:
        sysfs.Host(folder).add_gpu(
            sysfs.metrics_table(9, power=612), files={"product_name": "<b>MI"}
        )
        # A busy host must not cause an incident of its own, which would hold the next one back.
        settings = {
            "triggers": ["outlier"],
            "outlier_excess": "1s",
            "files": {"service.py": SERVICE},
        }
        with running_daemon(variables={"ACO_HOST_ROOT": folder}, **settings) as daemon:
            with serving(daemon.lake, daemon.socket) as url:
                yield daemon, url


def test_live_goes_on_updating_after_a_sort_and_a_selection_and_shows_the_gpu(visitor, watched):
    daemon, url = watched
    clients = {name: daemon.client(name, ACO_KERNELS="0") for name in ("a", "b")}
    for name, client in clients.items():
        client.do(f"steps(3, name='of {name}')")
        daemon.wait_for_steps(name, 3)
    page = visitor.open(url + "live")
    page.wait_for_selector("#gpus")
    assert (column(page, "#gpus", 1), column(page, "#gpus", 4)) == (["0 <b>MI"], ["612 W"])
    for _ in range(2):
        page.locator("#steps").get_by_role("button", name="step").click()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('#services p'))")
    clients["a"].do("steps(3, name='of c')")
    page.locator("#steps td", has_text="of c").wait_for()
    assert column(page, "#steps", 2) == ["of c", "of b", "of a"]
    clients["b"].process.kill()
    page.get_by_text("b has no running process").wait_for()
    page.goto("about:blank")


def test_a_running_service_has_one_row_with_the_figures_of_its_own_page(visitor, watched):
    daemon, url = watched
    client = daemon.client("shop", ACO_OUT=str(daemon.lake), ACO_KERNELS="0")
    rows = visitor.page.locator("#sessions tbody tr")

    def listed_steps():
        visitor.open(url + "?q=service:shop")
        return rows.locator("td:nth-child(4)").all_inner_texts()

    for count in ("40", "80"):
        client.do("steps(40)")
        wait_for(lambda own=count: listed_steps() == [own], pause=0.5)
    assert rows.locator(".badge").all_inner_texts() == ["recording"]
    rows.get_by_role("link", name="shop").click()
    page = visitor.page
    text = page.locator("#summary").inner_text()
    assert ("Steps\n80" in text, "interrupted" in text) == (True, False)
    fleet = url + "fleet?service=shop"
    wait_for(lambda: column(visitor.open(fleet), "#latency", 6) == ["80"], pause=0.5)


def test_an_alert_leads_to_the_request_its_code_and_its_place_in_three_clicks(visitor, watched):
    daemon, url = watched
    client = daemon.client("api", ACO_KERNELS="0", PYTHONPATH=str(daemon.folder))
    client.do("[__import__('service').handle(f'r{n}', 'a' * 25) for n in range(60)]")
    daemon.wait_for_steps("api", 60)
    client.do("__import__('service').handle('7f3', 'a' * 1500)")
    notice = daemon.wait_for_incident("api", "outlier")
    page = visitor.open(url + "live", **PHONE)
    page.locator(f"#incidents a[href$='{notice.path.rpartition('/')[2]}']").click()
    lead = page.locator(".lead", has_text="Incident")
    assert all(part in lead.inner_text() for part in ("request 7f3", "redact", "size 1,500"))
    lead.get_by_role("link", name="Code", exact=True).click()
    page.locator(".flame button", has_text="redact").wait_for()
    page.get_by_role("link", name="Show this step on the timeline").click()
    assert "request_id=7f3" in chosen_slice(page)

    page = visitor.open(url + "?q=request_id%3D7f3")
    page.locator("#requests a").click()
    assert page.locator(".verdict").first.inner_text().startswith("request 7f3 took 1.")
