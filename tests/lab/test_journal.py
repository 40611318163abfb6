"""On a mock cpufreq tree, with real processes, locks and signals."""

import errno
import json
import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.labs import (
    CPU,
    CPUS,
    GOVERNOR,
    journalled,
    knob,
    lab_with,
    plant_cpufreq,
    text,
    use_mock_host,
)
from support.programs import ACO, ROOT, need, run, run_program

from aco.errors import HostError
from aco.host import files
from aco.host.processes import CpuPlacement, ProcessStat, own_placement
from aco.lab.host_changes import confinement
from aco.lab.journal import Journal, recover

JOURNAL = Path("journal/journal.json")


@pytest.fixture(autouse=True)
def host(own_folders, monkeypatch):
    use_mock_host(monkeypatch)
    plant_cpufreq()


def die_in_a_lab(number, status):
    source = f"""
        from support.labs import lab_with
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        with lab_with("governor", "boost"):
            os.kill(os.getpid(), {number})
            time.sleep(60)
    """
    run_program(source, status, PYTHONPATH=ROOT / "tests")


def abandon_a_change():
    """Leaves the journal and the host as a killed lab does."""
    with lab_with("governor"):
        document = json.loads(text(JOURNAL))
    JOURNAL.write_text(json.dumps(document))
    GOVERNOR.write_text("performance\n")
    return document


def test_a_change_is_in_the_journal_before_it_is_made(monkeypatch):
    write, seen = files.write_value, []

    def watched(path, value):
        seen.append([(item["target"], item["original"]) for item in journalled()][-1])
        write(path, value)

    monkeypatch.setattr(files, "write_value", watched)
    with lab_with("governor"):
        assert seen == [(str(GOVERNOR.resolve()), "powersave")]
        assert JOURNAL.stat().st_mode & 0o077 == JOURNAL.parent.stat().st_mode & 0o077 == 0
    assert (text(GOVERNOR), os.listdir("journal")) == ("powersave", ["lock"])


def test_a_hangup_undoes_everything():
    die_in_a_lab(signal.SIGHUP, 128 + signal.SIGHUP)
    assert (text(GOVERNOR), journalled()) == ("powersave", [])


def test_a_signal_during_the_undo_waits_for_it(monkeypatch):
    write = files.write_value

    def interrupted(path, value):
        if value in ("1", "powersave"):
            signal.raise_signal(signal.SIGTERM)
        write(path, value)

    monkeypatch.setattr(files, "write_value", interrupted)
    with pytest.raises(SystemExit), lab_with("governor", "boost"):
        pass
    assert (text(GOVERNOR), text(f"host/{CPU}/cpufreq/boost")) == ("powersave", "1")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_after_sigkill_the_next_start_undoes_it_and_says_so():
    die_in_a_lab(signal.SIGKILL, -signal.SIGKILL)
    assert (text(GOVERNOR), text(f"host/{CPU}/cpufreq/boost")) == ("performance", "0")
    said = run([*ACO, "record", "true"]).stderr
    assert "undid what an earlier lab left behind" in said
    assert (text(GOVERNOR), text(f"host/{CPU}/cpufreq/boost")) == ("powersave", "1")
    assert os.listdir("journal") == ["lock"]


def test_a_change_lasts_until_the_last_lab_that_needs_it_ends():
    need(len(CPUS) > 1, "two CPUs")
    with ExitStack() as later:
        with lab_with("governor", cpus=CPUS[0]):
            second = later.enter_context(lab_with("governor"))
            recover()
            assert CPUS[0] not in second.result().cpus
        assert (text(GOVERNOR), knob(second, "governor").state) == ("performance", "applied")
    assert (text(GOVERNOR), journalled()) == ("powersave", [])


def test_labs_on_the_same_cpus_are_warned():
    with lab_with(cpus=CPUS[0]), lab_with(cpus=CPUS[0]) as second:
        assert "another lab was using the same CPUs" in second.result().warnings


def test_a_journal_from_before_a_reboot_is_dropped():
    JOURNAL.write_text(json.dumps(abandon_a_change() | {"boot_id": "earlier"}))
    recover()
    assert (text(GOVERNOR), JOURNAL.exists()) == ("performance", False)


def test_somebodys_later_choice_is_left_alone():
    with lab_with("governor"):
        GOVERNOR.write_text("schedutil\n")
    assert (text(GOVERNOR), journalled()) == ("schedutil", [])


def test_a_reused_pid_is_left_alone():
    before = own_placement()
    earlier = ProcessStat(
        os.getpid(), "earlier", start_ticks=1, cpu_ns=0, reaped_cpu_ns=0, is_ending=False
    )
    with Journal() as journal:
        journal.record(confinement(earlier, before, CpuPlacement(CPUS[:1], before.nice)))
    recover()
    assert (own_placement(), journalled()) == (before, [])


def test_an_undo_that_fails_is_said_and_kept_and_the_rest_go_on(monkeypatch, capfd):
    write = files.write_value

    def busy(path, value):
        if value == "1":
            raise OSError(errno.EBUSY, "Device or resource busy")
        write(path, value)

    with monkeypatch.context() as patch, lab_with("governor", "boost") as lab:
        patch.setattr(files, "write_value", busy)
    [warning] = lab.result().warnings
    assert "could not undo" in warning
    assert warning in capfd.readouterr().err
    assert (text(GOVERNOR), [item["original"] for item in journalled()]) == ("powersave", ["1"])
    recover()
    assert (text(f"host/{CPU}/cpufreq/boost"), journalled()) == ("1", [])


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda document: JOURNAL.write_text(json.dumps(document | {"version": 2})), "later aco"),
        (lambda _: JOURNAL.write_text('{"version": 1, "boo'), "damaged"),
        (lambda _: JOURNAL.parent.chmod(0o777), "another user can write"),
        (lambda _: (os.rename("journal", "real"), os.symlink("real", "journal")), "cannot keep"),
    ],
)
def test_a_journal_that_cannot_be_trusted_is_not_acted_on(spoil, complaint, capfd):
    spoil(abandon_a_change())
    recover()
    assert complaint in capfd.readouterr().err
    with pytest.raises(HostError, match=complaint), lab_with():
        pass
    assert (text(GOVERNOR), JOURNAL.exists()) == ("performance", True)
