"""What all the dashboard's pages share: the menu, and the addresses of the others."""

from typing import Any
from urllib.parse import quote, urlencode

from aco.present.web.rendering import render

MENU = {
    "Sessions": "/",
    "Incidents": "/incidents",
    "Diff": "/diff",
    "History": "/history",
    "Fleet": "/fleet",
    "Live": "/live",
}


def address(path: str, **query: object) -> str:
    """A page's address. Empty values are left out, and a list's are joined by spaces."""
    given = {
        key: " ".join(own) if isinstance(own, list) else own for key, own in query.items() if own
    }
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def session_address(session_id: str, view: str = "sessions") -> str:
    return f"/{view}/{quote(session_id, safe='', errors='replace')}"


def frame(current: str | None) -> dict[str, Any]:
    """The template variables for the dashboard's menu and links. `current` is the open page."""
    links = {"address": address, "session_address": session_address}
    return {
        "served": True,
        "menu": MENU,
        "current": current,
        "path": MENU.get(current or ""),
    } | links


def page(template: str, current: str | None, **context: Any) -> str:
    return render(f"dashboard/{template}.html", **frame(current), **context)


def problem_page(message: str, fix: str) -> str:
    return page("problem", None, message=message, fix=fix)
