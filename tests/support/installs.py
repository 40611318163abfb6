"""Clean environments with the wheels of `make wheel`, and commands run in them as any user."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.programs import ROOT, need, run
from support.running_daemon import as_user

WHEELS = ROOT / "dist"
BUILD = ROOT / "build/manylinux"
VERSIONS = ("3.11", "3.12", "3.13", "3.14")
OWN_VERSION = sysconfig.get_python_version()
NOBODY = 65534
# What a download needs, and the choice of BLAS kernels that some processors need.
_INHERITED = ("HF_", "SSL_", "REQUESTS_", "HTTP_", "HTTPS_", "NO_PROXY", "OPENBLAS_", "ORT_")


def wheel_for(version):
    found = [*WHEELS.glob(f"aco_observatory-*-cp{version.replace('.', '')}-*manylinux*.whl")]
    need(found, f"the wheel for Python {version}, from `make wheel`")
    return max(found, key=os.path.getmtime)


class Environment:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv/bin"
        self.python = self.bin / "python"

    @contextmanager
    def with_the_tests_packages(self):
        """They come last on the path, and without the hook that finds the checkout's aco."""
        link = next(self.folder.glob("venv/lib/*/site-packages")) / "tests.pth"
        link.write_text(sysconfig.get_path("purelib"))
        try:
            yield
        finally:
            link.unlink()


@contextmanager
def installed(version, extras="", python=None, options=("--no-compile",)):
    """Yields an Environment that every user can read. pip has no compiler on its PATH."""
    wheel = wheel_for(version)
    with tempfile.TemporaryDirectory(prefix="aco-", ignore_cleanup_errors=True) as made:
        os.chmod(made, 0o755)
        environment = Environment(Path(made))
        python = python or BUILD / f"python{version}/bin/python"
        run([python, "-m", "venv", "--without-pip", environment.folder / "venv"])
        pip = [sys.executable, "-m", "pip", "--python", environment.python, "install"]
        run([*pip, "--only-binary=:all:", *options, f"{wheel}{extras}"], timeout=1800, PATH="")
        yield environment


class Shell:
    """A user's empty home folder, with the environment active and no other settings."""

    def __init__(self, environment, uid=None):
        self.home = Path(tempfile.mkdtemp(dir=environment.folder))
        self.prefix = []
        if uid not in (None, os.geteuid()):
            need(os.geteuid() == 0, "root")
            os.chown(self.home, uid, uid)
            plain = as_user(uid, may_read=False)
            is_hidden = subprocess.run([*plain, "test", "-x", environment.python]).returncode
            self.prefix = as_user(uid) if is_hidden else plain
        self.variables = {
            **{
                name: text
                for name, text in os.environ.items()
                if name.upper().startswith(_INHERITED)
            },
            "PATH": f"{environment.bin}:/usr/bin:/bin",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "COLUMNS": "200",
            # Not the host's own daemon.
            "ACO_SOCKET": str(self.home / "collect.sock"),
        }

    def __call__(self, line, statuses=(0,)):
        """Returns all that it prints."""
        result = subprocess.run(
            [*self.prefix, "bash", "-ec", line],
            cwd=self.home,
            env=self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1800,
        )
        assert result.returncode in statuses, f"{line}\n{result.stdout}"
        assert "Traceback" not in result.stdout, result.stdout
        assert "internal error" not in result.stdout, result.stdout
        return result.stdout

    def python(self, source, interpreter="python"):
        (self.home / "program.py").write_text(source)
        return self(f"{interpreter} program.py")
