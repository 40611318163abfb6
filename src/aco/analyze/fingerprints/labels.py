"""Short labels for kernels that are shown together, no two of them alike."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from aco.analyze.fingerprints.identify import fingerprint
from aco.analyze.fingerprints.spelling import canonical

_WHOLE_NAME = 40
_LONGEST_MARK = 24
_NAMESPACE = re.compile(r"\b\w{1,200}::")
_WORD = re.compile(r"[A-Za-z0-9]+")


def distinct_labels(names: Iterable[str]) -> dict[str, str]:
    """Each name's short form. Where several share one, each gets a word that the others lack."""
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[fingerprint(name).short_name if len(name) > _WHOLE_NAME else name].append(name)
    labels = {}
    for short, own in alike.items():
        marks = _marks(own) if len(own) > 1 else [""]
        for number, (name, mark) in enumerate(zip(own, marks, strict=True), 1):
            parts = [mark, f"#{number}" * (marks.count(mark) > 1)]
            labels[name] = f"{short} [{' '.join(filter(None, parts))}]" if any(parts) else short
    return labels


@lru_cache(maxsize=1 << 15)
def plain_name(name: str) -> str:
    """The name without namespaces, which Nsight Compute leaves out. It matches across tools."""
    return _NAMESPACE.sub("", canonical(name))


def _marks(names: list[str]) -> list[str]:
    """For each name, its precision if that sets it apart, or else its rarest word."""
    precisions = [fingerprint(name).precision or "" for name in names]
    words = [_WORD.findall(canonical(name)) for name in names]
    counts: defaultdict[str, int] = defaultdict(int)
    for own in words:
        for word in set(own):
            counts[word] += 1
    marks = []
    for precision, own in zip(precisions, words, strict=True):
        rarest = min(own, key=counts.__getitem__, default="")
        word = rarest[:_LONGEST_MARK] if counts[rarest] < len(names) else ""
        marks.append(precision if precision and precisions.count(precision) == 1 else word)
    return marks
