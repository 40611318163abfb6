"""The job behind `aco run` and `aco demo`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from aco._native import disabled
from aco.api.session import Session, bundle_of, open_session, save_results
from aco.collect import recorders
from aco.collect.attach import discard_session
from aco.config.run_config import RunConfig
from aco.config.settings import Settings
from aco.errors import AcoError
from aco.govern.sla.quantities import METRICS, parse_amount
from aco.jobs.run_nodes import add_nodes
from aco.lab.cases import Case, plan_cases, with_threads
from aco.lab.journal import recover
from aco.lab.knobs.bench import MeasuredProgram
from aco.lab.laboratory import Lab, open_lab
from aco.lab.ort.installed import CPU, require
from aco.lab.repeat import Original, compare_with_original, read_original, recipe_of
from aco.lab.runs import Measure, Measured, measure_cases
from aco.spool.assemble import assemble
from aco.store.bundle import Bundle, writing_tables
from aco.store.files import read_json, write_json
from aco.store.metadata import (
    ENVIRONMENT_FILE,
    MODEL_FILE,
    RECIPE_FILE,
    RUNTIME_FILE,
    SPOOL,
    read_metadata,
    update_metadata,
)
from aco.store.progress import Progress
from aco.store.scratch import scratch_folder


def open_original(session: Path, scratch: Path, with_inputs: bool) -> Original:
    """Read what is needed to repeat a session. Its model may be rebuilt in `scratch`."""
    return read_original(bundle_of(open_session(session)), scratch, with_inputs)


def run_models(
    config: RunConfig,
    settings: Settings,
    progress: Progress,
    original: Original | None = None,
    measure: Measure = measure_cases,
) -> Session:
    """Measure every case of `config` into a new session.

    `original` is the session that this one repeats, if any.
    """
    recover()
    if disabled():
        raise AcoError("ACO_DISABLE is set, so nothing can be measured", "Unset it.")
    limit_ns = _latency_limit_ns(config)
    with scratch_folder() as scratch:
        cases = plan_cases(config, scratch)
        folder, measured = _measure(cases, config, settings, scratch, progress, measure)
        if original:
            repeat = compare_with_original(original, Bundle(folder, read_metadata(folder)))
            update_metadata(folder, repeat=repeat)
        write_json(folder / RUNTIME_FILE, _describe_runtime(config, measured, limit_ns))
        bundle = add_nodes(folder, assemble(folder)[0], measured)
    session = Session(bundle)
    save_results(folder, session)
    return session


def _latency_limit_ns(config: RunConfig) -> int | None:
    if config.latency_limit is None:
        return None
    try:
        return round(parse_amount(config.latency_limit, METRICS["p99"]))
    except ValueError as error:
        problem = f"the latency limit {config.latency_limit!r} is not a time"
        raise AcoError(problem, f"{error}.") from None


def _measure(
    cases: list[Case],
    config: RunConfig,
    settings: Settings,
    scratch: Path,
    progress: Progress,
    measure: Measure,
) -> tuple[Path, list[Measured]]:
    title = ", ".join(dict.fromkeys(case.model.name for case in cases))
    program = MeasuredProgram(
        config.seed,
        may_use_gpu=any(case.provider != CPU for case in cases),
        own_threads=frozenset(filter(None, (case.options["intra_op_threads"] for case in cases))),
    )
    recording = lab = None
    try:
        with open_lab(config.lab, program) if config.lab else nullcontext() as lab:
            recording = recorders.begin_recording(settings, "run", title)
            assert recording is not None
            _describe_models(recording.folder, cases)
            write_json(recording.folder / RECIPE_FILE, recipe_of(config, cases))
            if lab:
                update_metadata(recording.folder, lab=lab.result())
            if lab and (threads := lab.threads):
                cases = [with_threads(case, threads) for case in cases]
            measured = measure(cases, config, scratch, progress, lab)
    except BaseException as error:
        if recording:
            _end(recording, lab)
            _keep_what_was_measured(recording.folder, error)
        raise
    _end(recording, lab)
    return recording.folder, measured


def _end(recording: recorders.Attachment, lab: Lab | None) -> None:
    recorders.end_recording(recording)
    recorders.flush_into(recording.folder)
    if lab:
        update_metadata(recording.folder, lab=lab.result())


def _keep_what_was_measured(folder: Path, error: BaseException) -> None:
    """After a failure, keep the session if it has timed runs, and otherwise delete it."""
    if any("timed" in path.read_text() for path in (folder / SPOOL).glob("*.phases")):
        update_metadata(folder, interrupted=True)
        open_session(folder)
        error.add_note(f"What was measured until then is in {folder}.")
    else:
        discard_session(folder)


def _describe_models(folder: Path, cases: list[Case]) -> None:
    models = {case.model.name: case.model for case in cases}
    write_json(folder / MODEL_FILE, {"models": [model.meta for model in models.values()]})
    hashes = {name: {"sha256": model.meta["sha256"]} for name, model in models.items()}
    write_json(folder / ENVIRONMENT_FILE, read_json(folder / ENVIRONMENT_FILE) | {"models": hashes})
    with writing_tables(folder) as writer:
        for model in models.values():
            writer.append("graph_nodes", model.nodes)
            writer.append("graph_edges", model.edges)


def _describe_runtime(
    config: RunConfig, measured: list[Measured], limit_ns: int | None
) -> dict[str, Any]:
    return {
        "onnxruntime": require("onnxruntime").__version__,
        "seed": config.seed,
        "latency_limit_ns": limit_ns,
        "cases": [
            {
                "name": item.case.name,
                "model": item.case.model.name,
                "batch_size": item.case.batch_size,
                "series": item.case.series,
                "provider": item.case.provider,
                "providers_in_session": item.profiled.providers,
                "options": item.case.options,
                "inputs": item.case.inputs,
                "supplied_inputs_sha256": item.case.supplied_sha256,
                "runs": [
                    {key: vars(run)[key] for key in ("pid", "warmup", "settled", "iterations")}
                    for run in item.timed
                ],
                "profiled_iterations": item.profiled.iterations,
            }
            for item in measured
        ],
    }
