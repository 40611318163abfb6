"""What `aco run` is asked to measure, from flags or from a YAML file."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, model_validator

from aco.config.cpu_lists import format_cpu_list, parse_cpu_list
from aco.config.yaml_file import Document, Strict, as_list, read_yaml
from aco.errors import closest


def parse_shape(value: Any) -> tuple[int, ...]:
    """Parse a shape written as `1x128`, `1,128`, `[1, 128]` or `128`."""
    sizes = re.split(r"\s*[x,*\u00d7]\s*", _as_text(value).lower().strip().strip("[]()").strip())
    if not all(size.isdecimal() for size in sizes):
        raise ValueError("Write a shape as whole numbers, such as 1x128")
    return tuple(int(size) for size in sizes)


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _usable_path(path: Path) -> Path:
    """Return the path in a form that the operating system accepts, or raise ValueError."""
    if "\0" in str(path):
        raise ValueError("Write the path without a NUL character")
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        # The locale cannot encode a letter of the name, so assume that it is UTF-8 on disk.
        return Path(os.fsdecode(str(path).encode()))
    return path


FilePath = Annotated[Path, AfterValidator(_usable_path)]
Shapes = dict[str, Annotated[tuple[int, ...], BeforeValidator(parse_shape)]]
Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]


class RuntimeOptions(Strict):
    """ONNX Runtime's session options. Those not given keep its defaults."""

    intra_op_threads: Natural | None = None
    inter_op_threads: Natural | None = None
    graph_optimization: Annotated[
        Literal["disable", "basic", "extended", "all"] | None, BeforeValidator(_lower)
    ] = None
    execution_mode: Annotated[Literal["sequential", "parallel"] | None, BeforeValidator(_lower)] = (
        None
    )
    cpu_memory_arena: bool | None = None
    memory_pattern: bool | None = None
    session_entries: dict[str, str] = Field(default_factory=dict)
    provider_options: dict[str, str] = Field(default_factory=dict)


class Variants(Strict):
    """The shapes, providers and options to measure with.

    At the top of a file they apply to every model, and under a model they override the top's.
    """

    shapes: Annotated[list[Shapes], BeforeValidator(as_list)] = Field(default_factory=list)
    providers: Annotated[list[str], BeforeValidator(as_list)] = Field(default_factory=list)
    options: RuntimeOptions = RuntimeOptions()


class ModelConfig(Variants):
    """One entry of `models`: a path, or a mapping that has one."""

    path: FilePath
    name: str | None = None
    inputs: FilePath | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_bare_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


# The settings that laboratory mode controls, in the order in which they are applied and reported.
KNOBS = (
    *("cpus", "priority", "cgroup", "numa", "governor", "boost"),
    *("aslr", "seeds", "threads", "gpu_clock"),
)


def _as_text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _cpu_list(value: Any) -> str | None:
    if value is None:
        return None
    if not (cpus := parse_cpu_list(_as_text(value))):
        raise ValueError("Name at least one CPU")
    return format_cpu_list(cpus)


def _knob_names(value: Any) -> list[str]:
    names = _as_text(value or "").lower().replace("-", "_").replace(",", " ").split()
    for name in names:
        if name == "cpus":
            raise ValueError("Pinning cannot be skipped, but it can be given every CPU")
        if name not in KNOBS:
            raise ValueError(closest(name, list(KNOBS[1:])))
    return names


def _megahertz(value: Any) -> Any:
    return re.sub(r"(?i)\s*mhz$", "", value) if isinstance(value, str) else value


class LabOptions(Strict):
    """Options of laboratory mode. Those not given are chosen to suit the host."""

    cpus: Annotated[str | None, BeforeValidator(_cpu_list)] = None
    # The most cores to use.
    cores: Count | None = None
    gpu_clock_mhz: Annotated[
        Annotated[int, Field(ge=100, le=10_000)] | None, BeforeValidator(_megahertz)
    ] = None
    skip: Annotated[list[str], BeforeValidator(_knob_names)] = Field(default_factory=list)

    @model_validator(mode="after")
    def _one_way_to_choose(self) -> "LabOptions":
        if self.cpus and self.cores:
            raise ValueError("Give cpus or cores, not both")
        return self


def _switch_or_options(value: Any) -> Any:
    """Accept `lab: true` and `lab: false` as well as a mapping of options."""
    if isinstance(value, dict | LabOptions):
        return value
    try:
        return {} if TypeAdapter(bool).validate_python(value) else None
    except ValueError:
        raise ValueError("Write true, false, or options such as {cpus: 2-5}") from None


class RunConfig(Variants, Document):
    """Everything that one `aco run` measures."""

    models: Annotated[list[ModelConfig], BeforeValidator(as_list), Field(min_length=1)]
    runs: Count = 5
    iterations: Count | None = None
    warmup: Natural | None = None
    seed: Natural = 0
    # A time with its unit, for the P99 of the best batch size.
    latency_limit: Annotated[str, BeforeValidator(_as_text)] | None = None
    out: FilePath | None = None
    lab: Annotated[LabOptions | None, BeforeValidator(_switch_or_options)] = None


def read_run_config(path: Path) -> RunConfig:
    """Read a YAML configuration. Relative paths in it start from the file's own folder."""
    config = read_yaml(path, RunConfig)

    def located(named: Path | None) -> Path | None:
        return named and path.parent / os.path.expanduser(named)

    models = [
        model.model_copy(update={"path": located(model.path), "inputs": located(model.inputs)})
        for model in config.models
    ]
    return config.model_copy(update={"models": models, "out": located(config.out)})
