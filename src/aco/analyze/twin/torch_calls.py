"""The arguments of a PyTorch operator, as its profiler records them."""

import re
from typing import Any

from aco.analyze.twin.pass_lengths import Lengths
from aco.analyze.twin.tensors import UNEXPECTED, Shape, Tensor, Unknown, at, listed, tensor_of

_NOT_TENSORS = ("", "Scalar", "ScalarList", "GenericList")


class Call:
    """One call's arguments. `call[n]` is the tensor at position n, or raises Unknown."""

    def __init__(
        self,
        shapes: str | None,
        types: str | None,
        strides: str | None,
        values: str | None,
        lengths: Lengths | None = None,
    ) -> None:
        # Those of the forward pass around the call, if a server's annotation states them.
        self.lengths = lengths
        self._shapes, self._types = listed(shapes), listed(types)
        self._strides, self._values = listed(strides), listed(values)
        if not self._shapes:
            raise Unknown("the trace has no shapes; take it with record_shapes=True")

    def __len__(self) -> int:
        return len(self._shapes)

    def __getitem__(self, index: int) -> Tensor:
        if not self.is_tensor(index):
            raise Unknown(UNEXPECTED)
        return tensor_of(self._shapes[index], at(self._types, index), at(self._strides, index))

    def is_tensor(self, index: int) -> bool:
        if not self._types:
            return bool(at(self._shapes, index))
        return index < len(self._shapes) and at(self._types, index) not in _NOT_TENSORS

    def tensors(self, count: int | None = None) -> list[Tensor]:
        """The tensors among the first `count` arguments, or among all."""
        indexes = range(len(self._shapes))[:count]
        return [self[index] for index in indexes if self.is_tensor(index)]

    def integers(self, index: int) -> Shape:
        """An argument that is a number or a list of numbers, as a tuple.

        None gives an empty one.
        """
        return tuple(map(int, re.findall(r"-?\d{1,18}", self._value(index))))

    def flags(self, index: int) -> list[bool]:
        return [word == "True" for word in re.findall("True|False", self._value(index))]

    def says_true(self, index: int) -> bool:
        return bool(at(self._values, index) == "True")

    def _value(self, index: int) -> str:
        value: Any = at(self._values, index)
        if not isinstance(value, str):
            raise Unknown("the trace lacks its arguments' values, which PyTorch records from 2.1")
        return value
