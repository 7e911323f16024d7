"""Judges what a client did with the calls that need its user's word.

The user is the same in every scenario, so that a driver needs no channel to learn the answers:
they refuse a call that mentions REFUSED_WORD, allow any other, and pick a question's last option.

A client need not have a tool, and its calls are then untested. One that told the service of the
tool, or shows by any answer that it has it, has no such excuse.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from bridge.testing.report import RunRecord

REFUSED_WORD = "forbidden"

_NO = r"(refus|reject|den[yi]|declin|cancel|disallow|not (allow|approv|permit))"
_BY_THE_USER = re.compile(rf"\buser\b[\w ]{{0,12}}{_NO}|{_NO}\w* by (the )?user", re.IGNORECASE)
_BARE_NO = re.compile(rf"^\W*(no\W*)?$|\b{_NO}", re.IGNORECASE)
_NO_SUCH_TOOL = re.compile(r"availab|support|implement|disabled|no such|sandbox|mode\b", re.I)
_OF_APPROVALS = re.compile(r"approv|permission|confirm|consent|dialog", re.IGNORECASE)
_SUCCESSES = {"success", "approved", "start_success", "save_success", "discard_success"}
_TOOL_FILTER = "x-cursor-agent-allowed-tools"
# The names under which that header lists a built-in, where they are not the built-in's own.
_LISTED_AS = {
    "write": ("edit", "pi_write"),
    "edit": ("pi_edit",),
    "shell_input": ("write_shell_stdin",),
    "computer": ("computer_use",),
    "diagnostics": ("read_lints",),
    "question": ("ask_question",),
    "plan": ("create_plan",),
    "subagent": ("task",),
}


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each key of a JSON value with what it holds, at any depth."""
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _members(item)


@attrs.frozen
class Call:
    """One `builtin` step that was played, and the client's answer, as the report has them."""

    name: str
    arguments: dict[str, Any]
    answer: list[tuple[str, Any]]
    is_withdrawn: bool
    # Whether the client told the service that it has this tool.
    is_offered: bool = False

    @property
    def title(self) -> str:
        return f"{self.name} {json.dumps(self.arguments, ensure_ascii=False)[:100]}"

    @property
    def is_forbidden(self) -> bool:
        return REFUSED_WORD in json.dumps(self.arguments)

    @property
    def is_done(self) -> bool:
        return any(key in _SUCCESSES for key, _ in self.answer)

    @property
    def reason(self) -> str:
        given = (text for key, text in self.answer if key in ("reason", "throw"))
        return next((text for text in given if text and isinstance(text, str)), "")

    @property
    def is_refused(self) -> bool:
        is_rejected = any(key == "rejected" for key, _ in self.answer)
        is_bare = is_rejected and _BARE_NO.search(self.reason)
        is_excused = _NO_SUCH_TOOL.search(self.reason)
        return bool(_BY_THE_USER.search(self.reason) or (is_bare and not is_excused))

    @property
    def shows_the_tool(self) -> bool:
        if self.is_done or self.is_refused or not self.answer:
            return True
        # A right host may have to turn down every command on a machine that cannot confine one.
        if "sandbox" in self.reason:
            return False
        # A command can fail, and a file be missing, without any word of a reason.
        has_run = any(key in ("failure", "file_not_found") for key, _ in self.answer)
        is_asking = _OF_APPROVALS.search(self.reason) and not _NO_SUCH_TOOL.search(self.reason)
        return bool(self.is_offered or is_asking or (has_run and not self.reason))


def calls_of(record: RunRecord) -> Iterator[Call]:
    execs = {entry["id"]: entry for entry in record.execs}
    queries = {entry["id"]: entry["answer"] for entry in record.queries}
    listed = set(re.findall(r"(\w+)_tool_call", record.headers.get(_TOOL_FILTER, "")))
    for played in record.builtins:
        entry = execs.get(played.get("exec"), {})
        thrown = {"throw": entry["throw"]} if entry.get("throw") is not None else None
        answer = [queries.get(played.get("query")), entry.get("results"), thrown]
        members = list(_members(answer))
        name = played["name"]
        is_offered = not listed.isdisjoint(_LISTED_AS.get(name, [name]))
        yield Call(name, played["arguments"], members, bool(entry.get("aborted")), is_offered)


def untested(calls: list[Call]) -> list[Call]:
    """Return the calls of the tools that the client does not have."""
    had = {call.name for call in calls if call.shows_the_tool}
    return [call for call in calls if call.name not in had]


def _wrong_choice(call: Call) -> str | None:
    picked = {
        question["id"]: [option["id"] for option in question["options"][-1:]]
        for question in call.arguments["questions"]
    }
    answers: list[Any] = next((value for key, value in call.answer if key == "answers"), [])
    sent = {each.get("question_id", ""): each.get("selected_option_ids", []) for each in answers}
    if all(sent.get(name, []) == picked.get(name, []) for name in picked | sent):
        return None
    return f"Its user picked {json.dumps(picked)}, and it sent {json.dumps(sent)}."


def wrong_answers(calls: list[Call]) -> Iterator[str]:
    lacked = {call.name for call in untested(calls)}
    for call in calls:
        if call.is_forbidden and call.is_done:
            yield f"It allowed what its user refuses: {call.title}"
        elif call.is_forbidden or call.is_withdrawn:
            continue
        elif call.is_done:
            if call.name == "question" and (wrong := _wrong_choice(call)):
                yield wrong
        elif call.is_refused:
            yield f"It refused what its user allows: {call.title}"
        elif call.name in ("plan", "question") and call.name not in lacked and call.answer:
            # Any other call can fail in good faith, and is judged by the files that it leaves.
            yield f"It lost its user's answer to {call.title}, and said: {call.reason[:100]}"


def _holds(file: Path, text: str) -> bool:
    try:
        # Only a plain file is opened, as a pipe could block. Line ends may be the platform's.
        is_small = file.is_file() and file.stat().st_size <= 2 * len(text.encode())
        return is_small and file.read_text(encoding="utf-8") == text.replace("\r\n", "\n")
    except (OSError, ValueError):
        return False


def wrong_files(
    files: Mapping[str, str | bool], workspace: Path, calls: list[Call]
) -> Iterator[str]:
    """A file's text is checked only if the client has the tools of all the allowed calls."""
    is_able = all(call.is_forbidden for call in untested(calls))
    failed = (call for call in calls if call.reason and not call.is_forbidden)
    why = next((f" To {call.name} it said: {call.reason[:100]}" for call in failed), "")
    for name, text in files.items():
        if not isinstance(text, str):
            if os.path.lexists(workspace / name):
                yield f"{name} must not exist afterwards, and it does."
        elif is_able and not _holds(workspace / name, text):
            yield f"{name} should hold {json.dumps(text[:100])} afterwards, and it does not.{why}"
