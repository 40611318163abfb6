"""A verdict as a pull-request comment."""

import re
from collections.abc import Iterable, Iterator

from aco.govern.regression.verdict import Verdict
from aco.present.words import units
from aco.present.words import verdict as words

# Names come from other people's files, and must not become links, markup or mentions.
_SPECIAL = re.compile(r"[\\`*_\[\]|~$#]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", "@": "@&#8203;"})
_LONGEST_CELL = 300


def verdict_markdown(verdict: Verdict) -> str:
    return "\n\n".join(_blocks(verdict)) + "\n"


def _blocks(verdict: Verdict) -> Iterator[str]:
    yield f"### aco: {_escaped(words.headline(verdict))}"
    yield _escaped(words.grounds(verdict))
    sides = words.side_rows(verdict)
    yield _table(sides[0], (row.values() for row in sides), "l".ljust(len(sides[0]), "r"))
    if len(verdict.by_name) > 1:
        names = words.name_rows(verdict)
        yield _table(names[0], (row.values() for row in names), "lrrrrl")
        if left_out := words.names_left_out(verdict):
            yield left_out
    for step in words.explained_steps(verdict):
        if rows := words.cause_rows(step):
            yield f"**Causes** of {words.signed(step.delta_ns)} a step of {_escaped(step.name)}"
            if split := words.device_split(step):
                yield _escaped(split)
            headings = ["time", "of the base", "cause", "subject", "evidence"]
            yield _table(headings, (vars(row).values() for row in rows), "rrlll")
    if verdict.differences:
        yield "**What differs**"
        yield _table(["kind", "what", "base -> new"], words.difference_rows(verdict), "lll")
    if verdict.warnings:
        yield "\n".join(f"- Note: {_escaped(warning)}" for warning in verdict.warnings)


def _table(headings: Iterable[str], rows: Iterable[Iterable[str]], sides: str) -> str:
    lines = [[*map(_escaped, row)] for row in (headings, *rows)]
    lines.insert(1, ["--:" if side == "r" else ":--" for side in sides])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escaped(text: str) -> str:
    text = units.printable(text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}...")
    return _SPECIAL.sub(r"\\\g<0>", text).translate(_ENTITIES).replace("->", "\u2192")
