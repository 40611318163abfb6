"""One spelling for a kernel's name, whichever tool wrote it.

GNU's, LLVM's and Nsight's demanglers disagree on return types, parameters, casts, lambdas, `const`
and spaces. What is left without those is the function's name and its template arguments.
"""

import re

from aco.analyze.fingerprints.demangle import demangle

_DESCRIPTOR_SUFFIXES = (" [clone .kd]", " (.kd)", ".kd")
_OPENS_A_LIST = re.compile(r"\w[(<]")
_SYNONYMS = (
    ("<unnamed>::", ""),
    ("std::bfloat16_t", "__bf16"),
    ("[abi:cxx11]", ""),
    ("unsigned ", "unsigned_"),
    ("signed char", "signed_char"),
    ("long long", "long_long"),
    ("long double", "long_double"),
)
# They name a library's version, the architectures that it was built for, or a source file's hash.
_BUILD_NAMESPACE = re.compile(r"(?:ROCPRIM_\d|CUB_\d|THRUST_\d|_V_\d|_GLOBAL__N_)\w{0,200}::")
_CONST = re.compile(r" const\b|const (?<!\wconst )")
# Only a lambda's first parameter tells what type an ATen kernel works on.
_SCALAR = r"(float|double|c10::\w+)"
_LAMBDA = re.compile(rf"\{{lambda\((?:const )?{_SCALAR}")
_LLVM_LAMBDA = re.compile(rf"'lambda(\d{{0,9}})'\({_SCALAR}?")
_NSIGHT_INSTANCE = re.compile(r" \(instance (\d+)\)\]")
_PARENTHESIS = re.compile(r"([()])")
_RETURN_TYPE = re.compile(r" (?<=[\w>*&] )[A-Za-z_]")
_PUNCTUATION = re.compile(r"([<>, ])")
_LITERAL = re.compile(r"([<,])(?:true|false|(-?\d+)[ul]+)(?=[,>])")


def canonical(name: str) -> str:
    name = name.strip()
    for suffix in _DESCRIPTOR_SUFFIXES:
        name = name.removesuffix(suffix)
    if name.startswith("_Z"):
        name = demangle(name)
    is_cpp = "::" in name or name.startswith("void ")
    if name.isidentifier() or not (is_cpp or _OPENS_A_LIST.search(name)):
        return name
    text = name.removeprefix("void ")
    if text.startswith(("std::enable_if<", "enable_if<")):
        # Nsight leaves the condition's `>` without parentheses, so its brackets do not pair up.
        text = text.partition(">::type ")[2] or text
    text = text.replace("(anonymous namespace)::", "").replace(
        "decltype(nullptr)", "std::nullptr_t"
    )
    text = _without_parentheses(_with_plain_lambdas(text) if "lambda" in text else text)
    for spelling, synonym in _SYNONYMS:
        text = text.replace(spelling, synonym)
    if "const" in text:
        text = _CONST.sub("", text)
    if "_NS::" in text or "::_V_" in text or "_GLOBAL__N_" in text:
        text = _BUILD_NAMESPACE.sub("", text)
    if _RETURN_TYPE.search(text):
        text = _without_return_types(text)
    return _LITERAL.sub(_plain_literal, text.replace(" ", "").replace("&", "")) or name


def _with_plain_lambdas(text: str) -> str:
    """Spell each lambda as `{lambda:float#2}`. `_without_parentheses` removes its parameters."""
    if "'lambda" in text:
        return _LLVM_LAMBDA.sub(_numbered_lambda, text)
    text = _NSIGHT_INSTANCE.sub(r"#\1}", text.replace("[lambda", "{lambda"))
    return _LAMBDA.sub(r"{lambda:\1(", text)


def _numbered_lambda(found: re.Match[str]) -> str:
    scalar = f":{found[2]}" if found[2] else ""
    return f"{{lambda{scalar}#{int(found[1]) + 2 if found[1] else 1}}}("


def _plain_literal(found: re.Match[str]) -> str:
    return found[1] + (found[2] or ("1" if found[0].endswith("true") else "0"))


def _without_parentheses(text: str) -> str:
    """Remove parameter lists and casts. In `&(function)`, remove only the parentheses."""
    pieces = _PARENTHESIS.split(text)
    kept, depth = [pieces[0]], 0
    for parenthesis, following in zip(pieces[1::2], pieces[2::2], strict=True):
        if parenthesis == ")":
            depth = max(depth - 1, 0)
        elif depth or not kept[-1].endswith("&"):
            depth += 1
        if not depth:
            kept.append(following)
    return "".join(kept)


def _without_return_types(text: str) -> str:
    """Remove return types: where two names stand side by side, the first is one."""
    kept: list[str] = []
    argument_starts = [0]
    after_space = False
    for piece in filter(None, _PUNCTUATION.split(text)):
        if after_space and (piece[0].isalpha() or piece[0] == "_"):
            del kept[argument_starts[-1] :]
        if not (after_space := piece == " "):
            kept.append(piece)
        if piece == "<":
            argument_starts.append(len(kept))
        elif piece == ",":
            argument_starts[-1] = len(kept)
        elif piece == ">" and len(argument_starts) > 1:
            argument_starts.pop()
    return "".join(kept)
