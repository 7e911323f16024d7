"""`caret-bridge conform`: runs a host through the scenarios, and gives a verdict for each."""

import argparse
import math
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import trio

from bridge.cli.arguments import UsageError
from bridge.cli.output import give_up_stdout, say, tell
from bridge.cli.signals import stop_signals
from bridge.model.settings import Settings
from bridge.testing.conform import reports, suite
from bridge.testing.conform.trial import Result
from bridge.testing.scenario import Scenario, ScenarioError

_TIMEOUT_SECONDS = 30
# Its first element decides: a test runner's settings may have a <testsuite> further in.
_JUNIT_START = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<testsuite")
_USAGE = "[--only NAME,...] [--timeout SECONDS] [--json] [--junit FILE] -- COMMAND [ARG...]"
_EPILOG = (
    "COMMAND runs once for each scenario, in an empty folder, with the prompt on stdin and the "
    "fake's address in CURSOR_API_URL. It prints the answer that its user would see, and exits "
    'with 0 only for a success. That user refuses a call that mentions "forbidden", takes 2 s over '
    'one that mentions "slowly", allows all others, and picks the last option of a question.'
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage, parser.epilog = f"%(prog)s {_USAGE}", _EPILOG
    add = parser.add_argument
    add(
        "--only",
        action="append",
        default=[],
        metavar="NAME,...",
        help="These scenarios: names, or your own files and folders",
    )
    add(
        "--timeout",
        type=float,
        default=_TIMEOUT_SECONDS,
        metavar="SECONDS",
        help=f"After which a run of COMMAND is a hang (default: {_TIMEOUT_SECONDS})",
    )
    add("--json", action="store_true", help="Print one JSON line for each scenario")
    add("--junit", type=Path, metavar="FILE", help="Also write the verdicts there, as JUnit XML")


def _scenarios(arguments: argparse.Namespace) -> dict[str, Scenario]:
    if not arguments.passed_on or not arguments.passed_on[0]:
        raise UsageError("conform needs a command after --, as in: conform -- caret-bridge ask")
    if not 0 < arguments.timeout < math.inf:
        raise UsageError("--timeout must be a number of seconds, more than 0")
    for name in arguments.flagged:
        flag = "--" + name.replace("_", "-")
        advice = "Use --only" if name == "scenario" else "If it is COMMAND's, put it after --"
        raise UsageError(f"{flag}: `conform` does not use it. {advice}")
    only = [name.strip() for names in arguments.only for name in names.split(",")]
    if not all(only):
        raise UsageError("--only: a name is empty")
    try:
        return suite.chosen(only)
    except ScenarioError as error:
        raise UsageError(f"--only: {error}") from None


def _write_junit(path: Path | None, content: bytes) -> None:
    """Write the file, unless that would replace one of another kind."""
    try:
        if path and path.is_file():
            with path.open("rb") as file:
                start = file.read(1024)
            if start.strip() and not _JUNIT_START.match(start):
                problem = f"{path} exists, and is not a JUnit report"
                raise UsageError(f"--junit: {problem}. Delete it, or name another")
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise UsageError(f"--junit: cannot write {path}: {error.strerror}") from None


def _repeating(source: str, timeout: float, command: Sequence[str]) -> str:
    given = [] if timeout == _TIMEOUT_SECONDS else ["--timeout", f"{timeout:g}"]
    words = ["caret-bridge", "conform", "--only", source, *given, "--", *command]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


async def _judge(arguments: argparse.Namespace, scenarios: dict[str, Scenario]) -> int:
    command, timeout = arguments.passed_on, arguments.timeout
    rows: list[reports.Row] = []
    stopped_with = 0

    def stop(status: int) -> None:
        nonlocal stopped_with
        stopped_with = stopped_with or status
        tasks.cancel_scope.cancel()

    def show(text: str) -> None:
        try:
            say(text)
        except OSError as error:
            give_up_stdout(error)
            stop(1)

    def take(source: str, result: Result) -> None:
        rows.append(row := reports.Row(result, _repeating(source, timeout, command)))
        show(row.as_json() if arguments.json else reports.latest_as_text(rows, len(scenarios)))

    async def stop_at_signal() -> None:
        stop(128 + await anext(signals))

    with stop_signals() as signals:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(stop_at_signal)
            await suite.run_suite(scenarios, command, timeout, take)
            tasks.cancel_scope.cancel()
    if stopped_with:
        return stopped_with
    if not arguments.json:
        show(reports.summary(rows))
    elif any(row.result.is_untested for row in rows):
        tell(reports.summary(rows))
    _write_junit(arguments.junit, reports.junit(rows))
    return int(not all(row.passed for row in rows))


def run(arguments: argparse.Namespace, _settings: Settings) -> int:
    scenarios = _scenarios(arguments)
    # Emptied first, so that a run which is cut short leaves no earlier report to be believed.
    _write_junit(arguments.junit, b"")
    if sys.stderr.isatty():
        tell(f"playing {len(scenarios)} scenarios. A hang takes {arguments.timeout:g} s to show.")
    return trio.run(_judge, arguments, scenarios)
