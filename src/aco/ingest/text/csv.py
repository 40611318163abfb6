"""Reading CSV as tools write it, and after a spreadsheet, Windows or a crash has changed it.

pyarrow parses each block of rows. A block that it would misread goes through Python line by line:
one with a comment, a repeated header, a row of the wrong width or a stray quote.
"""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from aco.ingest.input_file import InputFile
from aco.ingest.reading import Reading
from aco.ingest.text.lines import head_text, line_blocks
from aco.ingest.text.rows import ORIGINAL_FILE, TextRows, key_of

DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 200
_MAX_LINES_IN_ROW = 200
_BLOCK_BYTES = 1 << 22
_SAMPLE_BYTES = 1 << 16
_SUM_ROW = "total|sum|grand total"


@dataclass(frozen=True)
class Dialect:
    """How one tool writes CSV."""

    # Takes the cells of a line, and says whether it is this tool's header.
    is_header: Callable[[Sequence[str]], bool]
    # Keys of the column in which the tool leaves quotes and separators unescaped.
    free_text: tuple[str, ...] = ()
    # A cell can be a list such as [0, 0], without quotes.
    bare_lists: bool = False
    # Matches a line that gives the time of the rows below it. That time fills an extra column,
    # `timestamp`.
    time_line: re.Pattern[str] | None = None
    # Matches the start of a line of the tool's own log.
    log_line: re.Pattern[str] | None = None
    # The key of a column that rows may leave out, with all those after it.
    optional_from: str | None = None
    # A row that is empty in the column of this key, and has no number, gives the units. They are
    # added to the labels as ` [unit]`.
    units_row_lacks: str | None = None


@dataclass(frozen=True)
class Header:
    """A file's column labels, and the separator between them."""

    labels: tuple[str, ...]
    delimiter: str
    # How many lines the header and all above it take.
    lines: int = 0


def keys_of(labels: Sequence[str]) -> set[str]:
    """Return the keys of these labels, as `key_of` makes them."""
    return {key_of(label) for label in labels}


def split_line(line: str, delimiter: str) -> list[str]:
    """Split one line into cells. A line whose quotes cannot be parsed becomes a single cell."""
    if '"' not in line:
        return line.split(delimiter)
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]


def find_header(file: InputFile, dialect: Dialect) -> Header | None:
    """Find the dialect's header in the file's first lines, with any of the separators."""
    headers = _possible_headers(file)
    return next((header for header in headers if dialect.is_header(header.labels)), None)


def find_late_header(
    file: InputFile, dialect: Dialect, signs: Sequence[bytes], label: str
) -> Header | None:
    """Like `find_header`, for a header that has `label` and may end anywhere in the first block.

    That longer search is only made if the start of the file has one of `signs`.
    """
    if not any(sign in file.head for sign in signs):
        return find_header(file, dialect)
    for number, line in enumerate(head_text(file, _BLOCK_BYTES).split("\n"), 1):
        for delimiter in DELIMITERS if label in line else "":
            if dialect.is_header(labels := _labels(split_line(line, delimiter))):
                return Header(labels, delimiter, number)
    return find_header(file, dialect)


def read_rows(
    reading: Reading, dialect: Dialect, header: Header | None = None
) -> Iterator[TextRows]:
    """Yield the file's rows in batches. The first batch is empty, and gives the columns.

    If the file has a different header further down, the batches after it have those columns.
    """
    if (header := header or find_header(reading.file, dialect)) is None:
        raise reading.file.error("has no header line", ORIGINAL_FILE)
    return _Parser(reading, dialect, header).batches()


def refuse_if_unreadable(reading: Reading) -> None:
    """Raise AcoError if the file had rows, but none of them could be read."""
    if reading.unreadable and not any(reading.rows.values()) and not reading.left_out:
        raise reading.file.error(
            f"has nothing readable: its {reading.unreadable:,} rows or samples are cut off, "
            "malformed, or without a name or a time",
            ORIGINAL_FILE,
        )


# Cached, because every CSV format asks about the same file in turn.
@lru_cache(maxsize=1)
def _possible_headers(file: InputFile) -> list[Header]:
    lines = head_text(file).split("\n")[:_MAX_TITLE_LINES]
    return [
        Header(_labels(split_line(line, delimiter)), delimiter, number)
        for number, line in enumerate(lines, 1)
        for delimiter in DELIMITERS
        if delimiter in line and "\0" not in line
    ]


def _labels(cells: Sequence[str]) -> tuple[str, ...]:
    return tuple(cell.strip().strip('\ufeff"') for cell in cells)


class _Parser:
    """Splits one file into batches of rows, and counts the rows that are unreadable."""

    def __init__(self, reading: Reading, dialect: Dialect, header: Header) -> None:
        self._reading = reading
        self._dialect = dialect
        self._labels = header.labels
        self._delimiter = header.delimiter
        self._title_lines = header.lines
        self._time: str | None = None

    def batches(self) -> Iterator[TextRows]:
        yield self._batch([])
        for block, is_last in _row_blocks(self._reading.file):
            block = self._below_title(block)
            open_row = ""
            if is_last and not block.endswith(b"\n"):
                block, open_row = self._without_cut_row(block)
            clean = self._parse_with_arrow(block)
            parsed = [clean] if clean else self._parse_by_line(block.decode().split("\n"))
            batches = [rows for rows in parsed if rows.count]
            if open_row and batches and not open_row.rstrip().endswith('"'):
                last = batches[-1]
                if _last_may_be_cut(last.cells(len(self._labels) - 1)):
                    last.cut_column = len(self._labels) - 1
            yield from batches

    def _below_title(self, block: bytes) -> bytes:
        """Remove the header and the lines above it from the first block, noting any time line."""
        if not self._title_lines:
            return block
        *title, block = block.split(b"\n", self._title_lines)
        for line in title:
            self._take_time_line(line.decode())
        header_ended, self._title_lines = len(title) == self._title_lines, 0
        return block if header_ended else b""

    def _without_cut_row(self, block: bytes) -> tuple[bytes, str]:
        """Decide about a last row that has no line end, and return the block and that row.

        The row is removed and counted if it is cut off, and "" is returned for it. If it looks
        whole it is kept, since editors also drop the last line end of a complete file.
        """
        start = _end_of_rows(block)
        if block.count(b'"', start) % 2:  # The open quote may be a stray one, many rows back.
            start = block.rfind(b"\n") + 1
        row = block[start:].decode()
        cells = self._cells(row)
        if not re.search(r'[\w"]', row) or self._dialect.is_header(_labels(cells)):
            return block[:start], ""
        if (
            self._reading.file.damage
            or row.count('"') % 2
            or self._fit_to_header(row, cells) is None
        ):
            self._reading.unreadable += 1
            self._reading.warn("is cut off in its last row, which is left out")
            return block[:start], ""
        return block + b"\n", row

    def _parse_with_arrow(self, block: bytes) -> TextRows | None:
        """Parse a block with pyarrow. Returns None if it has to be read line by line."""
        delimiter = self._delimiter.encode()
        first_label = re.escape(self._labels[0].encode() or b"\0")
        # These lines are not data: one with words but no digit (a note, units), and one that starts
        # with the first label (a repeated header) or with a word for a sum.
        no_row = rb'\n(?:[ %s]*+[^\d\n]+\n| *"?(?i:%s|%s)\b)' % (
            delimiter,
            first_label,
            _SUM_ROW.encode(),
        )
        if re.search(no_row, b"\n" + block):
            return None
        # pyarrow does not treat a quote after spaces as a quote. A file is padded throughout or not
        # at all, so a sample is enough.
        if re.search(rb'(^|[\n%s]) +"' % delimiter, block[:_SAMPLE_BYTES]):
            return None
        names = [str(place) for place in range(len(self._labels))]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(block) + 1
                ),
                pyarrow.csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        # pyarrow skips empty lines, but not the rows of bare separators that spreadsheets save.
        if not pc.all(_is_filled(table.columns[0])).as_py():
            table = table.filter(reduce(pc.or_, map(_is_filled, table.columns)))
        return self._rows([column.combine_chunks() for column in table.columns], None)

    def _parse_by_line(self, lines: list[str]) -> Iterator[TextRows]:
        """Parse an irregular block in Python, so that a bad line costs no other."""
        rows: list[list[str]] = []
        times: list[str | None] = []
        place = 0
        blank = f" {self._delimiter}"
        while place < len(lines):
            # A quick path for blank rows, since a spreadsheet can save a million of them.
            if not lines[place].strip(blank):
                place += 1
                continue
            line, place = self._next_row(lines, place)
            cells = self._cells(line)
            if not "".join(cells).strip() or self._take_time_line(line):
                continue
            if self._dialect.log_line and self._dialect.log_line.match(line):
                continue
            if self._take_units(cells):
                continue
            if not any(map(str.isdigit, cells)) and self._dialect.is_header(_labels(cells)):
                if _labels(cells) != self._labels:
                    if rows:
                        yield self._batch(rows, times)
                    self._labels, rows, times = _labels(cells), [], []
            elif self._is_remark(line, cells):
                continue
            elif fitted := self._fit_to_header(line, cells):
                rows.append(fitted)
                times.append(self._time)
            else:
                self._reading.unreadable += 1
        if rows:
            yield self._batch(rows, times)

    def _take_units(self, cells: list[str]) -> bool:
        """Check whether this is the dialect's row of units. If so, add them to the labels."""
        if not (key := self._dialect.units_row_lacks) or any(map(str.isdigit, cells)):
            return False
        keys = [key_of(label) for label in self._labels]
        if key not in keys or len(cells) != len(keys) or cells[keys.index(key)].strip():
            return False
        self._labels = tuple(
            f"{label} [{unit}]" if unit and "[" not in label else label
            for label, unit in zip(self._labels, _labels(cells), strict=True)
        )
        return True

    def _is_remark(self, line: str, cells: list[str]) -> bool:
        """Check for a line that a person added: a comment, a row of units or a row of sums.

        Where the first column holds names, "Total" could be a real name, so such a row is kept.
        """
        if key_of(self._labels[0]) == "name" and len(cells) == len(self._labels):
            return not re.search(r"\d", line)
        is_sum = re.fullmatch(_SUM_ROW, cells[0].strip(' :"'), re.IGNORECASE)
        return bool(is_sum) or line.startswith("#") or not re.search(r"\d|N/A|Active", line)

    def _next_row(self, lines: list[str], place: int) -> tuple[str, int]:
        """Return the row that starts at line `place`, and the index of the line after it.

        An open quote joins the following lines to the row only if the result has the right number
        of cells. Otherwise it is taken for a stray quote.
        """
        if lines[place].count('"') % 2:
            for end in range(place + 1, min(place + _MAX_LINES_IN_ROW, len(lines))):
                if lines[end].count('"') % 2:
                    joined = "\n".join(lines[place : end + 1])
                    if len(self._cells(joined)) == len(self._labels):
                        return joined, end + 1
                    break
        return lines[place], place + 1

    def _cells(self, line: str) -> list[str]:
        cells = split_line(line, self._delimiter)
        if self._dialect.bare_lists and len(cells) > len(self._labels):
            joined: list[str] = []
            for cell in cells:
                if joined and joined[-1].count("[") > joined[-1].count("]"):
                    joined[-1] += "," + cell
                else:
                    joined.append(cell)
            return joined
        return cells

    def _fit_to_header(self, line: str, cells: list[str]) -> list[str] | None:
        """Return exactly one cell for each label, or None if the row does not fit the header.

        Blank cells at the end are added or dropped. Extra separators are taken as part of the
        dialect's free-text column.
        """
        width = len(self._labels)
        if len(cells) >= width and not "".join(cells[width:]).strip():
            return cells[:width]
        if len(cells) < width and not any(self._labels[len(cells) :]):
            return cells + [""] * (width - len(cells))
        keys = [key_of(label) for label in self._labels]
        if len(cells) < width and self._dialect.optional_from in keys[: len(cells) + 1]:
            return cells + [""] * (width - len(cells))
        free = next((keys.index(key) for key in self._dialect.free_text if key in keys), None)
        if free is None or len(pieces := line.split(self._delimiter)) < width:
            return None
        end = len(pieces) - (width - free - 1)
        text = self._delimiter.join(pieces[free:end]).strip()
        if not re.fullmatch(r'".*"', text) or self._is_two_rows(pieces[0], text):
            return None
        others = [piece.strip().strip('"') for piece in pieces[:free] + pieces[end:]]
        return [*others[:free], text[1:-1], *others[free:]]

    @staticmethod
    def _is_two_rows(first_cell: str, text: str) -> bool:
        """Check for a row that was cut off, with the next row written straight after it."""
        return first_cell.startswith('"') and first_cell in text

    def _take_time_line(self, line: str) -> bool:
        """Check whether this is a time line. If so, remember its time for the rows below."""
        line = line.strip(f' "{self._delimiter}')
        if self._dialect.time_line is None or not self._dialect.time_line.fullmatch(line):
            return False
        self._time = line
        return True

    def _batch(self, rows: list[list[str]], times: list[str | None] | None = None) -> TextRows:
        columns = zip(*rows, strict=True) if rows else [()] * len(self._labels)
        return self._rows([pa.array(column, pa.string()) for column in columns], times)

    def _rows(self, columns: list[pa.Array], times: list[str | None] | None) -> TextRows:
        if self._time is None:
            return TextRows(self._reading, self._labels, columns)
        stamps = pa.array(times or [self._time] * len(columns[0]), pa.string())
        return TextRows(self._reading, [*self._labels, "timestamp"], [*columns, stamps])


def _is_filled(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.not_equal(pc.utf8_trim_whitespace(cells), "")


def _row_blocks(file: InputFile) -> Iterator[tuple[bytes, bool]]:
    """Yield blocks of whole rows, each with whether it is the last."""
    pending = b""
    for block in line_blocks(file):
        if len(pending) >= _BLOCK_BYTES:
            end = _end_of_rows(pending)
            yield pending[:end], False
            pending = pending[end:]
        pending += block
    yield pending, True


def _end_of_rows(block: bytes) -> int:
    """Return the offset after the last line end outside quotes.

    If the quotes do not pair up nearby, one is stray, and the very last line end is used.
    """
    last = end = block.rfind(b"\n") + 1
    quotes = block.count(b'"', 0, end)
    for _ in range(_MAX_LINES_IN_ROW):
        if quotes % 2 == 0:
            return end
        start = block.rfind(b"\n", 0, end - 1) + 1
        quotes -= block.count(b'"', start, end)
        end = start
    return last


def _last_may_be_cut(cells: pa.Array) -> bool:
    """Check whether a column's last cell looks like just the start of the cells above it."""
    last, others = cells[-1].as_py(), cells[:-1].drop_null()
    if last is None or len(others) == 0:
        return last is None and len(others) == len(cells) - 1
    if not (number := re.fullmatch(r"-?\d+([.,]\d*)?", last)):
        # Without its leading number, `11.64 M` is the start of `250.00 MiB`.
        endings = pc.replace_substring_regex(others, r"^[\d.,]+", "")
        ending = re.sub(r"^[\d.,]+", "", last)
        seen = pc.any(pc.equal(endings, ending)).as_py()
        return not seen and bool(pc.any(pc.starts_with(endings, ending)).as_py())
    others = others.filter(pc.match_substring_regex(others, r"^-?\d"))
    if number[1]:
        others, last = pc.replace_substring_regex(others, r"^-?\d+", ""), number[1]
    return len(last) < (pc.max(pc.utf8_length(others)).as_py() or 0)
