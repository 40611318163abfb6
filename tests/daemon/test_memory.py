"""The trigger `memory`, in a real cgroup."""

import os
import re
from contextlib import suppress
from pathlib import Path

import pytest
from support.programs import need, wait_for
from support.running_daemon import running_daemon

import aco

LIMIT_MB = 128


@pytest.fixture
def cgroup():
    """A group with a memory limit, inside the one that the tests run in."""
    memberships = Path("/proc/self/cgroup").read_text()
    if own := re.search(r":memory:/(.*)", memberships):
        parent, limit = Path("/sys/fs/cgroup/memory", own[1]), "memory.limit_in_bytes"
    else:
        parent, limit = (
            Path("/sys/fs/cgroup", memberships.partition("0::/")[2].strip()),
            "memory.max",
        )
    folder = parent / f"aco-test-{os.getpid()}"
    with suppress(OSError):
        folder.mkdir()
    try:
        need((folder / limit).exists(), "the right to make a memory cgroup")
        (folder / limit).write_text(str(LIMIT_MB << 20))
        yield folder
    finally:
        with suppress(FileNotFoundError):
            wait_for(lambda: not (folder / "cgroup.procs").read_text())
            folder.rmdir()


@pytest.mark.full
def test_cache_is_no_incident_and_a_leak_is_one(cgroup, tmp_path):
    with running_daemon(triggers="memory", cooldown="0s") as daemon:
        joining = ["sh", "-c", f'echo $$ > {cgroup}/cgroup.procs && exec "$@"', "sh"]
        client = daemon.client("leaky", joining)
        client.trouble("leak(1)")
        client.trouble(f"fill_cache({str(tmp_path / 'cached')!r}, {LIMIT_MB + 20})")
        client.trouble("leak(8)")
        charged = next(cgroup.glob("memory.usage_in_bytes"), cgroup / "memory.current")
        assert int(charged.read_text()) > 0.9 * (LIMIT_MB << 20)

        def used_mb():
            service = daemon.service("leaky")
            return (service.cgroup_used_bytes or 0) >> 20 if service else 0

        anonymous = re.search(
            r"(?m)^(?:total_rss|anon) (\d+)", (cgroup / "memory.stat").read_text()
        )
        before_mb = wait_for(lambda: used_mb() >= int(anonymous[1]) >> 20 and used_mb(), pause=0.3)
        assert before_mb < LIMIT_MB / 2
        assert daemon.status().own.incidents["memory"] == 0

        client.trouble(f"leak({round(0.92 * LIMIT_MB) - before_mb})")
        notice = daemon.wait_for_incident("leaky", "memory")
        assert "of its limit of 128" in notice.message or "of its limit of 134" in notice.message
        readings = aco.open(notice.path).table("cgroup_memory")
        assert set(readings["limit_bytes"].to_pylist()) == {LIMIT_MB << 20}
        assert daemon.status().own.incidents["memory"] == 1
        client.leave()
