"""A fleet in the terminal, and its findings in words."""

from collections.abc import Collection, Mapping, Sequence

from rich.console import Console
from rich.text import Text

from aco.analyze.pace import Clock
from aco.errors import listed
from aco.govern.fleet.result import (
    Drift,
    Fleet,
    FleetHost,
    FleetLatency,
    OddGpu,
    Regression,
    SlowHost,
)
from aco.govern.fleet.rollouts import MODEL_VERSION
from aco.present.terminal.listing import print_columns, print_skipped
from aco.present.words import units
from aco.present.words.units import moment, plural

_ROWS = {"Findings": 20, "Latency": 30, "Drift": 10, "Kernels": 10, "Hosts": 10}
_GPU_WORDS = {
    "sclk_mhz": ("runs at", "{:,.0f} MHz"),
    "temperature_c": ("is at", "{:.0f} °C"),
    "throttle_ratio": ("is throttled", "{:.0%} of the time"),
}


Subject = Regression | SlowHost | OddGpu | FleetLatency | FleetHost


def findings(fleet: Fleet) -> list[tuple[str, str, Subject]]:
    """The fleet's findings, each as a label, a sentence and what it is about."""
    found: list[tuple[str, str, Subject]] = []
    found += [("regression", _regression(own), own) for own in fleet.regressions]
    found += [("slow host", _slow_host(own), own) for own in fleet.slow_hosts]
    found += [("GPU", _odd_gpu(own), own) for own in fleet.odd_gpus]
    found += [("SLA", _breach(own), own) for own in fleet.latency if own.sla == "breach"]
    return found + [
        ("silent", f"{own.host} was last seen at {moment(own.last_seen_wall_ns)}.", own)
        for own in fleet.hosts
        if own.silent
    ]


def _work(model: str | None, service: str | None, step: str, clock: Clock = "host") -> str:
    name = f"{step} of {model or service}" if model or service else step
    return name + " (GPU time)" * (clock == "device")


def _regression(found: Regression) -> str:
    owner = next((own.model or own.service for own in found.workloads), None) or MODEL_VERSION
    updates = " with ".join(
        f"{owner if own.component == MODEL_VERSION else own.component} {own.new} (from {own.base})"
        for own in found.updates
    )
    works = list(
        dict.fromkeys(_work(own.model, own.service, own.step, own.clock) for own in found.workloads)
    )
    return (
        f"{updates} is {found.delta_pct:.1f}% slower, measured {found.basis}"
        + (f", at {listed(works)}" if works else "")
        + f". It has run since {moment(found.first_seen_wall_ns)}, on {listed(found.hosts)}."
    )


def _slow_host(found: SlowHost) -> str:
    since = f", since {moment(found.since_wall_ns)}" if found.since_wall_ns else ""
    return (
        f"{found.host} is {found.delta_pct:.1f}% slower than its {plural(found.peers, 'peer')} "
        f"at {_work(found.model, found.service, found.step, found.clock)}{since}."
    )


def _odd_gpu(found: OddGpu) -> str:
    verb, form = _GPU_WORDS[found.measure]
    return (
        f"{found.gpu} of {found.host} {verb} {form.format(found.value)} when busy; "
        f"its {found.peers:,} peers, {form.format(found.peers_value)}."
    )


def _breach(found: FleetLatency) -> str:
    metrics = [own["metric"] for own in found.sla_findings if own["status"] == "breach"]
    place = ", ".join(filter(None, (found.hardware, found.version)))
    work = _work(found.model, found.service, found.step) + (f" ({place})" if place else "")
    return f"{work} breaches its limit on {' and '.join(metrics)}."


def print_fleet(console: Console, fleet: Fleet, everything: bool) -> None:
    def print_table(
        title: str, rows: Sequence[Mapping[str, str | None]], numbers: Collection[str]
    ) -> None:
        if rows:
            print_columns(console, rows[: heading(title, len(rows))], numbers)

    def heading(title: str, count: int) -> int:
        shown = count if everything else min(count, _ROWS[title])
        detail = f"  {shown} of {count:,}; --all lists them" if shown < count else ""
        console.print(Text(f"\n{title}", "bold") + Text(detail, "not bold dim"))
        return shown

    counts = f"{plural(len(fleet.hosts), 'host')}, {plural(fleet.sessions, 'session')}"
    counts += f" ({fleet.synthetic:,} synthetic)" if fleet.synthetic else ""
    console.print(Text(units.printable(f"{counts} in {fleet.lake}"), "bold"), soft_wrap=True)
    found = findings(fleet)
    for kind, sentence, _ in found[: heading("Findings", len(found))]:
        console.print(Text(f"{kind}: ", "red") + Text(units.printable(sentence)), soft_wrap=True)
    if not found:
        console.print("Nothing stands out.")
    numbers = (
        "hosts",
        "steps",
        "median",
        "P99",
        "GPU median",
        "SLA incidents",
        "calls",
        "total",
        "share",
    )
    print_table("Latency", list(map(_latency_row, fleet.latency)), numbers)
    for own in fleet.drift[: heading("Drift", len(fleet.drift))] if fleet.drift else ():
        console.print(Text(units.printable(_drift(own))), soft_wrap=True)
    kernels = [
        {"kernel": own.short_name, "family": own.family, "hosts": units.count(own.hosts)}
        | {"calls": units.count(own.calls), "total": units.duration(own.total_ns)}
        | {"share": units.share(own.share or 0, 1)}
        for own in fleet.kernels
    ]
    print_table("Kernels", kernels, numbers)
    flagged = {own.host for own in fleet.slow_hosts} | {own.host for own in fleet.odd_gpus}
    hosts = sorted(fleet.hosts, key=lambda own: not (own.silent or own.host in flagged))
    print_table("Hosts", list(map(_host_row, hosts)), ("GPUs", "sessions", "incidents"))
    if fleet.notes or fleet.skipped:
        console.print()
    for note in fleet.notes:
        console.print(Text("note: ", "yellow") + Text(units.printable(note)), soft_wrap=True)
    print_skipped(console, fleet.skipped)


def _latency_row(own: FleetLatency) -> dict[str, str | None]:
    return {
        "model": own.model,
        "service": own.service,
        "step": own.step,
        "hardware": own.hardware,
        "version": own.version,
        "hosts": units.count(own.hosts),
        "steps": units.count(own.count),
        "median": units.duration(own.median_ns),
        "P99": units.duration(own.p99_ns),
        "GPU median": units.duration(own.device_median_ns) if own.device_median_ns else None,
        "SLA": own.sla,
        "SLA incidents": units.count(own.sla_incidents) if own.sla_incidents else None,
    }


def _drift(own: Drift) -> str:
    usual, *others = own.releases
    parts = [f"{usual.version} on {plural(len(usual.hosts), 'host')}"]
    parts += [f"{release.version} on {listed(release.hosts)}" for release in others]
    return f"{own.component} ({own.hardware or 'unknown hardware'}): {'; '.join(parts)}"


def _host_row(own: FleetHost) -> dict[str, str | None]:
    return {
        "host": own.host,
        "hardware": own.hardware,
        "GPUs": str(own.gpu_count) if own.gpu_count else None,
        "driver": own.driver,
        "models": ", ".join(own.models),
        "sessions": units.count(own.sessions),
        "incidents": units.count(own.incidents) if own.incidents else None,
        "last seen (UTC)": moment(own.last_seen_wall_ns),
    }
