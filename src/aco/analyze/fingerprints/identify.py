"""Makes the fingerprint of one kernel name: its identity, family, precision and library."""

import hashlib
import re
from dataclasses import dataclass
from functools import lru_cache

from aco.analyze.fingerprints import rules
from aco.analyze.fingerprints.rules import UNKNOWN, Scheme, words_of
from aco.analyze.fingerprints.spelling import canonical
from aco.store.tensorrt_names import parse_layer_name

_SHORT_LENGTH = 60
# Patterns see no more of a function's name than this, which bounds the time that any can take.
_MATCHED_LENGTH = 320
_LONGEST_PHRASE = 4
_NO_SCHEME = Scheme(UNKNOWN, [])

_QUALIFIED_NAME = re.compile(r"[A-Za-z_]\w*(?:::\w+)*")
_PUNCTUATION_TO_SPACE = str.maketrans(dict.fromkeys("<>,:*#{}[]", " "))
_CUTE_TILE = re.compile(r"<cute::C<(\d{2,4})>,cute::C<(\d{2,4})>,cute::C<(\d{2,4})>>")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NODE_NUMBER = re.compile(r"_\d+$")
_WEIGHTS = {"shape": 0, "copy": 1, "elementwise": 2, "indexing": 2, "quantisation": 2}
_WEIGHTS |= dict.fromkeys(("gemm", "convolution", "attention", "recurrent", "moe"), 4)
_MODEL_HASH = re.compile(r"_\d{6,}")


@dataclass(frozen=True)
class Fingerprint:
    id: str
    short_name: str
    family: str
    precision: str | None
    library: str


@lru_cache(maxsize=1 << 15)
def fingerprint(name: str, op_type: str | None = None, provider: str | None = None) -> Fingerprint:
    """Identify a kernel. Give `op_type` and `provider` if it is really an ONNX Runtime node."""
    return _of_node(op_type, provider) if op_type else _of_kernel(name)


def is_collective(kernel: str) -> bool:
    return fingerprint(kernel).family == "collective"


def is_memory_bound(family: str) -> bool | None:
    """Whether a family is usually memory-bound. None if it has no usual limit, as attention."""
    return rules.families().memory_bound.get(family)


def _of_node(op_type: str, provider: str | None) -> Fingerprint:
    onnx = rules.onnx()
    # A compiling provider names each partition after a hash of the model's path or contents.
    operator = _MODEL_HASH.sub("", op_type)
    backend = (provider or "").removesuffix("ExecutionProvider").lower()
    library = onnx.library_of.get(backend, f"onnxruntime_{backend}") if backend else "onnxruntime"
    return Fingerprint(
        _hash(f"{library} {operator}"),
        _shortened(operator),
        onnx.family_of.get(operator, UNKNOWN),
        onnx.precision_of.get(operator),
        library,
    )


def _of_kernel(name: str) -> Fingerprint:
    identity = canonical(name)
    function, _, arguments = identity.partition("<")
    function = (function or identity)[:_MATCHED_LENGTH]
    is_launcher = arguments and rules.libraries().launcher.fullmatch(function)
    operation = _operation(arguments) if is_launcher else ""
    scheme, family = _classify(function, operation)
    if scheme is _NO_SCHEME:
        scheme = _scheme_of_instance(identity[:_MATCHED_LENGTH])
        family = scheme.family
    if scheme is _NO_SCHEME and (layer := _of_layer(name)):
        return layer
    if scheme.counter:
        counted, function = function, re.sub(scheme.counter, "", function)
        identity = function + identity[len(counted) :]
    # Without a scheme, `f16` or `sgemm` in a name could mean anything. A type is still a type.
    marked = "" if scheme is _NO_SCHEME else f"{function} {operation}"
    precision = _precision(scheme, identity, marked, arguments)
    short_name = _short_name(scheme, function, operation)
    if len(short_name) > _SHORT_LENGTH and family != UNKNOWN and (details := _details(short_name)):
        short_name = " ".join(filter(None, [scheme.library, family, precision, *details]))
    elif short_name == "kernel" and family != UNKNOWN:
        short_name = f"{scheme.library} {family} kernel"
    elif tile := _CUTE_TILE.search(arguments):
        short_name += f" {'x'.join(tile.groups())}"
    return Fingerprint(_hash(identity), _shortened(short_name), family, precision, scheme.library)


def _of_layer(name: str) -> Fingerprint | None:
    """Identify a layer of TensorRT, or a kernel of TensorFlow, by the operators in its name."""
    layer = parse_layer_name(name[:_MATCHED_LENGTH])
    kinds = [_NODE_NUMBER.sub("", node.rpartition("/")[2]) for node in layer.nodes]
    families = [rules.onnx().family_of.get(kind) for kind in kinds]
    if layer.added:
        family = "copy"
    # A range names only its ends, and the nodes between them may be anything.
    elif families and None not in families and not layer.is_range:
        family = max(filter(None, families), key=weight_of)
    else:
        return None
    library = UNKNOWN if kinds == [name] else "tensorrt"
    return Fingerprint(_hash(name), _shortened(name), family, None, library)


def weight_of(family: str) -> int:
    """Ranks the families of operators that were fused, by what each usually costs."""
    return _WEIGHTS.get(family, 3)


def _operation(arguments: str) -> str:
    """The functor or class that a generic launcher runs: its first meaningful template argument."""
    names = (found[0][:_MATCHED_LENGTH] for found in _QUALIFIED_NAME.finditer(arguments))
    return next(filter(_is_operation, names), "")


@lru_cache(maxsize=1 << 12)
def _is_operation(name: str) -> bool:
    return not rules.libraries().not_an_operation.fullmatch(_own_name(name))


@lru_cache(maxsize=1 << 12)
def _classify(function: str, operation: str) -> tuple[Scheme, str]:
    """The naming scheme that a function matches, and its family."""
    libraries = rules.libraries()
    found = libraries.any_scheme.match(f"{function}<{operation}" if operation else function)
    if not found or not found.lastgroup:
        return _NO_SCHEME, UNKNOWN
    scheme = libraries.schemes[int(found.lastgroup[1:])]
    if scheme.by_words is not None:
        for name in (_own_name(operation), _own_name(function), f"{function} {operation}"):
            if family := _family_by_words(name, scheme.by_words):
                return scheme, family
    return scheme, scheme.family


def _scheme_of_instance(identity: str) -> Scheme:
    found = (scheme for pattern, scheme in rules.libraries().by_instance if pattern.match(identity))
    return next(found, _NO_SCHEME)


def _family_by_words(name: str, among: list[str]) -> str | None:
    """The family of the highest-ranked known phrase in a name. `among` limits the families."""
    phrases = rules.families().phrases
    words = words_of(name)
    found = []
    for start in range(len(words)):
        phrase = ""
        for word in words[start : start + _LONGEST_PHRASE]:
            phrase += word
            if phrase in phrases and (not among or phrases[phrase][1] in among):
                found.append(phrases[phrase])
    return min(found)[1] if found else None


def _precision(scheme: Scheme, identity: str, marked: str, arguments: str) -> str | None:
    """The scheme's own precision, or else the narrowest that the name or its types mention."""
    for precision, pattern in scheme.precisions.items():
        if re.match(pattern, identity):
            return None if precision == UNKNOWN else precision
    known = rules.precisions()
    found = {known.of_mark[mark] for mark in known.any_mark.findall(marked.lower())}
    types = known.of_type.keys() & arguments.translate(_PUNCTUATION_TO_SPACE).split()
    found.update(known.of_type[kind] for kind in types)
    return min(found, key=known.narrowest_first.index, default=None)


def _short_name(scheme: Scheme, function: str, operation: str) -> str:
    if not operation or scheme is _NO_SCHEME:
        own_name = _own_name(function)
        if scheme.omit and len(own_name) > _SHORT_LENGTH:
            return re.sub(scheme.omit, "", own_name)
        is_bare = own_name.lower() in ("kernel", "globalkernel")
        return "::".join(function.split("::")[-2:]) if is_bare else own_name
    if not scheme.label:
        return _own_name(operation)
    stem = rules.libraries().operation_affix.sub("", _own_name(operation))
    return f"{scheme.label} {_CAMEL_HUMP.sub('_', stem).lower()}"


def _details(name: str) -> list[str]:
    """The tile size and other details that tell similar kernels apart. Empty without a tile."""
    found = [detail.search(name) for detail in rules.libraries().details]
    return [detail[1] for detail in found if detail] if found[0] else []


def _own_name(qualified: str) -> str:
    return qualified.rpartition("::")[2]


def _shortened(name: str) -> str:
    return name if len(name) <= _SHORT_LENGTH else name[: _SHORT_LENGTH - 3] + "..."


def _hash(identity: str) -> str:
    return hashlib.blake2b(identity.encode(errors="replace"), digest_size=8).hexdigest()
