"""The ONNX nodes that TensorRT names in one of its layers."""

import re
from dataclasses import dataclass

_ADDED = re.compile(r"Reformatting CopyNode for (?:Input|Output) Tensor \d+ to (.*)", re.DOTALL)
_RANGE = re.compile(r"\{ForeignNode\[(.*)\.\.\.(.*)\]\}")
_STATED = re.compile(r"\[ONNX Layer: (.*?)\](?=\W*(?:\[ONNX Layer: |$))")
# Layers without an ONNX node, the wrappers of pointwise fusions, and the compiler's own suffix.
_NOISE = re.compile(r"\(Unnamed Layer\* \d+\) \[[^\]]*\]\S*|PWN\(|_myl\d+_\d+$|^__my[le]\S*")
_SEPARATOR = re.compile(r"\s*(?:\+|\|\||,)\s*")


@dataclass(frozen=True)
class LayerName:
    nodes: list[str]
    # TensorRT added the layer, to change a tensor's layout or type for those nodes.
    added: bool = False
    # `nodes` has only the first and the last of them.
    is_range: bool = False


def parse_layer_name(name: str, metadata: str = "") -> LayerName:
    """Split a name such as `Conv_5 + Add_6 + Relu_7`. Newer versions list the nodes as metadata."""
    if added := _ADDED.fullmatch(name):
        name = added[1]
    if stated := _STATED.findall(metadata):
        return LayerName(list(dict.fromkeys(stated)), bool(added))
    if ends := _RANGE.search(name):
        nodes = _split(ends[1])[:1] + _split(ends[2])[-1:]
        return LayerName(nodes, bool(added), is_range=True)
    return LayerName(_split(name), bool(added))


def _split(name: str) -> list[str]:
    parts = (part.strip(" )") for part in _SEPARATOR.split(_NOISE.sub("", name)))
    return list(dict.fromkeys(filter(None, parts)))
