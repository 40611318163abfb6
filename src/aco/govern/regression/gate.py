"""Which verdicts, and which states of an SLA, fail a build."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aco.govern.regression.change import Change
    from aco.govern.regression.verdict import Verdict

FAILED, INCONCLUSIVE = 1, 4
_LEVELS = ("low", "medium", "high", "never")


@dataclass(frozen=True)
class Gate:
    """Turns a verdict into an exit status."""

    # The least severity that fails, or "never".
    fail_on: str = "low"
    require_verdict: bool = False

    def status_of(self, change: Change) -> int:
        if change.severity and _LEVELS.index(change.severity) >= _LEVELS.index(self.fail_on):
            return FAILED
        return INCONCLUSIVE if self.require_verdict and change.verdict == "inconclusive" else 0

    def exit_status(self, verdict: Verdict) -> int:
        is_open = verdict.unjudged or "inconclusive" in verdict.unlisted
        otherwise = INCONCLUSIVE if self.require_verdict and is_open else 0
        return min(filter(None, map(self.status_of, verdict.by_name.values())), default=otherwise)


def sla_exit_status(state: str | None, require_verdict: bool) -> int:
    if state == "breach":
        return FAILED
    return INCONCLUSIVE if require_verdict and state == "inconclusive" else 0
