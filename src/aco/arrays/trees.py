"""Questions about a forest, given as the row of each row's parent, or -1.

Each round follows twice as many links as the one before, so 100,000 levels take 17 rounds. Damaged
data can make a row its own ancestor. Such a row, and all below it, gets -1.
"""

import numpy as np


def depths(parents: np.ndarray) -> np.ndarray:
    """How many ancestors each row has."""
    return _climbed(parents)[1]


def roots(parents: np.ndarray) -> np.ndarray:
    """The outermost ancestor of each row, or the row itself if it has no parent."""
    return _climbed(parents)[0]


def _climbed(parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    has_parent = parents >= 0
    reached = np.where(has_parent, parents, np.arange(len(parents), dtype=parents.dtype))
    levels = has_parent.astype(np.int32)
    climbing = np.flatnonzero(has_parent[reached])
    for _ in range(len(parents).bit_length()):
        if len(climbing) == 0:
            break
        above = reached[climbing]
        levels[climbing] += levels[above]
        reached[climbing] = above = reached[above]
        climbing = climbing[has_parent[above]]
    reached[climbing] = levels[climbing] = -1
    return reached, levels
