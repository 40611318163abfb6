from pathlib import Path
from typing import Annotated

import typer

from aco.cli.gate import RequireSlaVerdict, status_kept
from aco.cli.lake_flags import EngineName, LakePath, ModelFlag, ServiceFlag, Since
from aco.cli.options import Json, expanded
from aco.cli.output import console, print_json, progress_bar


def fleet(
    lake: LakePath = None,
    sla: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            callback=expanded,
            help="Judge latency by this SLA; a breach exits with 1.",
        ),
    ] = None,
    require_verdict: RequireSlaVerdict = True,
    since: Since = None,
    service: ServiceFlag = None,
    model: ModelFlag = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List every host and row, not only the first.")
    ] = False,
    engine: EngineName = "duckdb",
    as_json: Json = False,
) -> None:
    """Find slow hosts, odd GPUs, drift and bad rollouts among the sessions of a lake."""
    from aco.api.lake import choose, open_lake
    from aco.govern.fleet.part import with_findings_of_whole
    from aco.govern.regression.gate import sla_exit_status
    from aco.jobs.fleet import survey_fleet

    with progress_bar() as progress:
        opened = open_lake(lake, progress)
    chosen = choose(opened, since, service=service, model=model)
    result = survey_fleet(chosen, sla, engine)
    if (whole := choose(opened, since)).table.num_rows > chosen.table.num_rows:
        result = with_findings_of_whole(result, survey_fleet(whole, None, engine), service, model)
    with status_kept(sla_exit_status(result.sla, require_verdict)):
        if as_json:
            print_json(result.to_dict())
        else:
            from aco.present.terminal.fleet import print_fleet

            print_fleet(console(), result, everything)
