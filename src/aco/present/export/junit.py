"""A verdict as JUnit XML: a test case for each step name."""

from xml.etree import ElementTree

from aco.govern.regression.gate import Gate
from aco.govern.regression.verdict import StepVerdict, Verdict
from aco.present.words import units
from aco.present.words import verdict as words

# XML cannot hold these two, and `printable` does not escape them.
_NOT_XML = str.maketrans("\ufffe\uffff", "\ufffd\ufffd")


def verdict_junit(verdict: Verdict, gate: Gate) -> str:
    """A test case fails if it fails the gate. Otherwise an inconclusive one is skipped."""
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name="aco", time="0")
    for step in verdict.by_name.values():
        case = ElementTree.SubElement(
            suite, "testcase", classname="aco", name=_clean(step.name), time="0"
        )
        message, details = _clean(words.headline(step)), _details(step)
        if gate.status_of(step):
            ElementTree.SubElement(
                case, "failure", message=message, type=step.verdict
            ).text = details
        elif step.verdict == "inconclusive":
            ElementTree.SubElement(case, "skipped", message=message)
        ElementTree.SubElement(case, "system-out").text = f"{message}\n{details}"
    for name in verdict.unjudged:
        case = ElementTree.SubElement(
            suite, "testcase", classname="aco", name=_clean(name), time="0"
        )
        outcome = "failure" if gate.require_verdict else "skipped"
        ElementTree.SubElement(case, outcome, message="the new side has no such step")
    notes = [*map("  ".join, words.difference_rows(verdict)), *verdict.warnings]
    notes += filter(None, [words.names_left_out(verdict, len(verdict.by_name))])
    ElementTree.SubElement(suite, "system-out").text = "\n".join(map(_clean, notes))
    counts = {"tests": "testcase", "failures": "*/failure", "skipped": "*/skipped"}
    for element in (suites, suite):
        element.set("errors", "0")
        for key, path in counts.items():
            element.set(key, str(len(suite.findall(path))))
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(suites, "unicode")}\n'


def _details(step: StepVerdict) -> str:
    causes = ("  ".join(filter(None, vars(row).values())) for row in words.cause_rows(step))
    return "\n".join(map(_clean, [words.grounds(step), *causes]))


def _clean(text: str) -> str:
    return units.printable(text).translate(_NOT_XML)
