"""The cases of an `aco run` in the terminal."""

from rich.console import Console

from aco.analyze.sweep import CaseResult, Sweep
from aco.present.terminal.widgets import heading, print_rows, safe
from aco.present.words import bottleneck, roofline, sweep

_KERNELS, _ADVICE = 5, 2


def print_sweep(console: Console, found: Sweep | None) -> None:
    if found is None:
        return
    heading(console, "Cases", "items/s is the batch over the median")
    print_rows(console, sweep.case_rows(found))
    for line in sweep.best_lines(found):
        console.print(safe(line, "bold"))


def print_case(console: Console, case: CaseResult) -> None:
    heading(console, case.name, case.bottleneck.class_)
    if case.kernels.top:
        print_rows(console, sweep.kernel_rows(case, _KERNELS))
    if case.roofline:
        console.print(safe(f"Roofline: {roofline.headline(case.roofline)}", "dim"))
    for item in case.bottleneck.advice[:_ADVICE]:
        # The time saved is of all the steps, and would mislead beside that of one.
        saving = bottleneck.saving(item, case.bottleneck.basis_ns, with_time=False)
        console.print(safe(f"{saving}: {item.action}"))
