"""Writes up the verdicts: for a person, as JSON lines, and as JUnit."""

import json
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree as ET

import attrs

from bridge.testing.conform.trial import Result
from bridge.testing.conform.verdicts import NOT_TESTED

_STDERR_LINES_AT_EACH_END = 4
_MAX_LINE = 300


def _visible(text: str) -> str:
    """Escape what a terminal would obey, or XML cannot hold. The command chose some of the text."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


@attrs.frozen
class Row:
    """One scenario's result, and the command line that repeats it."""

    result: Result
    repeat: str

    @property
    def name(self) -> str:
        return _visible(self.result.scenario.name)

    @property
    def passed(self) -> bool:
        return self.result.verdict == "pass"

    @property
    def reason(self) -> str:
        return _visible(self.result.reason)

    def explanation(self) -> list[str]:
        result = self.result
        stderr = [line[:_MAX_LINE] for line in result.stderr.splitlines() if line.strip()]
        del stderr[_STDERR_LINES_AT_EACH_END:-_STDERR_LINES_AT_EACH_END]
        parts = [
            ("Played", " ".join(result.scenario.description.split()) or self.name),
            ("Should see", result.right_sight),
            ("Instead", result.reason),
            *(("Stderr", line) for line in stderr),
            ("Repeat", self.repeat),
        ]
        return [f"{label + ':':<12}{_visible(text)}" for label, text in parts]

    def as_json(self) -> str:
        detail = self.reason if self.passed else "\n".join(self.explanation())
        line = {"scenario": self.result.scenario.name, "verdict": self.result.verdict}
        return json.dumps(line | ({"detail": detail} if detail else {}))


def latest_as_text(rows: Sequence[Row], total: int) -> str:
    """Describe the last row. A command that never runs is explained only once."""
    *earlier, row = rows
    verdict = "not tested" if row.result.is_untested else row.result.verdict
    line = f"[{len(rows):>{len(str(total))}}/{total}] {verdict:<13} {row.name}"
    if row.passed:
        return f"{line}  ({row.reason.removeprefix(NOT_TESTED)})" if row.reason else line
    if verdict == "not_run" and any(each.reason == row.reason for each in earlier):
        return line
    return "\n    ".join([line, *row.explanation()])


def summary(rows: Sequence[Row]) -> str:
    counts = Counter(row.result.verdict for row in rows if not row.passed)
    tested = [row for row in rows if row.passed and not row.result.is_untested]
    line = f"{len(tested)} of {len(rows)} pass"
    if caveats := sum(bool(row.reason) for row in tested):
        line += f", {caveats} of them with a note"
    if untested := sum(row.result.is_untested for row in rows):
        line += f". {untested} not tested"
    failures = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    return f"{line}. {failures}." if failures else f"{line}."


def junit(rows: Sequence[Row]) -> bytes:
    totals = {
        "name": "caret-bridge conform",
        "tests": str(len(rows)),
        "failures": str(sum(not row.passed for row in rows)),
        "errors": "0",
        "skipped": str(sum(row.result.is_untested for row in rows)),
        "time": f"{sum(row.result.seconds for row in rows):.3f}",
    }
    root = ET.Element("testsuites", totals)
    suite = ET.SubElement(root, "testsuite", totals)
    for row in rows:
        seconds = f"{row.result.seconds:.3f}"
        case = ET.SubElement(suite, "testcase", classname="conform", name=row.name, time=seconds)
        if not row.passed:
            verdict = row.result.verdict
            failure = ET.SubElement(
                case, "failure", type=verdict, message=f"{verdict}: {row.reason}"
            )
            failure.text = "\n".join(row.explanation())
        elif row.result.is_untested:
            ET.SubElement(case, "skipped", message=row.reason)
        elif row.reason:
            ET.SubElement(case, "system-out").text = row.reason
    ET.indent(root)
    document: bytes = ET.tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"
