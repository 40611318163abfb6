"""A frame of a stack, and whose code it is: the program's own, a package's or Python's."""

import re
from dataclasses import dataclass
from enum import IntEnum


@dataclass(frozen=True)
class Frame:
    function: str
    file: str
    # None if the sampler could not tell.
    line: int | None


class Owner(IntEnum):
    """Whose code a file is. The higher the value, the more likely that its user can change it."""

    ACO = 0
    PYTHON = 1
    # A widely used package. A program that is itself installed as a package ranks above these.
    LIBRARY = 2
    PACKAGE = 3
    PROGRAM = 4


_LIBRARIES = (
    "PIL aiohttp anyio boto3 botocore cv2 fastapi flask gevent greenlet grpc gunicorn h11 httpcore "
    "httpx jax jinja2 numpy onnxruntime opentelemetry pandas pyarrow pydantic redis regex requests "
    "scipy sklearn sqlalchemy starlette tensorflow tokenizers torch transformers triton urllib3 "
    "uvicorn uvloop werkzeug yaml zmq"
)
_PACKAGE = re.compile(r"/(?:site|dist)-packages/([^/]+)")
_ACO = re.compile(r"/(?:src|site-packages|dist-packages)/aco/")
# The standard library, and the scripts that pip writes to start a package.
_PYTHON = re.compile(r"^<frozen |/lib(?:64)?/python3\.\d+t?/|/bin/[^/.]+$")
_LOOP = re.compile(r"/(?:asyncio/(?:events|base_events|runners)|uvloop/__init__)\.py$")
_SELECTS = re.compile(r"/python3\.\d+t?/selectors\.py$")


def short_file(file: str) -> str:
    """A file's name without its folders. The file of a package keeps the package's."""
    if file.startswith("<frozen "):
        return file.removeprefix("<frozen ").removesuffix(">")
    *folders, name = file.split("/")
    return "/".join([*folders[-1:], name]) if name == "__init__.py" else name


def owner_of(file: str) -> Owner:
    if _ACO.search(file):
        return Owner.ACO
    if packages := _PACKAGE.findall(file):
        return Owner.LIBRARY if packages[-1] in _LIBRARIES.split() else Owner.PACKAGE
    return Owner.PYTHON if _PYTHON.search(file) else Owner.PROGRAM


def runs_a_loop(file: str) -> bool:
    return bool(_LOOP.search(file))


def starts_other_code(file: str) -> bool:
    """Whether the file runs a loop's tasks or a new process. Its callers have no part in those."""
    return runs_a_loop(file) or file.endswith("/multiprocessing/process.py")


def is_loop_at_rest(file: str) -> bool:
    """Whether an event loop whose innermost frame is in this file runs no task.

    asyncio's own loop waits in `selectors`. A native one, such as uvloop, shows only its caller.
    """
    return bool(_SELECTS.search(file) or runs_a_loop(file))
