"""The dashboard's routes, and the checks, headers and error pages that apply to all of them."""

import logging
import re
from collections.abc import Callable

from flask import Flask, Response, abort, request
from werkzeug.exceptions import HTTPException

from aco.dashboard.catalog import Catalog, status_of
from aco.dashboard.pages import Answer, Pages
from aco.errors import AcoError
from aco.present.web import dashboard
from aco.present.web.rendering import policy

# Any port is allowed, for tunnels. Any other host name would mean DNS rebinding: a site that has
# pointed its own name at this machine.
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": f"{policy(served=True)}; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_PROBLEMS = {404: "there is no such page", 405: "the dashboard is read-only"}


def create_app(catalog: Catalog, socket: str | None = None) -> Flask:
    app = Flask("aco", static_folder=None, template_folder=None)
    pages = Pages(catalog, socket)
    routes: dict[str, Callable[..., str | Answer | Response]] = {
        "/": pages.sessions,
        "/incidents": pages.incidents,
        "/sessions/<path:name>": pages.session,
        "/perfetto/<path:name>": pages.perfetto,
        "/diff": pages.diff,
        "/history": pages.history,
        "/fleet": pages.fleet,
        "/live": pages.live,
    }
    for rule, view in routes.items():
        app.add_url_rule(rule, view_func=view)
    app.before_request(_check_host)
    app.after_request(_add_headers)
    app.register_error_handler(Exception, _explain)
    return app


def _check_host() -> None:
    if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
        text = "The dashboard answers only to localhost and 127.0.0.1.\n"
        abort(Response(text, 403, mimetype="text/plain"))


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    return response


def _explain(error: Exception) -> tuple[str, int]:
    """Turn any exception into an error page."""
    if isinstance(error, AcoError):
        return dashboard.problem_page(error.message, error.fix), status_of(error)
    if isinstance(error, HTTPException):
        status = error.code or 400
        message = _PROBLEMS.get(status, error.name)
        return dashboard.problem_page(message, "Pick a page from the menu."), status
    logging.getLogger("aco").error("cannot make %r", request.path, exc_info=error)
    fix = "The session may be damaged. The dashboard's terminal has the details."
    return dashboard.problem_page("this page could not be made", fix), 500
