"""Pages in a real browser, which must raise no complaint and fetch nothing from elsewhere."""

import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright
from werkzeug.serving import make_server

from aco.dashboard.app import create_app
from aco.dashboard.catalog import Catalog
from support.programs import PATIENCE_S, join, need

HOSTILE = '</script><img src=x onerror="alert(1)"> \'`--> {{7*7}} [bold] \x1b[2J'
SHOWN = HOSTILE.replace("\x1b", "\\x1b")
PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

_TOO_WIDE = """() => [...document.querySelectorAll(".scroll")]
    .filter(box => box.scrollWidth > box.clientWidth).map(box => box.innerText.slice(0, 80))"""


class Visitor:
    """One tab for all the tests of a module, since a new one costs more than most of them."""

    def __init__(self, page):
        self.page, self.trouble, self.requests = page, [], []
        page.on("console", lambda message: self.trouble.append(message.text))
        page.on("pageerror", lambda error: self.trouble.append(str(error)))
        page.on("dialog", lambda dialog: self.trouble.append(dialog.message))
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self, address, viewport=None, color_scheme="light"):
        self.page.set_viewport_size(viewport or {"width": 1280, "height": 800})
        self.page.emulate_media(color_scheme=color_scheme)
        self.page.goto("about:blank")
        self.requests.clear()
        self.page.goto(address)
        if self.page.locator("#timeline").count():
            self.page.wait_for_selector(".tracks[data-to]")
        assert self.requests == [address.partition("#")[0]]
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert self.page.evaluate(_TOO_WIDE) == []
        assert self.page.locator("img").count() == 0
        return self.page

    def open_report(self, report, fragment="", **options):
        """A copy that is alone in its folder."""
        copy = Path(shutil.copy(report, "alone.html")).absolute()
        return self.open(copy.as_uri() + fragment, **options)

    def check(self):
        trouble, self.trouble[:] = list(self.trouble), []
        assert trouble == []


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    need(path, "Chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_S * 1000)
        yield Visitor(page)
        browser.close()


@contextmanager
def serving(lake, socket="no-daemon"):
    """The dashboard in this process, which is quicker to start than the command. Yields its URL."""
    app = create_app(Catalog(str(lake)), str(Path(socket).absolute()))
    server = make_server("127.0.0.1", 0, app, threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=[0.02])
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.port}/"
    finally:
        server.shutdown()
        join(thread)


def drawn(page):
    """Wait until the page has drawn what it was asked to."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def shown_ns(page):
    """The timeline's window."""
    drawn(page)
    return [int(page.locator(".tracks").get_attribute(f"data-{end}")) for end in ("from", "to")]


def chosen_slice(page):
    """What the timeline says of the slice that it has outlined, which must be on the screen."""
    page.wait_for_selector(".tracks[data-chosen-y]:not([data-chosen-y=''])")
    drawn(page)
    tracks = page.locator(".tracks")
    box, y = tracks.bounding_box(), float(tracks.get_attribute("data-chosen-y"))
    assert 26 <= y <= box["height"] - 17
    assert 0 <= box["y"] + y <= page.viewport_size["height"]
    return page.locator("#pointed").inner_text()


def values(page, selector):
    """The numbers by which cells are sorted."""
    return page.locator(selector).evaluate_all("all => all.map(cell => Number(cell.dataset.value))")


def column(page, table, number):
    """The text of the rows that are shown, counting columns from 1."""
    return page.locator(f"{table} tbody tr:not([hidden]) td:nth-child({number})").all_inner_texts()
