"""Renders Jinja templates. A page has its style and script inline, and its CSP allows no others."""

import base64
import hashlib
import json
import re
import time
import zlib
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import quote

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup, escape

from aco.present.web import charts
from aco.present.words import frames, units
from aco.version import __version__

_SCRIPTS = (
    "page.js",
    "tables.js",
    "dashboard.js",
    "tracks.js",
    "find.js",
    "flame.js",
    "timeline.js",
    "waterfall.js",
)
_SCALES = {name: size for size, name in (*units.TIME_UNITS, *units.SIZE_UNITS)}
_SCALES |= {prefix: 1000**power for power, prefix in enumerate("kMGTP", 1)}
_QUANTITY = re.compile(r"([-+]?\d[\d,]*\.?\d*) ?(\w*)")


def render(template: str, *, served: bool = False, **context: Any) -> str:
    page = _environment().get_template(template)
    return page.render(policy=policy(served), **context)


@cache
def policy(served: bool) -> str:
    """The Content-Security-Policy. A served page may also talk to its own server."""

    def digest(text: str) -> str:
        return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()

    own = "'self'" if served else "'none'"
    return (
        f"default-src 'none'; script-src 'sha256-{digest(_asset(*_SCRIPTS))}'; "
        f"style-src 'sha256-{digest(_asset('page.css'))}'; img-src data:; base-uri 'none'; "
        f"connect-src {own}; form-action {own}"
    )


def packed(document: object) -> Markup:
    """JSON, deflated and in base 64, for `unpack` in page.js. No text in it can end its element."""
    text = json.dumps(document, separators=(",", ":"))
    return Markup(base64.b64encode(zlib.compress(text.encode(), 1)).decode())


def _asset(*names: str) -> str:
    folder = files("aco.present") / "templates/assets"
    return "".join((folder / name).read_text(encoding="utf-8") for name in names)


def _shown(value: Any) -> Any:
    if value is None:
        return units.UNKNOWN
    return units.printable(value) if type(value) is str else value


def _shortened(text: str | None, length: int) -> str | None:
    return text and units.shortened(text, length)


def _prose(text: str) -> Markup:
    """Escape a text, and mark up what is in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(units.printable(text)))))


def _quantity(text: str) -> float | None:
    """The number that a text such as "1.5 ms" starts with, in base units, for sorting a table."""
    match = _QUANTITY.match(text)
    return float(match[1].replace(",", "")) * _SCALES.get(match[2], 1) if match else None


def function_address(name: str) -> str:
    """The address, within a report, that marks a function in the flame graph."""
    return f"#function={quote(name, safe='', errors='replace')}"


def layer_address(text: str) -> str:
    """The address, within a report, that filters the tree of layers."""
    return f"#layer={quote(text[:1000], safe='', errors='replace')}"


def moment(wall_ns: int | None) -> str:
    if wall_ns is None:
        return units.UNKNOWN
    return datetime.fromtimestamp(wall_ns // 10**9, UTC).strftime("%Y-%m-%d %H:%M:%S")


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """A cache of compiled templates, since compiling takes most of a small report's time.

    A failure to write it, as on a full disk, does not fail the page.
    """

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def _compiled_templates() -> jinja2.BytecodeCache | None:
    try:
        # Jinja makes a private folder for the user, and refuses one that is not.
        return _CompiledTemplates(pattern=f"aco-{__version__}-{jinja2.__version__}-%s")
    except (OSError, RuntimeError):
        return None


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("aco.present"),
        autoescape=True,
        auto_reload=False,
        bytecode_cache=_compiled_templates(),
        # Most processes render one page, and folding constants takes longer than it saves.
        optimized=False,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": units.duration,
        "size": units.size,
        "count": units.count,
        "percent": lambda ratio: units.UNKNOWN if ratio is None else f"{ratio:.1%}",
        "width": lambda ratio: f"{min(max(ratio, 0), 1):.2%}",
        "moment": moment,
        "shortened": _shortened,
        "sentence": units.sentence,
        "prose": _prose,
        "quantity": _quantity,
        "packed": packed,
        "numeric": lambda heading: f"#{heading}",
        "plot_area": lambda chart: Markup(charts.plot_area(chart)),
    }
    environment.globals |= {
        "style": Markup(_asset("page.css")),
        "script": Markup(_asset(*_SCRIPTS)),
        "version": __version__,
        "attribute_value": lambda key, own: own if isinstance(own, str) else frames.value(key, own),
        "location": frames.location,
        "function_address": function_address,
        "layer_address": layer_address,
        "seconds_since": lambda wall_ns: max(time.time_ns() - wall_ns, 0) // 10**9,
    }
    return environment
