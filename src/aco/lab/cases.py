"""Expanding a run's configuration into cases: one model, one set of inputs, one provider."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from aco.config.run_config import ModelConfig, RunConfig, Shapes
from aco.lab.ort.feeds import save_inputs
from aco.lab.ort.inputs import (
    batch_dimension,
    batch_size,
    explain_guesses,
    format_shape,
    make_inputs,
)
from aco.lab.ort.installed import resolve_provider, short_name
from aco.lab.ort.model import Model, file_sha256, read_model


@dataclass(frozen=True)
class Case:
    # Its steps have this name too.
    name: str
    model: Model
    provider: str
    options: dict[str, Any]
    # Every run reads the same file.
    inputs_file: Path
    inputs: dict[str, dict[str, Any]]
    supplied_sha256: str | None
    # A warning for each made-up input that decides a branch or a trip count.
    guesses: tuple[str, ...] = ()
    # None for a model whose shapes are fixed.
    batch_size: int | None = None
    # What the sweep changes beside the batch. Cases that share it compete for the best batch size.
    series: str = ""


def plan_cases(config: RunConfig, scratch: Path) -> list[Case]:
    """List the cases, and save their inputs. Raises any error that can be found before running."""
    names = _distinct([entry.name or stem_as_text(entry.path) for entry in config.models])
    cases: list[Case] = []
    for entry, name in zip(config.models, names, strict=True):
        cases += _cases_of(read_model(entry.path, name), entry, config, scratch, len(cases))
    distinct = _distinct([case.name for case in cases])
    return [replace(case, name=name) for case, name in zip(cases, distinct, strict=True)]


def stem_as_text(path: Path) -> str:
    """A file's stem as valid UTF-8, which tables need. A name may hold undecodable bytes."""
    return os.fsencode(path.stem).decode(errors="replace")


def _distinct(names: list[str]) -> list[str]:
    """Number the names that occur more than once."""
    totals, seen = Counter(names), Counter[str]()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if totals[name] == 1 else f"{name} #{seen[name]}")
    return distinct


def providers_of(entry: ModelConfig, config: RunConfig) -> list[str]:
    requested = entry.providers or config.providers
    return [resolve_provider(name) for name in requested] or [resolve_provider(None)]


def options_of(entry: ModelConfig, config: RunConfig) -> dict[str, Any]:
    return config.options.model_dump() | entry.options.model_dump(exclude_unset=True)


def with_threads(case: Case, threads: int) -> Case:
    """Give a case a thread count, unless it has one.

    By default ONNX Runtime starts a thread for each core of the host, and pins it there.
    """
    own = case.options["intra_op_threads"]
    return replace(case, options=case.options | {"intra_op_threads": own or threads})


def _cases_of(
    model: Model, entry: ModelConfig, config: RunConfig, scratch: Path, first_number: int
) -> Iterator[Case]:
    shape_sets = entry.shapes or config.shapes or [{}]
    providers, options = providers_of(entry, config), options_of(entry, config)
    for number, (shapes, provider) in enumerate(product(shape_sets, providers), first_number):
        values = make_inputs(model, shapes, entry.inputs, config.seed)
        inputs_file = scratch / f"inputs-{number}.npz"
        # The name tells only what differs between the model's cases.
        varying = {
            name: shape
            for name, shape in shapes.items()
            if any(other.get(name) != shape for other in shape_sets)
        }
        batch = batch_size(model, values)
        ending = [short_name(provider)] * (len(providers) > 1)
        named = [f"{name}={format_shape(shape)}" for name, shape in shapes.items()]
        yield Case(
            " ".join([model.name, *named * (len(shape_sets) > 1), *ending]),
            model,
            provider,
            options,
            inputs_file,
            save_inputs(inputs_file, values),
            file_sha256(entry.inputs) if entry.inputs else None,
            tuple(explain_guesses(model, values, shapes, entry.inputs)),
            batch,
            " ".join([model.name, *_beside_the_batch(model, varying), *ending]),
        )


def _beside_the_batch(model: Model, shapes: Shapes) -> Iterator[str]:
    """Describe the shapes without their batch, as in `input_ids=Nx128`."""
    inputs, batch = {tensor.name for tensor in model.inputs}, batch_dimension(model)
    for name, shape in shapes.items():
        if name in inputs and len(shape) > 1:
            yield f"{name}=Nx{format_shape(shape[1:])}"
        elif name not in inputs and name != batch:
            yield f"{name}={format_shape(shape)}"
