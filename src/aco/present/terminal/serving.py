"""The serving section of a summary, in the terminal."""

from rich.console import Console
from rich.text import Text

from aco.analyze.serving.results import Serving
from aco.present.terminal.widgets import heading, print_rows, safe
from aco.present.words import phases, serving

_REQUESTS = 5
_KERNELS = 5


def print_serving(console: Console, found: Serving | None) -> None:
    if found is None:
        return
    heading(console, "Serving", serving.headline(found))
    print_rows(console, serving.latency_rows(found))
    if found.phases and found.ttft.count:
        console.print()
    print_rows(console, serving.phase_rows(found))
    if found.load:
        console.print(safe(serving.load_line(found.load)), style="dim")
    for name, phase in found.phases.items():
        if phase.kernels:
            heading(console, f"Phase: {name}", phases.idle_line(phase))
            print_rows(console, phases.kernel_rows(phase)[:_KERNELS])
        if len(phase.by_batch) > 1:
            heading(console, f"{name.capitalize()} time by batch size")
            print_rows(console, phases.batch_rows(phase))
    if found.slowest_requests:
        heading(
            console, "Slowest requests", "the cause is what differs most from the usual request"
        )
    for request in found.slowest_requests[:_REQUESTS]:
        cause = Text(request.cause, "bold") if request.cause else Text("nothing unusual", "dim")
        console.print(Text.assemble(cause, ": ", safe(serving.slow_request(request))))
