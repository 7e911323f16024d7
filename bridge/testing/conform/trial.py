"""Plays one scenario to the command, with a fake, a workspace and an environment of its own."""

import os
import secrets
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs
import trio

from bridge.programs import command_folder
from bridge.testing.backend import FakeBackend
from bridge.testing.call import RunCall
from bridge.testing.conform import keeper
from bridge.testing.conform.child import run_child
from bridge.testing.conform.verdicts import NOT_TESTED, Evidence, Verdict, judge, text_mismatch
from bridge.testing.conform.workspaces import Workspaces
from bridge.testing.memory import MAX_SAID_CHARACTERS
from bridge.testing.outcome import Outcome
from bridge.testing.scenario import Scenario

# What could lead the command to the real service, or to the user's own login and conversations.
_DROPPED_PREFIXES = ("CURSOR_", "CARET_BRIDGE_", "CONFORM_")
_DROPPED_NAMES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_PROGRESS = ("FIRST_PROGRESS_TIMEOUT", "PROGRESS_TIMEOUT")
# By an outcome's code or notice, the timers that bring it about. Only those are made very short,
# since on a busy machine any other could end a healthy run.
_ENDED_BY = {
    "stalled": _PROGRESS,
    "ping_timeout": ("PING_INTERVAL", "PING_TIMEOUT"),
    "connect_failed": ("CONNECT_TIMEOUT",),
    "no_end_stream": ("END_GRACE",),
}
_SHORT_SECONDS = 0.75
_SETTLING_SECONDS = 5
_SPARE_OUTPUT_BYTES = 1 << 20


@attrs.frozen
class Result:
    """One scenario's verdict, with what its report needs."""

    scenario: Scenario
    verdict: Verdict
    reason: str
    right_sight: str
    stderr: str
    seconds: float
    # A timer of ours may have ended a healthy run.
    is_doubtful: bool = False
    # It showed an answer that the fake never gave, which may then be the real service's.
    is_astray: bool = False

    @property
    def is_untested(self) -> bool:
        return self.verdict == "pass" and self.reason.startswith(NOT_TESTED)


def _usual_timer(time_limit: float) -> float:
    return max(time_limit / 3, 4)


def _timers(outcome: Outcome, time_limit: float, short: float) -> dict[str, float]:
    timers = {name: _usual_timer(time_limit) for names in _ENDED_BY.values() for name in names}
    for cause in (outcome.error_code, outcome.notice):
        timers |= dict.fromkeys(_ENDED_BY.get(cause or "", ()), short)
    return timers | {"RETRY_DELAY": 0.05}


def _environment(
    scenario: Scenario, url: str, folder: Path, timers: dict[str, float]
) -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(_DROPPED_PREFIXES) and name.upper() not in _DROPPED_NAMES
    }
    # The command runs in another folder, and a host must find `caret-bridge`.
    path = [str(Path(each).absolute()) for each in os.get_exec_path()]
    path.append(command_folder())
    settings = {name: f"{seconds:g}" for name, seconds in timers.items()} | {
        "ENDPOINT": url,
        "CLOUD_ENDPOINT": url,
        "STATE_DIR": str(folder / "state"),
        "CONFIG": str(folder / "config.toml"),
    }
    return {
        **kept,
        **{f"CARET_BRIDGE_{name}": value for name, value in settings.items()},
        **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(folder / "tmp")),
        **({"CONFORM_STEER": scenario.user.steer} if scenario.user.steer else {}),
        "CURSOR_API_URL": url,
        "CURSOR_ACCESS_TOKEN": "made-up-token",
        "XDG_STATE_HOME": str(folder / "state"),
        "NO_PROXY": "127.0.0.1",
        "PATH": os.pathsep.join(path),
        "PWD": str(folder / "workspace"),
    }


def _prepared(temporary: str) -> Path:
    folder = Path(temporary).resolve()
    for name in ("workspace", "state", "tmp"):
        (folder / name).mkdir()
    (folder / "config.toml").touch()
    return folder


def _seconds_in_queue() -> float:
    """Return how long the fake has waited for a core. Only Linux tells."""
    row = keeper.proc_file("self", "schedstat").split()
    return int(row[1]) / 1e9 if row else 0


def _is_doubtful(evidence: Evidence, *, was_starved: bool) -> bool:
    """Whether the command did only what a right one does when its timer runs out.

    It hangs up, shows the text so far, and fails. That is not its fault if it was waiting for the
    fake, or if the machine was too busy for it to read or answer in time.
    """
    conduct, runs = evidence.conduct, evidence.runs
    is_cut = not text_mismatch(evidence.stretches, evidence.seen, may_be_cut=True)
    if not is_cut or (conduct.status or 0) <= 0 or conduct.left or not runs:
        return False
    run = runs[-1]
    if run.record.ended not in ("cancelled", "abandoned"):
        return was_starved and not run.record.ended
    is_unsaid = evidence.outcome.text is not None and (
        run.turn.output_characters < len(evidence.outcome.text)
    )
    is_unfinished = evidence.outcome.status == "completed" and not run.record.turn_ended
    return was_starved or ((is_unsaid or is_unfinished) and run.inbox.all_answered())


async def _play(
    scenario: Scenario,
    command: Sequence[str],
    time_limit: float,
    short: float,
    on_reach: Callable[[], None],
) -> Result:
    assert scenario.outcome
    began, runs, backend = trio.current_time(), list[RunCall](), FakeBackend(scenario)

    def follow(run: RunCall) -> None:
        on_reach()
        run.turn.said, run.may_ask = {}, workspaces.may_ask
        # Of a client that tries again without end, the first attempts and the last are kept.
        runs[15:] = [run]

    def room() -> int:
        sent = max((max(r.record.sent_bytes, r.turn.output_characters) for r in runs), default=0)
        return _SPARE_OUTPUT_BYTES + 4 * min(sent, MAX_SAID_CHARACTERS)

    backend.agent.on_run = follow
    # Some clients take equal prompts for one conversation, and would mix up two scenarios.
    prompt = scenario.user.prompt or f"Please help me with task {secrets.token_hex(4)}."
    with tempfile.TemporaryDirectory(prefix="conform-", ignore_cleanup_errors=True) as temporary:
        folder = _prepared(temporary)
        workspace, timers = folder / "workspace", _timers(scenario.outcome, time_limit, short)
        workspaces, queued = Workspaces(folder), _seconds_in_queue()
        async with backend.listen() as url:
            conduct = await run_child(
                command,
                folder=folder,
                cwd=workspace,
                environment=_environment(scenario, url, folder, timers),
                prompt=f"{prompt}\n",
                seconds=time_limit,
                room=room,
            )
            # The fake may have yet to accept a connection, or to read its last bytes.
            await trio.sleep(0.02)
            report = await backend.settled_report(_SETTLING_SECONDS)
        evidence = Evidence(
            scenario, scenario.outcome, conduct, runs, report, workspaces, time_limit
        )
        verdict, reason = judge(evidence)
    seconds = trio.current_time() - began
    timer = min(timers["PING_TIMEOUT"], timers["PROGRESS_TIMEOUT"])
    was_starved = sys.platform != "linux" or _seconds_in_queue() - queued >= timer / 2
    could_be_timed = verdict in ("false_failure", "wrong_text") and seconds >= timer
    return Result(
        scenario,
        verdict,
        reason,
        evidence.right_sight,
        conduct.stderr.decode(errors="replace").strip(),
        seconds,
        is_doubtful=could_be_timed and _is_doubtful(evidence, was_starved=was_starved),
        is_astray=conduct.status == 0
        and bool(evidence.seen.strip())
        and not report["total"]["sockets"],
    )


async def try_scenario(
    scenario: Scenario, command: Sequence[str], time_limit: float, on_reach: Callable[[], None]
) -> Result:
    """Judge the command by a scenario that declares its outcome."""
    short = min(_SHORT_SECONDS, time_limit / 10)
    first = await _play(scenario, command, time_limit, short, on_reach)
    if not first.is_doubtful:
        return first
    second = await _play(scenario, command, 4 * time_limit, max(time_limit / 6, 2), on_reach)
    if second.verdict != "pass":
        return first
    note = f"Played twice: with shorter timeouts it was a {first.verdict}. {first.reason}"
    reason, seconds = f"{second.reason} {note}".strip(), first.seconds + second.seconds
    return attrs.evolve(second, reason=reason, seconds=seconds)
