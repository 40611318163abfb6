"""Repeating a run from its bundle, and listing what has changed since."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aco.config.run_config import RunConfig
from aco.errors import AcoError
from aco.lab.cases import Case, options_of, providers_of
from aco.lab.ort.demo_model import DEMO_FILE, write_demo_model
from aco.lab.ort.model import file_sha256
from aco.store.bundle import Bundle
from aco.store.files import damaged
from aco.store.lab_result import Repeat, RepeatDifference
from aco.store.metadata import ENVIRONMENT_FILE, RECIPE_FILE
from aco.store.versions import require_readable

_VERSION = 1
_MADE_BY = {"program": "`aco record`", "import": "`aco import`"}


@dataclass(frozen=True)
class Original:
    """A session of `aco run`, with its configuration pointing at where its files are now."""

    bundle: Bundle
    config: RunConfig
    notes: list[str]


def recipe_of(config: RunConfig, cases: list[Case]) -> dict[str, Any]:
    """The recipe that repeats a run: its settings with every default filled in, and file hashes."""
    hashes: dict[str, Any] = {}
    for case in cases:
        meta = case.model.meta
        hashes[meta["path"]] = {"sha256": meta["sha256"], "beside": meta["external_data"]}
    models = []
    for entry in config.models:
        inputs = entry.inputs and entry.inputs.absolute()
        if inputs:
            hashes[str(inputs)] = {"sha256": file_sha256(inputs), "beside": {}}
        models.append(
            {
                "path": str(entry.path.absolute()),
                "name": entry.name,
                "inputs": inputs and str(inputs),
                "shapes": entry.shapes or config.shapes,
                "providers": providers_of(entry, config),
                "options": options_of(entry, config),
            }
        )
    settings = config.model_dump(include={"runs", "iterations", "warmup", "seed"})
    if config.latency_limit:
        settings["latency_limit"] = config.latency_limit
    settings["lab"] = config.lab.model_dump() if config.lab else False
    return {"version": _VERSION, "config": settings | {"models": models}, "files": hashes}


def read_original(bundle: Bundle, scratch: Path, with_inputs: bool = True) -> Original:
    """Read a session's recipe, find each of its files again, and check their hashes."""
    folder, recipe = Path(str(bundle.path)), _recipe_in(bundle)
    notes: list[str] = []
    try:
        require_readable(folder / RECIPE_FILE, recipe["version"], _VERSION)
        config = RunConfig.model_validate(recipe["config"])

        def found(path: Path) -> Path:
            return _find(path, recipe["files"][str(path)], folder, scratch, notes)

        models = [
            model.model_copy(
                update={
                    "path": found(model.path),
                    "inputs": found(model.inputs) if model.inputs and with_inputs else None,
                }
            )
            for model in config.models
        ]
    except (KeyError, TypeError, AttributeError, ValueError):
        raise damaged(folder / RECIPE_FILE, "it does not describe a run") from None
    return Original(bundle, config.model_copy(update={"models": models}), [*dict.fromkeys(notes)])


def _recipe_in(bundle: Bundle) -> Any:
    if (kind := bundle.metadata.kind) != "run":
        raise AcoError(
            f"{bundle.path} was made by {_MADE_BY.get(kind, 'a program')}, and only a session of "
            "`aco run` can be repeated",
            "A bundle keeps no command line, so start the program again yourself.",
        )
    if (recipe := bundle.document(RECIPE_FILE)) is None:
        raise AcoError(
            f"{bundle.path} has no {RECIPE_FILE}, so it cannot be repeated",
            "Give aco run the model or its config file.",
        )
    return recipe


def _find(path: Path, hashes: Any, session: Path, scratch: Path, notes: list[str]) -> Path:
    """Find a file with these hashes: at its old path, in the working folder, or by the session."""

    def changed_file(place: Path) -> Path | None:
        files = {place: hashes["sha256"]}
        files |= {place.parent / name: sha256 for name, sha256 in hashes["beside"].items()}
        differing = (
            file
            for file, sha256 in files.items()
            if not file.is_file() or file_sha256(file) != sha256
        )
        return next(differing, None)

    elsewhere = [folder / path.name for folder in (Path.cwd(), session, session.parent)]
    if path.name == DEMO_FILE and not os.path.isfile(path):
        write_demo_model(scratch / DEMO_FILE)
        if not changed_file(scratch / DEMO_FILE):
            return scratch / DEMO_FILE
    changed = []
    for place in filter(os.path.isfile, dict.fromkeys([path, *elsewhere])):
        if file := changed_file(place):
            changed.append(file)
            continue
        if place != path:
            notes.append(f"{place} was used for {path}; they have the same hash")
        return place
    if changed:
        raise AcoError(
            f"{changed[0]} is not the file that the session measured: its SHA-256 differs",
            "Put the original back, or measure the new one with `aco run MODEL.onnx`.",
        )
    raise AcoError(
        f"the session measured {path}, which is no longer there",
        f"Put {path.name} back, or in the working folder or the session's.",
    )


def compare_with_original(original: Original, repeated: Bundle) -> Repeat:
    """List the environment and the settings that differ between a run and its repeat."""
    before, now = dict(_setup_of(original.bundle)), dict(_setup_of(repeated))
    differences = [
        RepeatDifference(key, before.get(key), now.get(key))
        for key in before | now
        # When only one side has a lab, run.lab says all there is to say.
        if before.get(key) != now.get(key)
        and (not key.startswith("lab.") or key in before.keys() & now)
    ]
    return Repeat(original.bundle.metadata.id, differences, original.notes)


def _setup_of(bundle: Bundle) -> Iterator[tuple[str, Any]]:
    """A run's environment and settings as pairs of a dotted key and a value."""
    yield "aco_version", bundle.metadata.aco_version
    environment = bundle.document(ENVIRONMENT_FILE)
    if isinstance(environment, dict):
        yield from _leaves("", environment | {"models": {}})
    recipe, lab = bundle.document(RECIPE_FILE), bundle.metadata.lab
    yield from _leaves("run.", recipe["config"] | {"models": {}, "lab": lab is not None})
    for number, model in enumerate(recipe["config"]["models"]):
        inputs = recipe["files"].get(model.get("inputs"), {}).get("sha256")
        yield from _leaves(f"run.models.{number}.", model | {"path": None, "inputs": inputs})
    for knob in lab.knobs if lab else []:
        yield f"lab.{knob.name}", knob.value or knob.state


def _leaves(prefix: str, document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Flatten nested dicts into pairs of a dotted key and a value."""
    for key, value in document.items():
        if isinstance(value, dict):
            yield from _leaves(f"{prefix}{key}.", value)
        else:
            yield prefix + key, value
