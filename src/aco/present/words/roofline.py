"""The roofline and its ceilings, in words."""

from aco.analyze.twin.ceilings import Ceiling, Ceilings
from aco.analyze.twin.roofline import OperatorRoofline, Roofline
from aco.present.words import units

_TIMES = {"kernels": "kernel", "nodes": "node", "operators": "operator"}


def headline(roofline: Roofline) -> str:
    share = units.share(roofline.modelled_ns, roofline.total_ns)
    heu = "" if roofline.heu is None else f"HEU {roofline.heu:.0%}; "
    return f"{heu}costs are known for {share} of {_TIMES[roofline.basis]} time"


def ceilings_line(ceilings: Ceilings, precisions: set[str | None]) -> str:
    """A device's bandwidth, and its FLOP rates in the given precisions."""

    def said(label: str, ceiling: Ceiling, unit: str) -> str:
        return f"{label} {units.rate(ceiling.per_s, unit)} ({ceiling.source})"

    rates = [said(name, own, "FLOP") for name, own in ceilings.flops.items() if name in precisions]
    return f"{ceilings.device}: {', '.join([*rates, said('memory', ceilings.bandwidth, 'B')])}"


def model_lines(roofline: Roofline) -> list[str]:
    return [
        f"{model.name}: {units.amount(model.flops, 'FLOP')} an inference"
        + (f", without {model.unknown_nodes:,} nodes" if model.unknown_nodes else "")
        for model in roofline.models
        if model.flops is not None
    ]


def operator_row(operator: OperatorRoofline) -> dict[str, str]:
    shapes = [shape for shape in operator.input_shapes if shape and isinstance(shape, list)]
    sizes = " ".join("x".join(map(str, shape)) for shape in shapes[:3])
    name = operator.label if operator.op_type else f"{operator.name.removeprefix('aten::')} {sizes}"
    return {
        "operator": name,
        "total": units.duration(operator.total_ns),
        "FLOP/s": units.amount(operator.flops_per_s, "") if operator.flops else "",
        "bytes/s": units.amount(operator.bytes_per_s, ""),
        "limit": "cache" if operator.served_from_cache else operator.bound or "",
        "HEU": "" if operator.heu is None else f"{operator.heu:.0%}",
    }
