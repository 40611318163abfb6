"""Time by stack, and the ways to add it up: by function, or by the line that answers for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from aco.analyze.code.frames import Frame
from aco.analyze.code.stacks import Stacks
from aco.arrays.integers import batches


class State(IntEnum):
    """The `state` of a sample."""

    RUNNING = 0
    WAITING = 1
    AWAITING = 2


@dataclass(frozen=True)
class Function(Frame):
    """A function's time. `line` is the one at which it spent most."""

    # With no other Python function inside it.
    self_ns: int
    # With all that it called.
    total_ns: int
    # What it answers for: itself and the libraries that it called. It is 0 for a library's
    # function that the program's own code called.
    own_ns: int


@dataclass(frozen=True)
class Place(Frame):
    """A function that answers for some time, at the line that has most of it."""

    ns: int
    # The innermost frame for most of that time. It differs if the time was inside a library.
    leaf: Frame
    # "running", "waiting" or "awaiting", whichever it did most.
    state: str


@dataclass(frozen=True)
class Profile:
    stacks: Stacks
    # It has a row for each `State` and a column for each stack.
    times_ns: np.ndarray

    @classmethod
    def of(
        cls, stacks: Stacks, indexes: np.ndarray, states: np.ndarray, times_ns: np.ndarray
    ) -> "Profile":
        """Add up samples, given the stack, state and time of each."""
        cells = np.zeros(len(State) * len(stacks))
        for own in batches(len(states)):
            places = states[own].astype(np.int64) * len(stacks) + indexes[own]
            cells += np.bincount(places, times_ns[own], len(cells))
        return cls(stacks, cells.reshape(len(State), len(stacks)))

    def __add__(self, other: "Profile") -> "Profile":
        return Profile(self.stacks, self.times_ns + other.times_ns)

    def __mul__(self, factor: float) -> "Profile":
        return Profile(self.stacks, self.times_ns * factor)

    def beyond(self, other: "Profile") -> "Profile":
        """The time by which each stack exceeds its time in `other`."""
        return Profile(self.stacks, np.maximum(self.times_ns - other.times_ns, 0))

    @property
    def total_ns(self) -> int:
        return round(float(self.times_ns.sum()))

    def by_function(self) -> np.ndarray:
        """The time that each function answers for, by its number in `Stacks.function_of`."""
        stacks = self.stacks
        functions = stacks.function_of[stacks.blamed]
        return np.bincount(functions, self.times_ns.sum(axis=0), stacks.function_count)

    def places(self, count: int) -> list[Place]:
        """The functions that answer for the most time, largest first."""
        times_ns = self.by_function()
        return [self.place(function, times_ns[function]) for function in largest(times_ns, count)]

    def place(self, function: int, time_ns: float) -> Place:
        """Describe a function that answers for some of this profile, and give it `time_ns`."""
        stacks = self.stacks
        own = np.flatnonzero(stacks.function_of[stacks.blamed] == function)
        frame = _heaviest(stacks.blamed[own], self.times_ns[:, own].sum(axis=0))
        own = own[stacks.blamed[own] == frame]
        leaf = _heaviest(stacks.leaves[own], self.times_ns[:, own].sum(axis=0))
        state = State(int(self.times_ns[:, own].sum(axis=1).argmax()))
        return Place(
            **vars(stacks.frame(frame)),
            ns=round(time_ns),
            leaf=stacks.frame(leaf),
            state=state.name.lower(),
        )

    def top(self, count: int) -> list[Function]:
        """The functions with most time of their own, and those that answer for most.

        They are sorted by `self_ns`, largest first.
        """
        stacks, times_ns = self.stacks, self.times_ns.sum(axis=0)
        self_ns = np.bincount(stacks.function_of[stacks.leaves], times_ns, stacks.function_count)
        own_ns = self.by_function()
        chosen = np.zeros(stacks.function_count, bool)
        chosen[largest(self_ns, count) + largest(own_ns, count)] = True
        entries = np.flatnonzero(chosen[stacks.function_of[stacks.frames]])
        frames, members = stacks.frames[entries], stacks.members[entries]
        found = []
        for function in np.flatnonzero(chosen).tolist():
            own = np.flatnonzero(stacks.function_of[frames] == function)
            # A recursive function counts once in each stack, at its innermost call.
            own = own[np.diff(members[own], prepend=-1) != 0]
            indexes, lines = members[own], frames[own]
            is_own = (stacks.leaves[indexes] == lines) | (stacks.blamed[indexes] == lines)
            frame = stacks.frame(_heaviest(lines, times_ns[indexes] * is_own))
            amounts = self_ns[function], times_ns[indexes].sum(), own_ns[function]
            found.append(Function(frame.function, frame.file, frame.line, *map(round, amounts)))
        return sorted(found, key=lambda own: (-own.self_ns, -own.total_ns, own.function))

    def folded(self) -> Iterator[tuple[list[Frame], int]]:
        """Each stack that has any time, outermost frame first, with that time. Largest first."""
        times_ns = self.times_ns.sum(axis=0)
        for index in largest(times_ns, len(times_ns)):
            yield self.stacks.frames_of(index)[::-1], round(times_ns[index])


def largest(values: np.ndarray, count: int) -> list[int]:
    """The indexes of at most `count` positive values, largest first."""
    positive = np.flatnonzero(values > 0)
    return list(positive[np.argsort(-values[positive], kind="stable")[:count]].tolist())


def _heaviest(keys: np.ndarray, weights: np.ndarray) -> int:
    return int(np.bincount(keys, weights).argmax())
