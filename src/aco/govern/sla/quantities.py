"""The metrics that can have a limit, and parsing amounts of them as people write them."""

import re
import unicodedata
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal

LimitSide = Literal["max", "min"]
Unit = Literal["ns", "bytes", "per_s", "ratio", "number", "w", "j"]


@dataclass(frozen=True)
class Quantity:
    unit: Unit
    # The factor for each way of writing the unit. The key "" allows a bare number.
    spellings: dict[str, str]
    example: str
    # Whether an amount without `max` or `min` is an upper or a lower bound.
    side: LimitSide = "max"


def _spellings(**worth: str) -> dict[str, str]:
    return {word: factor for words, factor in worth.items() for word in words.split("_")}


def _rate(things: str, shorthands: str) -> Quantity:
    periods = _spellings(s_sec_second="1", min_minute="60", h_hour="3600")
    spellings = {
        f"{thing}/{period}": str(1 / Decimal(seconds))
        for thing in ["", *things.split()]
        for period, seconds in periods.items()
    }
    return Quantity("per_s", spellings | dict.fromkeys(shorthands.split(), "1"), "200/s", "min")


_TIME = Quantity(
    "ns",
    _spellings(
        ns_nsec_nanoseconds="1",
        us_μs_usec_microseconds="1e3",
        ms_msec_millis_milliseconds="1e6",
        s_sec_secs_second_seconds="1e9",
        min_minute_minutes="6e10",
    ),
    "50ms or 0.05s",
)
_SIZE = Quantity(
    "bytes",
    {"b": "1", "bytes": "1"}
    | {
        prefix + ending: str(base**power)
        for power, prefix in enumerate("kmgt", 1)
        for ending, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
    },
    "500MB or 2GiB",
)
_PERCENT = {"%": "0.01", "percent": "0.01"}
_SHARE = Quantity("ratio", _PERCENT | {"": "1"}, "25% or 0.25")
_GOOD_SHARE = Quantity("ratio", _SHARE.spellings, "80% or 0.8", "min")
_NUMBER = Quantity("number", {"": "1"}, "1.5")
_JOULES = _spellings(uj_μj="1e-6", mj="1e-3", j_joule_joules="1", kj="1e3", mwh="3.6", wh="3600")

DERIVED = {
    "kar": _NUMBER,
    "pfi": _SHARE,
    "lts": _SHARE,
    "heu": _GOOD_SHARE,
    "microkernel_ratio": _SHARE,
    "gpu_active_ratio": _GOOD_SHARE,
    "mem_ops_ratio": _SHARE,
    "clock_variation": _SHARE,
    "ctx_switches": _NUMBER,
}
# Times of requests. Each takes any statistic that latency does, as in `ttft_p99`.
SERVING_TIMES = ("ttft", "inter_token", "queue")
_OTHER_NAMES = {
    "time_to_first_token": "ttft",
    "itl": "inter_token",
    "time_between_tokens": "inter_token",
}
_REQUEST_RATE = _rate("step steps req request requests", "qps rps hz")
# Goodput may also be a share of the requests.
GOODPUT_SHARE = Quantity("ratio", _PERCENT, "95% or 20/s", "min")
# Any other percentile is allowed too.
METRICS = {
    **dict.fromkeys(("median", "p50", "p90", "p95", "p99", "p99.9", "mean", "slowest"), _TIME),
    "throughput": _rate("item items token tokens image images sample samples", "fps"),
    "step_rate": _REQUEST_RATE,
    **{f"{time}_{own}": _TIME for time in SERVING_TIMES for own in ("median", "p99", "mean")},
    "token_rate": _rate("token tokens", "tps"),
    "goodput": replace(_REQUEST_RATE, example="20/s or 95%"),
    # A bare 0.5 could be meant as either half or 0.5%.
    "error_rate": Quantity("ratio", _PERCENT, "0.1%"),
    "memory": _SIZE,
    "gpu_memory": _SIZE,
    "power": Quantity("w", _spellings(w_watt_watts="1", kw="1e3"), "300W"),
    "energy_per_item": Quantity(
        "j", _JOULES | {f"{word}/item": worth for word, worth in _JOULES.items()}, "2J or 50mJ"
    ),
    **DERIVED,
}
_AMOUNT = re.compile(r"\+?((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?) ?(\D*)")


def percent_of(metric: str) -> float | None:
    """99.9 for `p99.9`, and None for what is not a percentile."""
    if metric == "median":
        return 50
    match = re.fullmatch(r"p(\d\d?(?:\.\d{1,6})?)", metric)
    return (float(match[1]) or None) if match else None


def is_statistic(word: str) -> bool:
    return bool(percent_of(word)) or word in ("mean", "slowest")


def serving_time_of(metric: str) -> tuple[str, str] | None:
    """("ttft", "p99") for `ttft_p99`, `p99_ttft` or a bare `ttft`. None for any other metric."""
    head, _, tail = metric.partition("_")
    for time, statistic in ((metric, "p99"), metric.rpartition("_")[::2], (tail, head)):
        if (time := _OTHER_NAMES.get(time, time)) in SERVING_TIMES and is_statistic(statistic):
            return time, statistic
    return None


def is_of_requests(metric: str) -> bool:
    """Whether only steps that give tokens, or are queued, have this metric."""
    return metric in ("goodput", "token_rate") or serving_time_of(metric) is not None


def quantity_of(metric: str) -> Quantity | None:
    return _TIME if percent_of(metric) or serving_time_of(metric) else METRICS.get(metric)


def parse_amount(written: object, quantity: Quantity) -> float:
    """Parse an amount into the quantity's base unit. A ValueError says what to write instead."""
    text = unicodedata.normalize("NFKC", str(written)).strip().lower()
    text = re.sub(r"(?<=\d)_(?=\d{3})", "", re.sub(r"\s*(/|\bper\b)\s*", "/", text))
    if re.search(r"\d,\d", text):
        raise ValueError("Write a decimal point, and no separator between thousands")
    match = _AMOUNT.fullmatch(" ".join(text.split()))
    if not match:
        raise ValueError(f"Write an amount such as {quantity.example}")
    number, unit = Decimal(match[1]), match[2]
    if number == 0 and not unit:
        return 0.0
    if unit not in quantity.spellings:
        problem = "Use a unit that fits it" if unit else "Add a unit"
        raise ValueError(f"{problem}, as in {quantity.example}")
    amount = float(number * Decimal(quantity.spellings[unit]))
    if quantity.unit == "ratio" and amount > 1:
        raise ValueError(f"Write a share of up to 100%, such as {quantity.example}")
    return amount
