"""Short labels for kernels, such that different kernels never share one."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

_WORD = re.compile(r"[A-Za-z0-9]+")
_MOST_WORDS, _LONGEST_WORD = 3, 28


def told_apart(kernels: Mapping[str, tuple[str, str]]) -> dict[str, str]:
    """Give each key a label of its own, from its short name and its full one.

    Where short names are equal, each gains a few words that the others' full names lack. If there
    are none, it gains a number.
    """
    alike = defaultdict(list)
    for key, (short_name, _) in kernels.items():
        alike[short_name].append(key)
    labels, used = {}, Counter[str]()
    for short_name, keys in alike.items():
        words = [dict.fromkeys(_WORD.findall(kernels[key][1])) for key in keys]
        holders = defaultdict(set)
        for place, own in enumerate(words):
            for word in own:
                holders[word].add(place)
        for key, own in zip(keys, words, strict=True):
            telling = _telling_words({word: holders[word] for word in own}, len(keys))
            label = f"{short_name} ({', '.join(telling)})" if telling else short_name
            used[label] += 1
            labels[key] = label + f" #{used[label]}" * (used[label] > 1)
    return labels


def _telling_words(holders: Mapping[str, set[int]], count: int) -> list[str]:
    """The few words of a name that leave the fewest of the `count` names that have them all."""
    chosen: list[str] = []
    left = set(range(count))
    while holders and len(left) > 1 and len(chosen) < _MOST_WORDS:
        sharing = {word: left & own for word, own in holders.items()}
        # A word with letters says more than a bare number.
        word = min(sharing, key=lambda word: (len(sharing[word]), word.isdigit()))
        if len(sharing[word]) == len(left):
            break
        chosen.append(word[:_LONGEST_WORD])
        left = sharing[word]
    return chosen
