"""The recorder's settings as a plain dict: arguments over ACO_* variables over defaults.

`import aco` loads this, so it imports neither `dataclasses` nor `re`.
"""

from __future__ import annotations

import os

from aco.errors import SettingError, closest, warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

MIB = 1 << 20
LABELS = ("service", "model", "version")
LONGEST_LABEL = 200
DEFAULTS: dict[str, Any] = {
    "out": "sessions",
    "max_size": 1024 * MIB,
    "ring_size": 8 * MIB,
    "ring_dir": "/dev/shm",
    "sample_hz": 10.0,
    "stack_hz": 20.0,
    "gc": True,
    "gpu_time": True,
    "kernels": None,
    "kernel_budget": 0.01,
    "gpu_hz": 100.0,
    "probes": None,
    "vllm": None,
    "socket": "auto",
    "service": None,
    "model": None,
    "version": None,
}
_UNITS = {"": 1} | {
    prefix + binary: base**power
    for power, prefix in enumerate("kmgt", 1)
    for binary, base in (("", 1000), ("i", 1024))
}


def labels_of(values: Mapping[str, Any]) -> dict[str, str]:
    """A session's labels: the host's name, and those of LABELS that are set."""
    return {"host": os.uname().nodename} | {name: values[name] for name in LABELS if values[name]}


def _folder(value: Any) -> str:
    if not (path := os.fsdecode(value)) or "\0" in path:
        raise ValueError
    return os.path.abspath(os.path.expanduser(path))


def _size(least: int, most: int) -> Callable[[Any], int]:
    """Make a parser of sizes such as "500MB" or "2GiB", within these bounds."""

    def parse(value: Any) -> int:
        text = str(value).strip().lower()
        unit = text.lstrip("0123456789.")
        number, unit = text.removesuffix(unit), unit.lstrip().removesuffix("b")
        if unit not in _UNITS or "" in number.split("."):
            raise ValueError
        size: int = round(float(number) * _UNITS[unit])
        if not least <= size <= most:
            raise ValueError
        return size

    return parse


def _rate(value: Any) -> float:
    rate = float(value)
    if not (rate == 0 or 0.001 <= rate <= 1000):
        raise ValueError
    return rate


def _switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError
    return word in ("1", "true", "yes", "on")


def _switch_or_auto(value: Any) -> bool | None:
    return None if value is None or str(value).strip().lower() == "auto" else _switch(value)


def _share(value: Any) -> float:
    text = str(value).strip()
    share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 < share <= 1:
        raise ValueError
    return share


def _socket(value: Any) -> str:
    word = os.fsdecode(value).strip().lower() if not isinstance(value, bool) else str(value).lower()
    if word in ("auto", "true", "off", "false", "0", "no"):
        return "auto" if word in ("auto", "true") else "off"
    if "\n" in (path := _folder(value)) or len(os.fsencode(path)) > 107:
        raise ValueError
    return path


def _label(value: Any) -> str | None:
    if value is None:
        return None
    if len(text := str(value).strip()) > LONGEST_LABEL:
        raise ValueError
    return text or None


_PARSERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "out": (_folder, "a folder"),
    "max_size": (_size(10**6, 1 << 50), "a size of at least 1MB, such as 500MB or 2GiB"),
    "ring_size": (_size(192 * 1024, 2048 * MIB), "a size from 192KiB to 2GiB, such as 32MiB"),
    "ring_dir": (_folder, "a folder on a tmpfs"),
    "sample_hz": (_rate, "a rate of up to 1000 samples a second, or 0 for none"),
    "stack_hz": (_rate, "a rate of up to 1000 samples a second, or 0 for none"),
    "gc": (_switch, "true or false"),
    "gpu_time": (_switch, "true or false"),
    "kernels": (_switch_or_auto, "true, false or auto"),
    "kernel_budget": (_share, "a share of the time above 0 and up to 1, such as 0.02 or 2%"),
    "gpu_hz": (_rate, "a rate of up to 1000 samples a second, or 0 for none"),
    "probes": (_switch_or_auto, "true, false or auto"),
    "vllm": (_switch_or_auto, "true, false or auto"),
    "socket": (_socket, "auto, off, or a path of up to 107 bytes"),
    **dict.fromkeys(LABELS, (_label, f"text of up to {LONGEST_LABEL} characters")),
}


def parse_setting(name: str, value: object) -> Any:
    """Parse one setting's value. A bad one raises ValueError, whose text says what to give."""
    parse, expected = _PARSERS[name]
    try:
        return parse(value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"Give {expected}.") from None


def resolve_values(arguments: Mapping[str, object]) -> dict[str, Any]:
    """The value of every setting. An argument of None, or an empty variable, is not given."""
    for name in arguments.keys() - _PARSERS.keys():
        raise SettingError(f"there is no setting named {name!r}", closest(name, list(_PARSERS)))
    values = {}
    for name in _PARSERS:
        source, value = name, arguments.get(name)
        if value is None:
            source = f"ACO_{name.upper()}"
            value = os.environ.get(source) or DEFAULTS[name]
        try:
            values[name] = parse_setting(name, value)
        except ValueError as error:
            raise SettingError(f"{source} cannot be {value!r}", str(error)) from None
    return values


def values_or_defaults() -> dict[str, Any]:
    """The settings from the variables. A bad one gives a warning and the defaults, not an error."""
    try:
        return resolve_values({})
    except SettingError as error:
        warn(f"{error} The default settings are used.")
        return DEFAULTS | {"out": os.path.abspath(os.environ.get("ACO_OUT") or DEFAULTS["out"])}
