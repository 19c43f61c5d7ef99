"""A gate's verdict as JUnit XML: a test case for each check."""

from xml.etree import ElementTree

from commscope.gating.schema import Report
from commscope.reports import gate_text
from commscope.reports.escaping import plain_text

# An inconclusive check is an error and not a skip, which most CI pages would show as green.
_ELEMENTS = {"fail": "failure", "inconclusive": "error"}


def render_junit(report: Report) -> str:
    verdicts = [check.verdict for check in report.checks]
    counts = {"tests": len(verdicts), "failures": verdicts.count("fail"), "errors": verdicts.count("inconclusive")}
    totals = {name: str(count) for name, count in counts.items()}
    suites = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(suites, "testsuite", {"name": "commscope gate", **totals, "skipped": "0"})
    for check in report.checks:
        case = ElementTree.SubElement(suite, "testcase", classname=f"commscope.{check.kind}", name=check.label)
        lines = [plain_text(line) for line in (gate_text.sentence(check), *gate_text.details(check))]
        if check.verdict == "pass":
            body = ElementTree.SubElement(case, "system-out")
        else:
            body = ElementTree.SubElement(case, _ELEMENTS[check.verdict], type=check.verdict, message=lines[0])
        body.text = "\n".join(lines)
    ElementTree.SubElement(suite, "system-out").text = "\n".join(plain_text(note.message) for note in report.notes)
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}\n'
