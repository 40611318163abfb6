import os
import tempfile

import pytest
from hypothesis import settings

import aco
from aco.host.gpus import vendors

pytest_plugins = ["support.time_limits"]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# For fixtures of a wider scope than own_folders. No test may reach a daemon that it did not start.
os.environ["ACO_SOCKET"] = "off"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """Deselected, not skipped: CI allows no skips, and has no GPU."""
    if not vendors():
        needy = [item for item in items if item.get_closest_marker("gpu")]
        config.hook.pytest_deselected(items=needy)
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"CI allows no skips. {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """Each test works in its own folder, with its own rings and none of the user's settings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    for name in list(os.environ):
        if name.startswith("ACO_") and name != "ACO_SHARED":
            monkeypatch.delenv(name)
    monkeypatch.setenv("ACO_SOCKET", "off")
    with tempfile.TemporaryDirectory(dir="/dev/shm", ignore_cleanup_errors=True) as rings:
        monkeypatch.setenv("ACO_RING_DIR", rings)
        yield


@pytest.fixture
def recording():
    """Records the test itself. Its `session` can be read at any time."""
    with aco.record() as recording:
        yield recording


# Not for the whole run: Playwright keeps an event loop going, and asyncio's tests need their own.
@pytest.fixture(scope="module")
def chromium():
    from support import browsing

    with browsing.chromium() as visitor:
        yield visitor


@pytest.fixture
def visitor(chromium):
    yield chromium
    chromium.check()
