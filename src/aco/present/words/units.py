"""Numbers and names as people read them."""

import time
import unicodedata

UNKNOWN = "unknown"
TIME_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "µs"), (1, "ns"))
SIZE_UNITS = ((10**9, "GB"), (10**6, "MB"), (10**3, "kB"), (1, "B"))


def unit_for(value: float, units: tuple[tuple[int, str], ...]) -> tuple[int, str]:
    return next((unit for unit in units if abs(value) >= unit[0] * 0.9995), units[-1])


def _scaled(value: float | None, units: tuple[tuple[int, str], ...]) -> str:
    if value is None:
        return UNKNOWN
    size, name = unit_for(value, units)
    number = value / size
    decimals = 0 if size == 1 or abs(number) >= 99.95 else 1 if abs(number) >= 9.995 else 2
    return f"{number:,.{decimals}f} {name}"


def duration(value_ns: float | None) -> str:
    return _scaled(value_ns, TIME_UNITS)


def size(value_bytes: float | None) -> str:
    return _scaled(value_bytes, SIZE_UNITS)


def amount(value: float | None, unit: str) -> str:
    prefixes = enumerate(("", "k", "M", "G", "T", "P"))
    return _scaled(value, tuple((1000**power, name + unit) for power, name in prefixes)[::-1])


def rate(value_per_s: float, unit: str) -> str:
    return amount(value_per_s, f"{unit}/s")


def count(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def share(part: float, whole: float | None) -> str:
    return f"{part / whole:.1%}" if whole else UNKNOWN


def printable(name: str) -> str:
    """With control characters spelled out, so that a name cannot steer a terminal."""
    if name.isprintable():
        return name
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in ("Cc", "Cs") else character
        for character in name
    )


def sentence(text: str) -> str:
    """Add a full stop, and a capital unless the text starts with a name from code."""
    first = text.partition(" ")[0]
    is_word = first.isalpha() and first != "aco"
    return (text[:1].upper() if is_word else text[:1]) + text[1:] + "." * (not text.endswith("."))


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def moment(wall_ns: int) -> str:
    """A wall-clock time in UTC, to the minute."""
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(wall_ns // 10**9))


def without_columns_of(blank: str, rows: list[dict[str, str]]) -> list[dict[str, str]]:
    """Drop the columns in which every cell is `blank`."""
    filled = {column for row in rows for column, cell in row.items() if cell != blank}
    return [{column: row[column] for column in row if column in filled} for row in rows]
