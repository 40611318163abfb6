"""The arguments that say what to measure, which `aco run` and `aco ab` share."""

from __future__ import annotations

import os
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from aco.errors import AcoError

if TYPE_CHECKING:
    from aco.config.run_config import RunConfig, Shapes
    from aco.config.settings import Settings

Warmup = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Warm-up iterations. Default: until it settles."),
]
ShapeFlag = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=1x128", help="An input's shape, or a dimension's size. Repeatable."),
]
InputsFlag = Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Real inputs, by name.")]
Seed = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="For made-up inputs. Default: 0.")
]


def read_target(target: Path) -> RunConfig:
    """Read a YAML configuration, or make one for a single model file."""
    from aco.config.run_config import ModelConfig, RunConfig, read_run_config

    if target.suffix.lower() in (".yaml", ".yml"):
        return read_run_config(target)
    return RunConfig(models=[ModelConfig(path=target)])


def override(part: Any, flags: dict[str, Any]) -> Any:
    """Copy a configuration, or a section of one, with the values of the flags that were given."""
    return part.model_copy(update={key: flag for key, flag in flags.items() if flag is not None})


def parse_shapes(flags: list[str] | None, sweeps: list[str] | None = None) -> list[Shapes] | None:
    """A set of shapes for each combination of the values that a name is given."""
    from aco.config.run_config import parse_shape

    given = [("--shape", flag, "input_ids=1x128") for flag in flags or []]
    given += [("--sweep", flag, "batch_size=1,8,32") for flag in sweeps or []]
    choices: dict[str, dict[tuple[int, ...], None]] = {}
    for option, flag, example in given:
        name, _, sizes = flag.rpartition("=")
        try:
            if not name.strip():
                raise ValueError
            shapes = map(parse_shape, sizes.split(",") if option == "--sweep" else [sizes])
            choices.setdefault(name.strip(), {}).update(dict.fromkeys(shapes))
        except ValueError:
            raise AcoError(
                f"{option} {flag} is not a name and a shape", f"Write it like {option} {example}."
            ) from None
    if not choices:
        return None
    return [dict(zip(choices, shapes, strict=True)) for shapes in product(*choices.values())]


def settings_for(config: RunConfig, out: Path | None) -> Settings:
    """Resolve the settings. Sessions go to `--out`, else ACO_OUT, else the file's `out`."""
    from aco.config.settings import resolve_settings

    return resolve_settings({"out": out or os.environ.get("ACO_OUT") or config.out})
