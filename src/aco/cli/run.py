from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aco.cli.gate import (
    FailOn,
    Junit,
    Level,
    Markdown,
    RequireVerdict,
    Tolerance,
    deliver,
    status_kept,
)
from aco.cli.lab_flags import LabCpus, LabGpuClock, LabSkip, LabSwitch, lab_options
from aco.cli.model_flags import (
    InputsFlag,
    Seed,
    ShapeFlag,
    Warmup,
    override,
    parse_shapes,
    read_target,
    settings_for,
)
from aco.cli.options import Iterations, Json, Out, RunsFlag
from aco.cli.output import measuring, print_result
from aco.errors import AcoError
from aco.govern.regression.tolerance import TOLERANCE_PCT
from aco.store.scratch import scratch_folder

if TYPE_CHECKING:
    from aco.api.session import Session
    from aco.govern.regression.side import Side
    from aco.govern.regression.verdict import Verdict


def run(
    target: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL.onnx|CONFIG.yaml|SESSION", help="What to measure, or to repeat."
        ),
    ],
    runs: RunsFlag = None,
    iterations: Iterations = None,
    warmup: Warmup = None,
    shape: ShapeFlag = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=1,8,32", help="Measure each of these sizes or shapes."),
    ] = None,
    latency_limit: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Also find the best batch size whose P99 is within it."),
    ] = None,
    inputs: InputsFlag = None,
    provider: Annotated[
        list[str] | None,
        typer.Option(metavar="P", help="cpu, migraphx, cuda and so on. Repeat it to compare them."),
    ] = None,
    seed: Seed = None,
    lab: LabSwitch = None,
    lab_cpus: LabCpus = None,
    lab_gpu_clock: LabGpuClock = None,
    lab_skip: LabSkip = None,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Compare with this baseline, or with these sessions."),
    ] = None,
    tolerance: Tolerance = TOLERANCE_PCT,
    fail_on: FailOn = Level.LOW,
    require_verdict: RequireVerdict = False,
    markdown: Markdown = None,
    junit: Junit = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Measure an ONNX model in fresh processes, then write its session and report."""
    from aco.jobs.report import write_report
    from aco.jobs.run import open_original, run_models
    from aco.store.lake.folders import bucket_address, resolve
    from aco.store.metadata import METADATA_FILE

    # Read first: a bad file should not cost a measurement, and `latest` must not mean this one.
    base = _read_base(baseline) if baseline else None
    if not base and (require_verdict or markdown or junit or fail_on != Level.LOW):
        raise AcoError("there is no verdict without a baseline", "Add --baseline FILE.")
    with scratch_folder() as scratch:
        is_session = bucket_address(target) or os.path.isdir(resolve(target))
        is_session = is_session or target.name == METADATA_FILE
        original = open_original(target, scratch, inputs is None) if is_session else None
        config = original.config if original else read_target(target)
        for_models = {"shapes": parse_shapes(shape, sweep), "providers": provider, "inputs": inputs}
        models = [override(model, for_models) for model in config.models]
        for_all = {"runs": runs, "iterations": iterations, "warmup": warmup, "seed": seed}
        config = override(config, for_all | {"models": models, "latency_limit": latency_limit})
        options = lab_options(config.lab, lab, lab_cpus, lab_gpu_clock, lab_skip)
        config = config.model_copy(update={"lab": options})
        settings = settings_for(config, out)
        with measuring() as progress:
            session = run_models(config, settings, progress, original)
    if base is None:
        print_result(session.summary(), as_json, write_report(session))
        return
    verdict, report = _judge(base, session, tolerance)
    with status_kept(deliver(verdict, fail_on, require_verdict, markdown, junit)):
        print_result(session.summary(), as_json, report, verdict=verdict)


def _read_base(baseline: Path) -> Side:
    from aco.api.compare import read_side

    return read_side(baseline, "base")[0]


def _judge(base: Side, session: Session, tolerance: float) -> tuple[Verdict, Path | None]:
    from aco.api.compare import read_side
    from aco.jobs.diff import diff_sides

    try:
        return diff_sides(base, *read_side(session, "new side"), tolerance, [])
    except AcoError as error:
        error.add_note(f"What was measured is in {session.path}.")
        raise
