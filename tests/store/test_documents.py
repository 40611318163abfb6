import json
import random
from dataclasses import asdict, dataclass

import pytest

from aco.store.documents import as_document, from_document, indented


def any_value(chance, depth):
    scalars = [None, True, 0, -(2**70), 1e16, 0.1, "", '},\n "\x9bé\udc80', [], {}, ()]
    if depth == 0 or chance.random() < 0.3:
        return chance.choice(scalars)
    items = [any_value(chance, depth - 1) for _ in range(chance.randrange(4))]
    return chance.choice([items, tuple(items), dict(zip(["é", 1, None], items, strict=False))])


def test_indented_text_is_that_of_the_standard_library():
    chance = random.Random(0)
    for value in (any_value(chance, 4) for _ in range(1000)):
        assert indented(value) == json.dumps(value, indent=2)
    with pytest.raises(ValueError, match="not JSON compliant"):
        indented({"a": [{"b": float("nan")}]})


@dataclass(frozen=True)
class Node:
    class_: str
    place: tuple[int, "Node | None"]
    path: tuple[str, ...]
    by_rank: dict[int, list["Node"]]


@dataclass(frozen=True)
class Weighted(Node):
    weight: float


def test_a_dataclass_comes_back_from_its_json():
    leaf = Node("leaf", (1, None), (), {})
    tree = Node("tree", (2, leaf), ("a", "b"), {3: [leaf, Weighted(**vars(leaf), weight=0.5)]})
    expected = json.dumps(asdict(tree)).replace("class_", "class")
    assert json.dumps(as_document(tree)) == expected
    assert from_document(Node, json.loads(expected)) == tree
