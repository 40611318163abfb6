"""A session's folder and its session.json. The recorder uses this, so it needs no pyarrow."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from aco.errors import AcoError
from aco.store.files import damaged, locked, read_json, write_json
from aco.store.session_layout import ENVIRONMENT_FILE as ENVIRONMENT_FILE
from aco.store.session_layout import FORMAT_VERSION as FORMAT_VERSION
from aco.store.session_layout import METADATA_FILE as METADATA_FILE
from aco.store.session_layout import SPOOL as SPOOL
from aco.store.session_layout import now_ns as now_ns
from aco.store.session_layout import read_both_clocks, session_path
from aco.store.versions import known_fields, require_readable
from aco.version import __version__

if TYPE_CHECKING:
    from aco.store.lab_result import LabResult, Repeat

MODEL_FILE = "model/model_meta.json"
RUNTIME_FILE = "runtime/ort_config.json"
BOTTLENECK_FILE = "metrics/bottleneck.json"
PARTITION_FILE = "runtime/migraphx_partition.json"
VERDICT_FILE = "regress/verdict.json"
RECIPE_FILE = "runtime/run_config.json"

# What made the session. In order: the first aco.trace(), aco.record(), `aco record`, `aco run`,
# `aco import`, `aco-collect` all the time, and `aco-collect` for a trigger.
Kind = Literal["process", "recording", "program", "run", "import", "rolling", "incident"]
Status = Literal["recording", "complete", "interrupted"]
Trigger = Literal["sla", "outlier", "ewma", "cusum", "death", "capture", "hang", "memory"]


@dataclass(frozen=True)
class Collector:
    """The state of one collector in a session, with the reason if it is not fully on."""

    state: Literal["on", "off", "degraded", "failed"]
    reason: str | None = None
    # It left some events out on purpose, to stay within the overhead budget.
    sampled: bool = False


@dataclass(frozen=True)
class Anchor:
    """One moment on the session's clock and on the wall clock."""

    session_ns: int
    wall_ns: int


@dataclass(frozen=True)
class Process:
    pid: int | None
    parent_pid: int | None
    # "recovered": it ended without notice, and its last records were taken from its rings.
    state: Literal["running", "finished", "recovered", "lost"]


@dataclass(frozen=True)
class Source:
    """An imported file."""

    file: str
    format: str
    size_bytes: int
    # The rows taken from it, by table. Empty if a more precise file of the same run gave them all.
    rows: dict[str, int]
    # Events of kinds that no table holds.
    left_out: dict[str, int]
    host: str | None
    pid: int | None
    rank: int | None
    world_size: int | None
    versions: dict[str, str]
    with_stacks: bool


@dataclass(frozen=True)
class Incident:
    """Why the flight recorder was frozen."""

    trigger: Trigger
    message: str
    time_ns: int
    pid: int | None = None
    step_id: int | None = None
    # If several steps were slow: their name, and when that began.
    step_name: str | None = None
    since_ns: int | None = None
    # Copied from the summary, for lists of incidents. None until it has been analysed.
    cause: str | None = None
    explanation: str | None = None
    # It was the steps' GPU time that was long, which nothing on the host explains.
    by_gpu_time: bool = False
    # Copied from the summary too: the step's attributes, and the code that was to blame.
    attributes: dict[str, Any] = field(default_factory=dict)
    code: list[dict[str, Any]] = field(default_factory=list)
    # For a hang: the steps that were stuck, and how long such a step usually takes.
    stuck_step_ids: list[int] = field(default_factory=list)
    usual_ns: int | None = None
    # For a breach of the SLA: the metric whose limit was breached.
    metric: str | None = None


@dataclass(frozen=True)
class Metadata:
    """The contents of session.json."""

    id: str
    kind: Kind
    status: Status = "recording"
    format_version: int = FORMAT_VERSION
    aco_version: str = __version__
    title: str | None = None
    # Any of "host", "service", "model" and "version".
    labels: dict[str, str] = field(default_factory=dict)
    incident: Incident | None = None
    clock: str | None = "CLOCK_BOOTTIME"
    anchors: list[Anchor] = field(default_factory=list)
    start_ns: int | None = None
    end_ns: int | None = None
    exit_status: int | None = None
    # The program or the measurement was cut short, though aco itself stopped in good order.
    interrupted: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    # Its processes run the eBPF probes, though those may yet fail to load.
    with_probes: bool = False
    processes: list[Process] = field(default_factory=list)
    collectors: dict[str, Collector] = field(default_factory=dict)
    # Records lost, by table and then by cause.
    dropped: dict[str, dict[str, int]] = field(default_factory=dict)
    invalid: int = 0
    warnings: list[str] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    # Identifies the state of the spool that the tables were made from.
    spool_digest: str | None = None
    # The tables are final, and any remains of the spool are ignored.
    sealed: bool = False
    lab: "LabResult | None" = None
    repeat: "Repeat | None" = None

    def __post_init__(self) -> None:
        # Assembling the tables replaces the warnings, so the laboratory's are added back here.
        if self.lab:
            absent = [warning for warning in self.lab.warnings if warning not in self.warnings]
            object.__setattr__(self, "warnings", self.warnings + absent)


def anchor_now() -> Anchor:
    return Anchor(*read_both_clocks())


def session_folder(root: str, wall_ns: int | None = None, token: str | None = None) -> Path:
    return Path(session_path(root, wall_ns, token))


def write_metadata(folder: Path, metadata: Metadata) -> None:
    write_json(folder / METADATA_FILE, asdict(metadata))


def update_metadata(folder: Path, **changes: Any) -> None:
    """Changes some fields of session.json, and has the next reader assemble the tables again."""
    with locked(folder):
        write_metadata(folder, replace(read_metadata(folder), spool_digest=None, **changes))


def read_metadata(folder: Path) -> Metadata:
    document = read_json(folder / METADATA_FILE)
    if document is None:
        raise AcoError(f"{folder} is not a session", "Give a folder that holds a session.json.")
    return parse_metadata(folder, document)


def parse_metadata(folder: Path, document: Any) -> Metadata:
    path = folder / METADATA_FILE
    try:
        require_readable(folder, document["format_version"], FORMAT_VERSION)
        values = known_fields(Metadata, document)
        values["anchors"] = [Anchor(**known_fields(Anchor, item)) for item in values["anchors"]]
        values["processes"] = [
            Process(**known_fields(Process, item)) for item in values["processes"]
        ]
        values["sources"] = [
            Source(**known_fields(Source, item)) for item in values.get("sources", [])
        ]
        values["collectors"] = {
            name: Collector(**known_fields(Collector, item))
            for name, item in values["collectors"].items()
        }
        if incident := values.get("incident"):
            values["incident"] = Incident(**known_fields(Incident, incident))
        if values.get("lab") is not None or values.get("repeat") is not None:
            # Only now, since defining its classes would delay a program's first step.
            from aco.store.lab_result import read_lab, read_repeat

            values["lab"] = read_lab(values.get("lab"))
            values["repeat"] = read_repeat(values.get("repeat"))
        return Metadata(**values)
    except KeyError as error:
        raise damaged(path, f"it has no {error}") from None
    except (TypeError, AttributeError) as error:
        raise damaged(path, error) from None
