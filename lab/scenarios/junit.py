"""The expectations of runs as JUnit XML, for a user's CI."""

from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from ...shared.values import Json
from ..audit.checks import FAILED_CHECKS
from .scenario import Scenario


def write_junit(path: Path, played: Iterable[tuple[Scenario, Json]]) -> None:
    root = ElementTree.Element("testsuites")
    for scenario, result in played:
        _add_suite(root, scenario, result)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add_suite(root: ElementTree.Element, scenario: Scenario, result: Json) -> None:
    expect = scenario.expect
    checks = [*(expect.model_extra or {}), *expect.statuses, "audit"]
    unmet = {line.rpartition(": expected ")[0]: line for line in result["unmet"]}
    if "difference" in result:
        checks.append("repeats")
        if difference := result["difference"]:
            unmet["repeats"] = f"a second run differs, first on {difference['subject']}"
    totals = {"tests": len(checks), "failures": len(unmet), "time": result["seconds"]}
    suite = ElementTree.SubElement(
        root, "testsuite", {key: str(value) for key, value in totals.items()}, name=scenario.name
    )
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=scenario.name, name=check)
        if check in unmet:
            violations = result["audit"]["violations"] if check == "audit" else []
            lines = [
                f"{v['saga']}: {v['rule']}: {v['detail']!r} ({v['amount']})" for v in violations
            ]
            for failed in result["checks"] if check == FAILED_CHECKS else ():
                lines.append(f"{failed['saga']}: {failed['check']}: {failed['detail']!r}")
            failure = ElementTree.SubElement(case, "failure", message=unmet[check])
            failure.text = "\n".join([*lines, f"seed {result['seed']}, in {result['dir']}"])
