"""A batch of rows whose cells are still text, and the typed columns that can be read from it."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from aco.ingest.reading import Reading
from aco.ingest.text.numbers import (
    decimal_mark_of,
    exact_integers,
    first_ambiguous,
    first_rounded,
    matches,
    only,
    reals,
    respelled,
    undecorated,
)

ORIGINAL_FILE = "Import the file as the tool wrote it, not a copy saved by a spreadsheet."
_SPREADSHEET_DIGITS = 15
# With fewer times than this, all can end in 0 by chance.
_TELLING_COUNT = 6


@lru_cache(maxsize=4096)
def key_of(label: str) -> str:
    """Reduce a label to a key: `Start_Timestamp` and `START TIMESTAMP` give `starttimestamp`."""
    return re.sub(r"[^a-z0-9%]", "", label.casefold().replace("\N{GREEK SMALL LETTER MU}", "u"))


class TextRows:
    """A batch of rows of text, with methods that parse one column each.

    The methods take all the keys that a column has had in the tool's versions, and use the first
    that is present. An absent column is all null.
    """

    def __init__(
        self, reading: Reading, labels: Sequence[str], columns: Sequence[pa.Array]
    ) -> None:
        self.reading = reading
        self.labels = list(labels)
        self.keys = [key_of(label) for label in labels]
        self.count = len(columns[0])
        # The column whose last cell is withheld, because the file may end in the middle of it.
        self.cut_column: int | None = None
        self._columns = columns

    def has(self, *keys: str) -> bool:
        return self._place(keys) is not None

    def cells(self, place: int) -> pa.Array:
        """Return the column at index `place`, trimmed, with null for empty cells."""
        cells = pc.utf8_trim_whitespace(self._columns[place])
        cells = only(pc.not_equal(cells, ""), cells)
        if place != self.cut_column:
            return cells
        self.reading.warn(
            f"may be cut off in its last row, whose {self.labels[place]} "
            f"({cells[-1].as_py() or 'empty'}) is therefore not used"
        )
        return pa.concat_arrays([cells[:-1], pa.nulls(1, pa.string())])

    def stacked(self, places: Sequence[int]) -> pa.Array:
        """Return `cells` of these columns, one after the other. It is quicker for thousands."""
        columns = [self.cells(at) if at == self.cut_column else self._columns[at] for at in places]
        cells = pc.utf8_trim_whitespace(pa.concat_arrays([pa.array([], pa.string()), *columns]))
        return only(pc.not_equal(cells, ""), cells)

    def text(self, *keys: str) -> pa.Array:
        place = self._place(keys)
        return pa.nulls(self.count, pa.string()) if place is None else self.cells(place)

    def integers(self, *keys: str) -> pa.Array:
        return self._whole_numbers(keys, 0, essential=False)

    def identifiers(self, *keys: str) -> pa.Array:
        """Parse a column of ids, in which 0 means "none" and becomes null."""
        values = self.integers(*keys)
        return only(pc.not_equal(values, 0), values)

    def nanoseconds(self, *keys: str, power: int = 0) -> pa.Array:
        """Parse a column of times whose unit is 10**power ns, and return them in ns."""
        values = self._whole_numbers(keys, power, essential=True)
        long = values.filter(pc.greater_equal(values, 10**_SPREADSHEET_DIGITS))
        if len(long) >= _TELLING_COUNT and not (long.to_numpy() % 10).any():
            self.reading.warn(
                f"has times that all end in 0: if a spreadsheet saved it, they were rounded to "
                f"{_SPREADSHEET_DIGITS} digits"
            )
        return values

    def reals(self, *keys: str) -> pa.Array:
        return reals(self.numbers(self.text(*keys)))

    def numbers(self, cells: pa.Array, whole: bool = False) -> pa.Array:
        """Rewrite `cells` of this batch with a decimal point and no thousands marks.

        If they leave the decimal mark unclear, the batch's other columns decide. `whole` says that
        the column has no fractions, so that a lone mark groups thousands.
        """
        cells = undecorated(cells)
        mark = decimal_mark_of(cells)
        if mark is None and (example := first_ambiguous(cells)):
            mark = self._decimal_mark or self._assumed_mark(example, whole)
        return respelled(cells, mark or ".")

    def whole(self, columns: dict[str, pa.Array], *needed: str) -> pa.Table:
        """Make a table of the rows that have all `needed` columns.

        The other rows are counted as unreadable.
        """
        table = pa.table(columns)
        for name in needed:
            if table[name].null_count:
                table = table.filter(table[name].is_valid())
        self.reading.unreadable += self.count - table.num_rows
        return table

    def _place(self, keys: Sequence[str]) -> int | None:
        return next((self.keys.index(key) for key in keys if key in self.keys), None)

    def _whole_numbers(self, keys: Sequence[str], power: int, essential: bool) -> pa.Array:
        """Parse integers. Digits lost to rounding are an error if `essential`, else a warning."""
        if (place := self._place(keys)) is None:
            return pa.nulls(self.count, pa.int64())
        if power == 0 and place != self.cut_column:
            try:
                return self._columns[place].cast(pa.int64())
            except pa.ArrowInvalid:
                pass
        cells = self.numbers(self.cells(place), whole=power == 0)
        if example := first_rounded(cells, power):
            problem = f"has its {self.labels[place]} rounded to scientific notation ({example})"
            if essential:
                problem += ", so the timestamps and durations cannot be recovered"
                raise self.reading.file.error(problem, ORIGINAL_FILE)
            self.reading.warn(f"{problem}; those cells are not used")
            cells = only(pc.invert(matches(cells, "[eE]")), cells)
        return exact_integers(cells, power)

    @cached_property
    def _decimal_mark(self) -> str | None:
        cells = pc.utf8_trim_whitespace(pa.concat_arrays(list(self._columns)))
        return decimal_mark_of(cells)

    def _assumed_mark(self, example: str, whole: bool) -> str:
        if whole:
            return "." if "," in example else ","
        if "." in example:  # As the tools write it.
            return "."
        raise self.reading.file.error(
            f"has the number {example}, whose comma could mark decimals or thousands", ORIGINAL_FILE
        )
