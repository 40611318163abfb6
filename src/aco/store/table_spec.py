"""What a table's declaration in schema.py can say: its columns, and how each layer treats it."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal

import pyarrow as pa


@dataclass(frozen=True)
class Spooled:
    """How a table that is recorded live is assembled from the spool.

    Its records are declared in src/cpp/core/ring/tables.def, which also says whether the daemon
    keeps them in rolling sessions.
    """

    # The collector that is marked as degraded when rows are lost. "steps" is the recorder itself.
    collector: str
    # Lost rows count in the summary's `dropped`, since they are the program's own events and not
    # something that aco added.
    counts_as_dropped: bool = False
    # One recorder writes the rows of several processes, which may be in different phases of a run.
    has_many_processes: bool = False


@dataclass(frozen=True)
class Imported:
    """How a table is checked and merged when other tools' files are imported."""

    # Formats divide host events among such tables differently, so all must come from one format.
    is_host_event: bool = False
    # A row without an end is valid, and ends when it starts.
    is_instant: bool = False
    # A row without any time is valid too.
    time_is_optional: bool = False


@dataclass(frozen=True)
class Place:
    """The tracks of the timeline that rows go on.

    There is a group of tracks for each rank and value of `group_column`, and in it a track called
    `noun` for each value of `column`.
    """

    group: Literal["process", "GPU", "host"]
    group_column: str | None
    noun: str = ""
    column: str | None = None
    # It takes only rows that have a value in all of `needs` and in none of `lacks`.
    needs: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()

    @property
    def keys(self) -> list[str]:
        """The columns that choose a row's track."""
        return [name for name in ("rank", self.group_column, self.column) if name]

    @property
    def columns(self) -> set[str]:
        """All the columns that it reads."""
        return {*self.keys, *self.needs, *self.lacks}


PROCESS = Place("process", "pid")
DEVICE = Place("GPU", "device")
HOST = Place("host", None)
THREAD = Place("process", "pid", "thread", "tid")

Colour = Literal["blue", "light blue", "cyan", "green", "orange", "purple", "red", "grey", "slate"]


@dataclass(frozen=True)
class Slices:
    """Draws each row as a bar from its start to its end, in the export and in the report."""

    # What the report calls the table's tracks.
    label: str
    # A row goes to the first place that takes it.
    places: tuple[Place, ...] = (THREAD,)
    _: KW_ONLY
    # The name of a row that has none.
    default_name: str = "unnamed"
    colour: Colour = "grey"
    # In the export, of two slices with the same start and end, the lower level is the parent.
    level: int = 1000
    # The report lists tracks in this order, and leaves out the last if there are too many.
    report_order: int = 1000
    # The report puts such tracks below the others, as context.
    is_background: bool = False
    # The rows have no end, so they are drawn up to the end of the timeline.
    is_open: bool = False
    # The rows are calls that launch device work, and the export draws an arrow to that work.
    launches: bool = False

    @property
    def columns(self) -> set[str]:
        """The columns that choose a row's track."""
        return {column for place in self.places for column in place.columns}


@dataclass(frozen=True)
class Counters:
    """Draws columns as values over time, in the export and in the report."""

    place: Place
    _: KW_ONLY
    # Columns that hold a value at the row's end.
    levels: tuple[str, ...] = ()
    # Columns that hold an increase over the row. They are drawn as rates, from its start.
    increases: tuple[str, ...] = ()
    # Columns that hold a mean over the row. They are drawn from its start.
    means: tuple[str, ...] = ()
    # The column that names the track. Without it, a track has the name of its column.
    named_by: str | None = None

    @property
    def values(self) -> tuple[str, ...]:
        return (*self.levels, *self.increases, *self.means)

    @property
    def columns(self) -> set[str]:
        """All the columns that it reads."""
        return {*self.place.columns, *self.values, *filter(None, [self.named_by])}


@dataclass(frozen=True)
class TableSpec:
    """One table of a session.

    `spooled` and `drawn` have no default, since a table that lacks them is not an error anywhere
    else: it is just never filled, or never seen.
    """

    # The path of its Parquet file within a session.
    file: str
    fields: list[pa.Field]
    _: KW_ONLY
    # None for a table that only an import or an analysis fills.
    spooled: Spooled | None
    drawn: list[Slices | Counters]
    imported: Imported = Imported()
    # Its rows are steps themselves. In any other table, `step_id` is the step that a row is in.
    holds_steps: bool = False
    # Its rows belong to no process, so all of the daemon's sessions on a host can repeat them.
    is_host_wide: bool = False
    # For a table that describes things and not events: the columns that identify a thing. A
    # description can be recorded or imported many times, and is stored once.
    identified_by: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        needed = set(self.identified_by)
        for drawing in self.drawn:
            # A table without ranks is drawn as that of a single process.
            needed |= {"start_ns", "end_ns", *drawing.columns} - {"rank"}
        if lacking := sorted(needed - set(self.schema.names)):
            raise ValueError(f"{self.file} is declared with columns that it lacks: {lacking}")

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(self.fields)

    @property
    def is_timed(self) -> bool:
        return "start_ns" in self.schema.names

    @property
    def is_device_work(self) -> bool:
        """Whether its rows ran on a device, after a call on the host launched them."""
        return "launch_ns" in self.schema.names
