"""The daemon's settings. Flags override ACO_* variables, which override its YAML file.

docs/daemon.md describes each.
"""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, get_args
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from aco.config.run_config import FilePath
from aco.config.setting_values import parse_setting
from aco.config.yaml_file import Document, Strict, as_list, read_yaml
from aco.errors import AcoError, SettingError, closest
from aco.govern.sla.quantities import METRICS, Quantity, parse_amount
from aco.store.metadata import Trigger

SECOND_NS = 10**9
_DAY_NS = 86_400 * SECOND_NS
DEFAULT_LISTEN = ("127.0.0.1", 9747)
DEFAULT_METRICS_USERS = ["prometheus"]
AUTOMATIC_TRIGGERS = [trigger for trigger in get_args(Trigger) if trigger != "capture"]
_OTLP_PACKAGES = ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http")
_OFF = ("off", "no", "false", "none", "")
_LONG_TIME = Quantity(
    "ns",
    METRICS["median"].spellings
    | dict.fromkeys(("m", "mins"), "6e10")
    | dict.fromkeys(("h", "hr", "hour", "hours"), "36e11")
    | dict.fromkeys(("d", "day", "days"), "864e11")
    | dict.fromkeys(("w", "week", "weeks"), "6048e11"),
    "30s, 10min, 12h or 7d",
)


def _duration(least: str, most: str) -> BeforeValidator:
    def parse(value: Any) -> int:
        amount_ns = round(parse_amount(value, _LONG_TIME))
        if not parse_amount(least, _LONG_TIME) <= amount_ns <= parse_amount(most, _LONG_TIME):
            raise ValueError(f"Give a time from {least} to {most}")
        return amount_ns

    return BeforeValidator(parse)


def _percentage(value: Any) -> float:
    return parse_amount(value, Quantity("number", {"%": "0.01"}, "25%"))


def _parsed_as_setting(name: str) -> BeforeValidator:
    return BeforeValidator(partial(parse_setting, name))


def _is_off(value: Any) -> bool:
    return value is None or str(value).strip().lower() in _OFF


def _or_off(value: Any) -> Any:
    return None if _is_off(value) else value


def _socket(value: Any) -> Any:
    if value is not None and _is_off(value):
        raise ValueError("Give a path, or auto")
    return None if value == "auto" else value


def _address(value: Any) -> tuple[str, int] | None:
    if _is_off(value):
        return None
    found = re.fullmatch(r"(?:(?:\[([\w:.%]+)\]|([\w.-]*)):)?(\d{1,5})", str(value).strip())
    if not found or int(found[3]) > 65535:
        raise ValueError("Write HOST:PORT, such as 127.0.0.1:9747 or [::1]:9747, or off")
    return found[1] or found[2] or DEFAULT_LISTEN[0], int(found[3])


def _url(value: Any) -> str | None:
    if _is_off(value):
        return None
    url = str(value).strip()
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or not re.fullmatch(r"[!-~]+", url):
        raise ValueError("Write a URL that starts with http:// or https://")
    return url


def _otlp_url(value: Any) -> str | None:
    if (url := _url(value)) is None:
        return None
    # find_spec raises if the package around the one that it is asked for is missing.
    with suppress(ImportError):
        if all(map(find_spec, _OTLP_PACKAGES)):
            return url
    raise ValueError("Install aco's extra `otlp`, which has OpenTelemetry's packages")


def _share(value: Any) -> float:
    if not 0.1 <= (share := _percentage(value)) <= 1:
        raise ValueError("Give a share from 10% to 100%")
    return share


def _bucket(value: Any) -> str | None:
    if not _is_off(value) and not re.fullmatch(r"s3://[^/\s]+(/.*)?", str(value)):
        raise ValueError("Write s3://BUCKET/PREFIX")
    return None if _is_off(value) else str(value)


def _words(value: Any) -> list[str]:
    """The items of a list, or of text with commas or spaces between them."""
    text = " ".join(map(str, value)) if isinstance(value, list) else value
    return [] if _is_off(text) else str(text).replace(",", " ").split()


def _triggers(value: Any) -> list[str]:
    names = [word.lower() for word in _words(value)]
    for name in names:
        if name not in AUTOMATIC_TRIGGERS:
            raise ValueError(closest(name, AUTOMATIC_TRIGGERS))
    return names


def _users(value: Any) -> list[str]:
    users = _words(value)
    if not all(re.fullmatch(r"[\w.@\\$-]+", user) for user in users):
        raise ValueError("List users' names or uids, such as [prometheus, 472]")
    return users


Label = Annotated[str | None, _parsed_as_setting("service")]


class ProcessSelector(Strict):
    """Selects processes that do not use aco. A process must match every field that is given."""

    pid: Annotated[int, Field(ge=1)] | None = None
    name: Annotated[str, Field(min_length=1)] | None = None
    cgroup: Annotated[str, Field(min_length=1)] | None = None
    service: Label = None
    model: Label = None
    version: Label = None

    @model_validator(mode="after")
    def _chooses(self) -> "ProcessSelector":
        if not (self.pid or self.name or self.cgroup):
            raise ValueError("Give a pid, a name or a cgroup")
        return self


class Config(Document):
    """The daemon's settings. Times are in nanoseconds, and sizes in bytes."""

    out: FilePath = Path("sessions")
    socket: Annotated[FilePath | None, BeforeValidator(_socket)] = None
    listen: Annotated[tuple[str, int] | None, BeforeValidator(_address)] = DEFAULT_LISTEN
    metrics_users: Annotated[list[str], BeforeValidator(_users)] = DEFAULT_METRICS_USERS
    sample_hz: Annotated[float, _parsed_as_setting("sample_hz")] = 10.0
    gpu_hz: Annotated[float, _parsed_as_setting("gpu_hz")] = 100.0
    stack_hz: Annotated[float, _parsed_as_setting("stack_hz")] = 20.0
    probes: Annotated[bool | None, _parsed_as_setting("probes")] = None
    budget: Annotated[float, _parsed_as_setting("kernel_budget")] = 0.01
    rotate: Annotated[int, _duration("1s", "1d")] = 600 * SECOND_NS
    max_size: Annotated[int, _parsed_as_setting("max_size")] = 10 << 30
    max_age: Annotated[int, _duration("1s", "3650d")] = 7 * _DAY_NS
    incident_max_age: Annotated[int, _duration("1s", "3650d")] = 30 * _DAY_NS
    history: Annotated[int, _duration("1s", "10min")] = 30 * SECOND_NS
    triggers: Annotated[list[str], BeforeValidator(_triggers)] = AUTOMATIC_TRIGGERS
    outlier_factor: Annotated[float, Field(gt=1, le=1000)] = 3
    outlier_excess: Annotated[int, _duration("0s", "1h")] = SECOND_NS // 100
    least_shift: Annotated[float, BeforeValidator(_percentage)] = 0.25
    hang_after: Annotated[int, _duration("1s", "1d")] = 8 * SECOND_NS
    memory_near: Annotated[float, BeforeValidator(_share)] = 0.9
    cooldown: Annotated[int, _duration("0s", "1d")] = 60 * SECOND_NS
    incidents_per_hour: Annotated[int, Field(ge=1, le=100_000)] = 30
    sla: Annotated[FilePath | None, BeforeValidator(_or_off)] = None
    sla_window: Annotated[int, _duration("2s", "1h")] = 30 * SECOND_NS
    upload: Annotated[str | None, BeforeValidator(_bucket)] = None
    webhook: Annotated[str | None, BeforeValidator(_url)] = None
    otlp: Annotated[str | None, BeforeValidator(_otlp_url)] = None
    watch: Annotated[list[ProcessSelector], BeforeValidator(as_list)] = Field(default_factory=list)


_PATHS = ("out", "socket", "sla")
# These have no variable. ACO_VERSION already sets a recorder's label.
_ONLY_IN_FILES = ("version", "watch")


def load_config(file: Path | None, flags: Mapping[str, str | None], here: Path) -> Config:
    """Combine the file, the variables and the flags.

    A relative path in the file starts from the file's folder, and any other from `here`.
    """
    config = read_yaml(file, Config) if file else Config()
    if file:
        config = _located(config, file.parent, config.model_fields_set)
    given = {}
    for name in Config.model_fields.keys() - _ONLY_IN_FILES:
        source, value = f"--{name}", flags.get(name)
        if value is None:
            source = f"ACO_{name.upper()}"
            value = os.environ.get(source) or None
            # ACO_SOCKET=off is meant for clients, and does not override the file's socket.
            if name == "socket" and value == "off" and config.socket:
                continue
        if value is not None:
            given[name] = _parsed(name, value, source)
    config = config.model_copy(update=given)
    if config.incident_max_age < config.max_age:
        if "incident_max_age" in config.model_fields_set:
            raise AcoError(
                "incident_max_age is less than max_age",
                "Raise it, so that incidents outlive routine sessions.",
            )
        config = config.model_copy(update={"incident_max_age": config.max_age})
    return _located(config, here, _PATHS)


def _parsed(name: str, value: str, source: str) -> Any:
    try:
        return getattr(Config.model_validate({name: value}), name)
    except ValidationError as error:
        advice = error.errors()[0]["msg"].removeprefix("Value error, ").rstrip(".")
        shown = "that" if name in ("webhook", "otlp") else repr(value)
        raise SettingError(
            f"{source} cannot be {shown}", advice.replace("Input should", "It should") + "."
        ) from None


def _located(config: Config, folder: Path, names: Collection[str]) -> Config:
    """Make the named paths absolute, starting from `folder`."""
    paths = {name: getattr(config, name) for name in _PATHS if name in names}
    located = {name: folder / os.path.expanduser(path) for name, path in paths.items() if path}
    return config.model_copy(update=located)
