"""Plays one scenario to the command, with a fake, a workspace and an environment of its own."""

import os
import secrets
import tempfile
from collections.abc import Sequence
from pathlib import Path

import attrs
import trio

from bridge.programs import command_folder
from bridge.testing.backend import FakeBackend
from bridge.testing.call import RunCall
from bridge.testing.conform.child import run_child
from bridge.testing.conform.verdicts import Evidence, Verdict, judge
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


async def _play(
    scenario: Scenario, command: Sequence[str], time_limit: float, short: float
) -> Result:
    assert scenario.outcome
    began, runs, backend = trio.current_time(), list[RunCall](), FakeBackend(scenario)

    def follow(run: RunCall) -> None:
        run.turn.said = {}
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
        evidence = Evidence(scenario, scenario.outcome, conduct, runs, report, folder, time_limit)
        verdict, reason = judge(evidence)
    stderr = conduct.stderr.decode(errors="replace").strip()
    seconds = trio.current_time() - began
    return Result(scenario, verdict, reason, evidence.right_sight, stderr, seconds)


async def try_scenario(scenario: Scenario, command: Sequence[str], time_limit: float) -> Result:
    """Judge the command by a scenario that declares its outcome."""
    result = await _play(scenario, command, time_limit, min(_SHORT_SECONDS, time_limit / 10))
    # On a busy machine, a timer of ours can end a right client's run before its text has come.
    is_timed = scenario.outcome and scenario.outcome.error_code in ("stalled", "ping_timeout")
    is_slow = result.seconds >= _usual_timer(time_limit)
    if is_slow and result.verdict in ("false_failure", "wrong_text"):
        longer = await _play(scenario, command, 4 * time_limit, _usual_timer(time_limit))
        return longer if longer.verdict == "pass" else result
    if is_timed and result.verdict == "wrong_text":
        return await _play(scenario, command, time_limit, max(time_limit / 6, 2))
    return result
