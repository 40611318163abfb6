"""The SLA file. docs/sla.md describes it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, ValidationError, model_validator

from aco.config.yaml_file import Document, Strict, read_yaml
from aco.govern.sla.quantities import (
    GOODPUT_SHARE,
    METRICS,
    LimitSide,
    Quantity,
    is_statistic,
    parse_amount,
    quantity_of,
    serving_time_of,
)

_SCOPE_KEYS = ("model", "step")
_LEVEL_KEYS = ("max", "min", "warn")
# What a request must keep within to count for goodput.
_GOOD_KEYS = ("ttft", "inter_token", "duration")


@dataclass(frozen=True)
class Limit:
    """A bound on one metric, in that metric's unit. At least one of `limit` and `warn` is set."""

    metric: str
    side: LimitSide
    limit: float | None
    warn: float | None
    # For goodput: whether it is a share and not a rate, and the times that a good request keeps.
    is_share: bool = False
    good_ns: tuple[tuple[str, float], ...] = ()


class Rule(Strict):
    """Limits on the steps of a model and a name. In the file each metric is a key of its own."""

    # For the suggestion after a misspelt key.
    model_config = ConfigDict(
        json_schema_extra={
            "properties": {key: {} for key in (*METRICS, *_SCOPE_KEYS, *_LEVEL_KEYS)}
        }
    )

    model: str | None = None
    step: str | None = None
    limits: list[Limit]

    def covers(self, model: str | None, step: str | None) -> bool:
        return matches(self.model, model) and matches(self.step, step)

    @model_validator(mode="before")
    @classmethod
    def _from_keys(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            raise ValueError("Write limits as `metric: amount` lines, such as `p99: 50ms`")
        scope, limits, goodputs = {}, [], []
        for key, value in written.items():
            if (word := _word(key)) in _SCOPE_KEYS:
                with _located_at(value, key):
                    if not (value and isinstance(value, str)):
                        raise ValueError("Write one name, in which * stands for any text")
                scope[word] = value
            elif word == "goodput":
                goodputs.append((key, value))
            elif serving_time_of(word):
                limits += _serving_limits(key, value)
            elif quantity := quantity_of(word):
                limits += _limits(key, value, quantity)
            else:
                raise _unknown(value, key)
        for key, value in goodputs:
            limits += _goodput_limits(key, value, limits)
        if not limits:
            raise ValueError("Add a limit, such as `p99: 50ms`")
        return scope | {"limits": limits}


def _as_rules(written: Any) -> Any:
    return written if written and isinstance(written, list) else [written or {}]


class Sla(Document):
    limits: Annotated[list[Rule], BeforeValidator(_as_rules)]

    def limits_for(self, model: str | None, step: str | None) -> list[Limit]:
        """The limits on a model's step. Of rules on one metric, the narrowest apply.

        Narrowness is judged by step first, and then by model.
        """
        held: dict[tuple[str, LimitSide, bool], list[tuple[tuple[int, int], Limit]]] = {}
        for rule in self.limits:
            if rule.covers(model, step):
                rank = (_narrowness(rule.step), _narrowness(rule.model))
                for limit in rule.limits:
                    held.setdefault((limit.metric, limit.side, limit.is_share), []).append(
                        (rank, limit)
                    )
        return [
            limit
            for rivals in held.values()
            for rank, limit in rivals
            if rank == max(rank for rank, _ in rivals)
        ]

    def step_patterns(self) -> tuple[str, ...]:
        """The `step:` of each rule that has one, narrowest first."""
        patterns = dict.fromkeys(rule.step for rule in self.limits if rule.step)
        return tuple(sorted(patterns, key=lambda own: ("*" in own, -len(own))))

    @model_validator(mode="before")
    @classmethod
    def _from_bare_limits(cls, written: Any) -> Any:
        """Accept a file that has its limits at the top level, without the `limits` key."""
        if not isinstance(written, dict):
            return written
        if "limits" in written:
            for key, value in written.items():
                if quantity_of(_word(key)):
                    with _located_at(value, key):
                        raise ValueError("Indent it, so that it is under `limits`")
            return written
        rule = {key: value for key, value in written.items() if key != "version"}
        if any(quantity_of(_word(key)) for key in rule):
            return {"version": written.get("version", 1), "limits": rule}
        return written


def read_sla(path: Path) -> Sla:
    return read_yaml(path, Sla)


def _word(key: object) -> str:
    return re.sub(r"[\s-]+", "_", str(key).strip().lower())


def _narrowness(pattern: str | None) -> int:
    return 0 if pattern is None else 1 if "*" in pattern else 2


def matches(pattern: str | None, name: str | None) -> bool:
    """Match a name to a pattern in which only * is special: step names often hold brackets."""
    if pattern is None or name is None:
        return pattern is None
    return bool(_compiled(pattern).fullmatch(name))


@lru_cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)


def _serving_limits(key: str, written: Any) -> list[Limit]:
    """Parse `ttft_p99: 1s`, or `ttft: {p50: 200ms, p99: 1s}`, and their like."""
    time, statistic = serving_time_of(_word(key)) or ("", "")
    quantity = METRICS["median"]
    if not (isinstance(written, dict) and any(is_statistic(_word(own)) for own in written)):
        return [
            replace(own, metric=f"{time}_{statistic}") for own in _limits(key, written, quantity)
        ]
    limits = []
    for inner, value in written.items():
        if not is_statistic(_word(inner)):
            raise _unknown(value, key, inner)
        limits += _limits(inner, value, quantity, key)
    return [replace(own, metric=f"{time}_{own.metric}") for own in limits]


def _goodput_limits(key: str, written: Any, beside: list[Limit]) -> list[Limit]:
    """Parse goodput. Without times of its own, it takes the loosest that its rule has."""
    good_ns: dict[str, float] = {}
    levels = {}
    for inner, value in written.items() if isinstance(written, dict) else [("min", written)]:
        if (word := (serving_time_of(_word(inner)) or [_word(inner)])[0]) in _GOOD_KEYS:
            with _located_at(value, key, inner):
                good_ns[word] = parse_amount(value, METRICS["median"])
        else:
            levels[inner] = value
    for limit in () if good_ns else beside:
        time = (serving_time_of(limit.metric) or ["duration" * is_statistic(limit.metric)])[0]
        if time in _GOOD_KEYS and limit.side == "max" and limit.limit is not None:
            good_ns[time] = max(good_ns.get(time, 0), limit.limit)
    is_share = any(re.search("%|percent", str(value)) for value in levels.values())
    quantity = GOODPUT_SHARE if is_share else METRICS["goodput"]
    limits = _limits(key, levels if isinstance(written, dict) else written, quantity)
    with _located_at(written, key):
        if not good_ns:
            raise ValueError("Say what a good request is, as in `{min: 95%, ttft: 500ms}`")
    return [replace(own, is_share=is_share, good_ns=tuple(good_ns.items())) for own in limits]


def _limits(key: str, written: Any, quantity: Quantity, *outer: str) -> list[Limit]:
    """Parse one metric's value: a bare amount, or a mapping of max, min and warn."""
    amounts = {}
    for level, value in written.items() if isinstance(written, dict) else [(None, written)]:
        place = (*outer, key) if level is None else (*outer, key, level)
        if level is not None and _word(level) not in _LEVEL_KEYS:
            raise _unknown(value, *place)
        with _located_at(value, *place):
            amounts[_word(level or quantity.side)] = parse_amount(value, quantity)
    with _located_at(written, *outer, key):
        if not amounts:
            raise ValueError(f"Write an amount such as {quantity.example}")
        if amounts.get("min", 0) > amounts.get("max", float("inf")):
            raise ValueError("Its min must not be above its max")
        sides: list[LimitSide] = [side for side in ("max", "min") if side in amounts] or [
            quantity.side
        ]
        warn = amounts.get("warn")
        if warn is not None and len(sides) > 1:
            raise ValueError("Give warn with either max or min; use two rules to have both")
        if warn is not None and not amounts.get("min", warn) <= warn <= amounts.get("max", warn):
            raise ValueError("Put warn below max, or above min, so that it is reached first")
    return [Limit(_word(key), side, amounts.get(side), warn) for side in sides]


def _unknown(value: object, *place: str) -> ValidationError:
    return ValidationError.from_exception_data(
        "Rule", [{"type": "extra_forbidden", "loc": tuple(map(str, place)), "input": value}]
    )


@contextmanager
def _located_at(value: object, *place: str) -> Iterator[None]:
    """Attach keys to a ValueError, from which the YAML reader finds the line to report."""
    try:
        yield
    except ValueError as error:
        raise ValidationError.from_exception_data(
            "Rule", [{"type": "value_error", "loc": place, "input": value, "ctx": {"error": error}}]
        ) from None
