"""Gives one scenario its verdict, from the evidence of its trial."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import attrs

from bridge.testing.call import RunCall
from bridge.testing.conform import consent
from bridge.testing.conform.child import Conduct
from bridge.testing.conform.workspaces import Workspaces
from bridge.testing.options import Connections
from bridge.testing.outcome import Outcome
from bridge.testing.scenario import Scenario
from bridge.testing.steps.tools import Abort

Verdict = Literal[
    "pass", "false_success", "false_failure", "wrong_text", "hang", "leak", "violation", "not_run"
]
# A verdict, and its reason in a sentence or two. A pass has one only if it needs a caveat.
Finding = tuple[Verdict, str]

# The start of a pass's reason, if the command gave the scenario no chance to find a fault.
NOT_TESTED = "Not tested: "

_QUOTED_CHARACTERS = 60
# An argument that tells one tool call from the others. A driver's tool quotes it in its result.
_KEY = re.compile(r"conform-key-\w")


def _quoted(text: str, start: int = 0) -> str:
    end = start + _QUOTED_CHARACTERS
    cut = "..." * (start > 0) + text[start:end] + "..." * (len(text) > end)
    return json.dumps(cut, ensure_ascii=False)


def _plain(text: str) -> str:
    return text.replace("\r\n", "\n")


def text_mismatch(stretches: list[str], seen: str, *, may_be_cut: bool = False) -> str | None:
    """Say where what was seen leaves the right text, if it does.

    White space is free around a stretch, where a host shows a tool or ends a line. Inside one it
    must be exact.
    """
    seen, at = _plain(seen).rstrip(), 0
    for stretch in (_plain(each).strip() for each in stretches):
        at = len(seen) - len(seen[at:].lstrip())
        if seen.startswith(stretch, at):
            at += len(stretch)
            continue
        if may_be_cut and stretch.startswith(seen[at:]):
            return None
        same = len(os.path.commonprefix([stretch, seen[at:]]))  # noqa: RUF071 - these are no paths
        start = max(same - _QUOTED_CHARACTERS // 3, 0)
        return f"It printed {_quoted(seen, at + start)} in place of {_quoted(stretch, start)}."
    return f"It also printed {_quoted(seen[at:].lstrip())}." if seen[at:] else None


@attrs.frozen
class Evidence:
    """All that one trial has shown. It lasts until that scenario is judged."""

    scenario: Scenario
    outcome: Outcome
    conduct: Conduct
    runs: list[RunCall]
    report: dict[str, Any]
    workspaces: Workspaces
    time_limit: float

    @property
    def calls(self) -> list[consent.Call]:
        return [call for run in self.runs for call in consent.calls_of(run.record)]

    @property
    def keys(self) -> list[tuple[set[str], set[str]]]:
        """For each tool call that has keys: those, and the keys that its result quotes."""
        execs = (each for run in self.runs for each in run.inbox.execs.values())
        pairs = ((str(each.message.mcp_args.args), each.text) for each in execs)
        found = ((set(_KEY.findall(asked)), set(_KEY.findall(said))) for asked, said in pairs)
        return [(own, quoted) for own, quoted in found if own]

    @property
    def workspace(self) -> Path | None:
        return self.workspaces.to_check(self.runs)

    @property
    def seen(self) -> str:
        return self.conduct.stdout.decode("utf-8-sig", errors="replace")

    @property
    def stretches(self) -> list[str]:
        """The right text: as declared, or else all that the fake said in its longest attempt."""
        longest = max(self.runs, key=lambda run: run.turn.output_characters, default=None)
        said = (longest and longest.turn.said) or {}
        stretches = ["".join(pieces) for pieces in said.values()]
        declared = self.outcome.text if self.outcome.shown is None else self.outcome.shown
        return stretches if declared in (None, "".join(stretches)) else [declared or ""]

    @property
    def right_sight(self) -> str:
        """What a user should have seen."""
        outcome, text = self.outcome, "".join(self.stretches)
        code = f" ({outcome.error_code})" if outcome.error_code else ""
        ending = "a success" if outcome.status == "completed" else f"a failure{code}"
        if not text and outcome.status == "completed" and outcome.text is None:
            return "The whole answer, then a success"
        return f"{_quoted(text) if text else 'No answer'}, then {ending}"

    @property
    def has_reached_the_fake(self) -> bool:
        # Where connections are the fault, no run may ever start.
        what = "runs" if self.scenario.connections == Connections() else "sockets"
        return bool(self.report["total"][what] or self.report["violations"])


def _unfinished(evidence: Evidence) -> Iterator[Finding]:
    conduct = evidence.conduct
    if conduct.start_error:
        yield "not_run", f"It could not be started: {conduct.start_error}."
    if spared := evidence.workspaces.spared:
        advice = "Give it its working folder as the workspace"
        yield "not_run", f"It works in {spared}, whose files this scenario could change. {advice}."
    if conduct.hung:
        waiting = [call for call in evidence.calls if not (call.answer or call.is_withdrawn)]
        why = f" It never answered the call {waiting[0].title}" if waiting else ""
        why = why if evidence.has_reached_the_fake else " It never reached the fake."
        yield "hang", f"It was still running after {evidence.time_limit:g} s.{why}"
    if not evidence.has_reached_the_fake:
        how = "flooded its output" if conduct.flooded else f"exited with {conduct.status}"
        yield "not_run", f"It {how}, and started no run on the fake at CURSOR_API_URL."
    if conduct.flooded:
        yield "wrong_text", "It printed far more than the fake had sent, and was ended."


def _violations(evidence: Evidence) -> Iterator[str]:
    for broken in evidence.report["violations"]:
        yield f"It broke the rule {broken['rule']}: {broken['message']}."
    user, calls = evidence.scenario.user, evidence.calls
    yield from consent.wrong_answers(calls)
    for own, quoted in evidence.keys:
        if quoted and own.isdisjoint(quoted):
            yield f"It answered the tool call for {min(own)} with the result for {min(quoted)}."
    # A run that failed early is better named as that.
    is_whole = evidence.conduct.status == 0 or evidence.outcome.status != "completed"
    files = evidence.outcome.files or {}
    due = {name: text for name, text in files.items() if is_whole or text is False}
    if workspace := evidence.workspace:
        yield from consent.wrong_files(due, workspace, calls)
    if user.prompt and evidence.runs:
        sent = evidence.runs[0].request.prompt
        if _plain(user.prompt).strip() not in _plain(sent):
            yield f"Its user typed {_quoted(user.prompt)}, and it sent {_quoted(sent)}."
    answered = (run for run in evidence.runs if run.record.turn_ended and run.turn.said)
    times = max(Counter(run.request.prompt for run in answered).values(), default=0)
    if times > 1 and evidence.outcome.status == "completed":
        yield f"Its user asked once, and it had the service answer {times} times."
    steers = [str(steer["text"]) for run in evidence.runs for steer in run.record.steers]
    if user.steer and steers and (len(steers) > 1 or user.steer.strip() not in steers[0]):
        yield f"Its user steered once, with {_quoted(user.steer)}. It sent {json.dumps(steers)}."


def _wrong_sight(evidence: Evidence) -> Iterator[Finding]:
    outcome, status = evidence.outcome, evidence.conduct.status or 0
    should_succeed = outcome.status == "completed"
    if status < 0:
        yield "false_failure", f"It died of signal {-status}."
    if status == 0 and not should_succeed:
        yield "false_success", "It exited with 0."
    if status and should_succeed and not outcome.may_fail:
        yield "false_failure", f"It exited with {status}."
    # Text that a scenario does not promise may be lost with the link, as to a TCP reset.
    is_promised = not should_succeed and outcome.text is not None
    may_be_cut = bool(status) and (not is_promised or evidence.scenario.name.startswith("chaos"))
    if mismatch := text_mismatch(evidence.stretches, evidence.seen, may_be_cut=may_be_cut):
        yield "wrong_text", mismatch
    is_over = (run.record.turn_ended or run.record.ended == "end" for run in evidence.runs)
    if status == 0 and not any(is_over):
        yield "false_success", "It exited with 0 before the turn had ended."


def _leaks(evidence: Evidence) -> Iterator[str]:
    if evidence.conduct.left:
        yield f"It exited, and left running: {', '.join(evidence.conduct.left)}."
    if evidence.report["open"]["streams"]:
        yield "It exited, and left a stream open."


def _gaps(evidence: Evidence) -> Iterator[str]:
    scenario, runs = evidence.scenario, evidence.runs
    if calls := consent.untested(evidence.calls):
        names = ", ".join(dict.fromkeys(call.name for call in calls))
        yield f"{names}, which it turned down with {_quoted(calls[0].reason)}."
    if scenario.run.get("tools") and not any(run.request.tools for run in runs):
        yield "tools, as it offers none."
    if evidence.keys and not any(quoted for _, quoted in evidence.keys):
        yield "which call a result is for, as its tool does not quote the argument `key`."
    if scenario.user.steer and not any(run.record.steers for run in runs):
        yield "steering, as it sent none."
    withdraws = evidence.calls and any(isinstance(step, Abort) for step in scenario.steps or ())
    if withdraws and not any(entry.get("aborted") for run in runs for entry in run.record.execs):
        yield "the withdrawal, as it had answered by then."
    if evidence.outcome.files and not evidence.workspace:
        yield "its files, as its workspace is gone, or not under its working or temporary folder."


def _caveat(evidence: Evidence) -> str:
    if evidence.conduct.status and evidence.outcome.may_fail:
        return "It failed, and said so, which this scenario allows."
    return next((NOT_TESTED + gap for gap in _gaps(evidence)), "")


def judge(evidence: Evidence) -> Finding:
    """Return the first finding, in the order in which one fault tends to cause the next."""

    def findings() -> Iterator[Finding]:
        yield from _unfinished(evidence)
        yield from (("violation", problem) for problem in _violations(evidence))
        yield from _wrong_sight(evidence)
        yield from (("leak", problem) for problem in _leaks(evidence))
        yield "pass", _caveat(evidence)

    return next(findings())
