"""The caveats of a session."""

from dataclasses import replace

from support.simulated_engine import background, simulate

from aco.analyze.summary import summarize
from aco.present.words.facts import caveats
from aco.store.kinds import NO_PYTHON_CODE
from aco.store.metadata import Collector


def test_a_lack_of_stacks_is_a_caveat_only_where_python_code_was_timed():
    summary = summarize(simulate(background(2)).bundle())

    def notes(reason):
        completeness = replace(
            summary.completeness, collectors={"stacks": Collector("off", reason)}
        )
        return caveats(replace(summary, completeness=completeness))

    assert notes(NO_PYTHON_CODE) == []
    assert notes("/proc is not mounted") == ["stacks collector off: /proc is not mounted"]
