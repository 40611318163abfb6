"""Gathers the notices of what is compiled into aco: `notices.py OUTPUT SOURCE...`."""

import re
import sys
from importlib.metadata import distribution
from pathlib import Path

_COMMENT = re.compile(r"/\*.*?\*/|(?:^//[^\n]*\n)+", re.DOTALL | re.MULTILINE)
_NOTICE = re.compile(r"copyright \(c\)|copyright \d{4}|licensed to the apache", re.IGNORECASE)


def notices_in(source: Path) -> list[str]:
    comments = _COMMENT.findall(source.read_text(errors="replace"))
    if found := [comment.strip() for comment in comments if _NOTICE.search(comment)]:
        return list(dict.fromkeys(found))
    sys.exit(f"{source} has no copyright notice where aco's build expects one")


def packaged(package: str, prefix: str) -> list[str]:
    files = distribution(package).files or []
    return [
        file.read_text()
        for file in files
        if file.parts[0].endswith(".dist-info") and file.name.startswith(prefix)
    ]


def main() -> None:
    output, *sources = map(Path, sys.argv[1:])
    sections = {
        "pybind11": packaged("pybind11", "LICENSE"),
        **{"/".join(source.parts[-2:]): notices_in(source) for source in sources},
    }
    parts = [part for title, texts in sections.items() for part in (f"==== {title}", *texts)]
    output.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
