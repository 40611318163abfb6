"""Traces in SQLite. Their tables tell the tools apart."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from aco.ingest.input_file import InputFile
from aco.ingest.readers.run_names import nsys_run, rocprof_run, rocprofv3_run
from aco.ingest.readers.sqlite import nsys, rocpd, rocprof, rpd
from aco.ingest.readers.sqlite.connection import MAGIC, connected, is_cut_off
from aco.ingest.readers.sqlite.database import Database
from aco.ingest.reading import Format, Reading

_PRECISION = 40
_DAMAGED = "damaged"
_TOOLS = {"rocprofv3": rocpd, "rpd": rpd, "nsys": nsys, "rocprof": rocprof}
# The tool of each file is cached for all formats, because opening a file can mean copying it.
_tools_found: WeakKeyDictionary[InputFile, str | None] = WeakKeyDictionary()


def _tool_of(file: InputFile) -> str | None:
    """Name the tool that wrote the database, or return _DAMAGED if damage hides that."""
    if not file.binary_head.startswith(MAGIC):
        return None
    if file not in _tools_found:
        with connected(file) as (connection, direct):
            database = Database(connection, direct, lambda share: None)
            tool = next((name for name in _TOOLS if _TOOLS[name].recognise(database)), None)
            _tools_found[file] = tool or (_DAMAGED if _damage(file, database) else None)
    return _tools_found[file]


def _damage(file: InputFile, database: Database) -> str | None:
    if is_cut_off(file):
        return "is cut off"
    return database.damage and f"is damaged ({database.damage})"


def _read(file: InputFile, reading: Reading) -> None:
    with connected(file) as (connection, direct):
        database = Database(
            connection, direct, lambda share: file.report_position(int(share * file.size_bytes))
        )
        if reading.format.tool in _TOOLS:
            _TOOLS[reading.format.tool].read(database, reading)
    file.report_position(file.size_bytes)
    if damage := _damage(file, database):
        if not any(rows for table, rows in reading.rows.items() if table != "devices"):
            raise file.error(
                f"is a SQLite database that {damage}, and none of its events can be read",
                "Copy or export it again; `sqlite3 FILE .recover` may salvage some rows.",
            )
        reading.warn(f"{damage}; the rows that could be read are kept, and others may be missing")
        # An empty table no longer means that there was nothing.
        reading.rows = {table: rows for table, rows in reading.rows.items() if rows}


def _written_by(tool: str) -> Callable[[InputFile], bool]:
    def recognise(file: InputFile) -> bool:
        try:
            return _tool_of(file) == tool
        except OSError:
            # The reader will meet the same error, and unlike `recognise` it can report it.
            return tool == _DAMAGED

    return recognise


FORMATS = [
    Format(
        "rocpd-sqlite",
        "rocprofv3",
        _written_by("rocprofv3"),
        _read,
        _PRECISION,
        run_name=rocprofv3_run,
    ),
    Format(
        "rocprof-v1-sqlite",
        "rocprof",
        _written_by("rocprof"),
        _read,
        _PRECISION,
        run_name=rocprof_run,
    ),
    Format("rpd-sqlite", "rpd", _written_by("rpd"), _read, _PRECISION, run_name=rocprof_run),
    Format(
        "nsys-sqlite",
        "nsys",
        _written_by("nsys"),
        _read,
        _PRECISION,
        clock="capture",
        run_name=nsys_run,
    ),
    Format("damaged-sqlite", _DAMAGED, _written_by(_DAMAGED), _read),
]
