"""The sizes of a model's symbolic dimensions, some of which are formulas such as `past + 1`."""

import ast
import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import cache
from typing import Any

_LONGEST_FORMULA = 200
_LARGEST_SIZE = 1 << 31
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
}
# As sympy and PyTorch's exporter write them.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "min": min,
    "max": max,
    "mod": operator.mod,
    "floordiv": operator.floordiv,
    "ceildiv": lambda above, below: math.ceil(above / below),
}
# A decoder's mask covers its cache and its new tokens. Optimum declares it `past_sequence_length +
# 1` even in a model that takes several new tokens.
_WHOLE_SEQUENCE = "past_sequence_length + sequence_length"
_MEANS_WHOLE_SEQUENCE = ("total_sequence_length", "past_sequence_length + 1")


def names_in(dimension: str) -> list[str]:
    """The names that a dimension's formula uses. A plain name has only itself."""
    if (tree := _parsed(dimension)) is None:
        return [dimension]
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called)
    return list(dict.fromkeys(node.id for node in names))


def solved(dimensions: Iterable[str], given: Mapping[str, int]) -> dict[str, int]:
    """The given sizes, and all that follow from them, forwards or backwards through a formula."""
    sizes, symbols = dict(given), list(dict.fromkeys(dimensions))
    formulas = {symbol: symbol for symbol in symbols}
    if "sequence_length" in symbols:
        formulas |= {name: _WHOLE_SEQUENCE for name in _MEANS_WHOLE_SEQUENCE if name in formulas}
    for _ in range(len(formulas) + 1):
        for symbol, formula in formulas.items():
            unknown = [name for name in names_in(formula) if name not in sizes]
            if symbol not in sizes and not unknown:
                sizes |= _if_whole(symbol, _value(formula, sizes))
            elif symbol in sizes and len(unknown) == 1:
                sizes |= _inverted(formula, unknown[0], sizes[symbol], sizes)
    return sizes


def _if_whole(name: str, value: Fraction | None) -> dict[str, int]:
    is_size = value is not None and value.denominator == 1 and 0 <= value < _LARGEST_SIZE
    return {name: int(value or 0)} if is_size else {}


def _inverted(formula: str, name: str, size: int, sizes: Mapping[str, int]) -> dict[str, int]:
    """The smallest value of `name` for which the formula, which grows with it, gives `size`."""

    def at(value: int) -> Fraction:
        found = _value(formula, {**sizes, name: value})
        return Fraction(-1) if found is None else found

    value = bisect_left(range(_LARGEST_SIZE), Fraction(size), key=at)
    return {name: value} if at(value) == size else {}


@cache
def _parsed(dimension: str) -> ast.expr | None:
    try:
        is_short = len(dimension) <= _LONGEST_FORMULA
        tree = ast.parse(dimension.strip(), mode="eval").body if is_short else None
    except (SyntaxError, ValueError, RecursionError):
        return None
    return tree if isinstance(tree, ast.BinOp | ast.Call) else None


def _value(formula: str, sizes: Mapping[str, int]) -> Fraction | None:
    def evaluate(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() as number):
                return Fraction(number)
            case ast.Name(id=name):
                return Fraction(sizes[name])
            case ast.UnaryOp(op=sign, operand=operand):
                return _OPERATORS[type(sign)](evaluate(operand))
            case ast.BinOp(left=left, op=sign, right=right):
                return Fraction(_OPERATORS[type(sign)](evaluate(left), evaluate(right)))
            case ast.Call(func=ast.Name(id=name), args=arguments):
                return Fraction(_FUNCTIONS[name.lower()](*map(evaluate, arguments)))
        raise LookupError

    try:
        return Fraction(evaluate(_parsed(formula) or ast.Name(formula)))
    except (LookupError, ArithmeticError, TypeError):
        return None
