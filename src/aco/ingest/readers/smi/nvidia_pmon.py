"""The output of `nvidia-smi pmon`, which has a line for each process on each GPU."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from aco.ingest.input_file import InputFile
from aco.ingest.readers.smi import nvidia_smi
from aco.ingest.readers.smi.samples import Record, add_samples, in_batches
from aco.ingest.readers.smi.text_logs import count_cut_line, dated_lines
from aco.ingest.reading import Format, Reading
from aco.ingest.text.lines import head_text

_HEADER = re.compile(r"(?mi)^# *(date[ ,\t]+)?(time[ ,\t]+)?gpu[ ,\t]+pid[ ,\t]+type\b")
_NUMBER = re.compile(r"[0-9]{1,9}")
_WHEN = ("timestamp", "date", "time")
_TOOL = replace(nvidia_smi.TOOL, command="nvidia-smi pmon -s um -o DT")
_NAMED_PROCESSES = 3


def _lines(reading: Reading) -> Iterator[Record]:
    labels: list[str] = []
    for line, date in dated_lines(reading):
        # The last cell is the command, which may have spaces.
        cells = line.replace(",", " ").lstrip("#").split(None, len(labels) - 1)
        if _HEADER.match(line):
            labels = line.replace(",", " ").lstrip("#").lower().split()
        elif line.startswith("#") or not labels:
            continue
        elif len(cells) == len(labels) and _NUMBER.fullmatch(cells[labels.index("gpu")]):
            yield date | dict(zip(labels, map(str.strip, cells), strict=True))
        elif line.endswith("\n"):
            reading.unreadable += 1
        else:
            count_cut_line(reading)


def _samples(reading: Reading) -> Iterator[list[Record]]:
    """Yield the lines of one GPU at one time. Without times, a sample ends when a pid repeats."""
    lines: dict[str, Record] = {}
    place = None
    for line in _lines(reading):
        here = [line.get(key) for key in ("gpu", *_WHEN)]
        if lines and (here != place or line["pid"] in lines or "-" in (line["pid"], *lines)):
            yield list(lines.values())
            lines = {}
        lines[line["pid"]], place = line, here
    if lines:
        yield list(lines.values())


def _read(file: InputFile, reading: Reading) -> None:
    # A dash is a process that did not run, unless the GPU never reports that figure.
    reported = {key for line in _lines(reading) for key in line if _NUMBER.fullmatch(line[key])}
    reading.unreadable = 0
    shares: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def totals(lines: list[Record]) -> Record:
        record = {key: lines[0][key] for key in ("gpu", *_WHEN) if key in lines[0]}
        for key in {"sm", "mem", "fb"} & lines[0].keys():
            total = sum(_number(line, key) for line in lines)
            record[key] = str(total if key == "fb" else min(total, 100)) if key in reported else "-"
        for line in lines:
            shares[line["gpu"]][f"{line.get('command')!r} ({line['pid']})"] += _number(line, "sm")
        return record

    add_samples(reading, _TOOL, in_batches(reading, map(totals, _samples(reading))))
    for gpu, own in shares.items():
        if len(active := +own) > 1:
            named = ", ".join(
                f"{name} {busy / active.total():.0%}"
                for name, busy in active.most_common(_NAMED_PROCESSES)
            )
            reading.warn(f"shows {len(active)} processes that share GPU {gpu}'s busy time: {named}")


def _number(line: Record, key: str) -> int:
    return int(line[key]) if _NUMBER.fullmatch(line.get(key, "")) else 0


def _is_log(file: InputFile) -> bool:
    return bool(_HEADER.search(head_text(file)))


FORMATS = [Format("nvidia-smi-pmon", "nvidia-smi", _is_log, _read, clock="wall")]
