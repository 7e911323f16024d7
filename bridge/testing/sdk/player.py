"""Chooses each run's scenario, and plays it."""

import contextlib
import hashlib
import re
from pathlib import Path

import trio

from bridge.testing.converter import ScenarioError
from bridge.testing.http.exchange import GoneError
from bridge.testing.report import Referee, RefusalError
from bridge.testing.scenario import Director, parse_scenario
from bridge.testing.sdk import account, chaos, script
from bridge.testing.sdk.run import SdkRun, ToolUse
from bridge.testing.steps import ScenarioStep, faults, output, play_steps

Steps = tuple[ScenarioStep, ...]

_LATE_PATIENCE = 10


class Player:
    """Plays the runs of one program. Attempts are counted in files, so that a death counts too."""

    def __init__(self, director: Director, folder: Path) -> None:
        self._director = director
        self._folder = folder
        self._first_agents: dict[str, str] = {}

    def _attempts(self, run: SdkRun) -> Path:
        turn = f"{run.record.scenario}\n{run.request.prompt}"
        return self._folder / f"attempts-{hashlib.sha256(turn.encode()).hexdigest()[:32]}"

    def begin(self, run: SdkRun, message: str) -> Steps:
        """Give the run its scenario, and return the steps. Raises RefusalError."""
        # A run that goes on from tool results has its marker in the history.
        goes_on = run.record.root_bytes and run.turn.earlier[-1:] and _ends_in_result(run)
        scenario = self._director.choose(message if goes_on else run.request.prompt, run.agent.id)
        if seeded := re.fullmatch(r"chaos:(\d+)", scenario.name):
            scenario = parse_scenario(chaos.plan(int(seeded[1])))
        try:
            steps = script.script_of(scenario)
        except ScenarioError as error:
            raise RefusalError("invalid_argument", f"fake SDK Bridge: {error}") from None
        account.check_model(scenario, {"id": run.request.model})
        run.scenario, run.record.scenario = scenario, scenario.name
        run.referee = Referee(run.journal, scenario.service, run.record.number)
        with self._attempts(run).open("ab") as tally:
            tally.write(b".")
            run.record.attempt = tally.tell()
        name = scenario.name.partition(":")[0]
        run.is_first_conversation = (
            self._first_agents.setdefault(name, run.agent.id) == run.agent.id
        )
        return steps

    async def play(self, run: SdkRun, steps: Steps) -> None:
        run.write_down()
        async with trio.open_nursery() as run.background:
            with run.scope:
                try:
                    with contextlib.suppress(GoneError):
                        await _play(run, steps)
                    # Neither a cut stream nor a client that leaves ends a run. Only a cancel does.
                    if run.status == "RUNNING":
                        run.write_down()
                        await trio.sleep_forever()
                except RefusalError as error:
                    run.refusal = error
            run.background.cancel_scope.cancel()
        if run.record.turn_ended:
            self._attempts(run).unlink(missing_ok=True)
        if run.refusal:
            await run.conclude("ERROR", f"[{run.refusal.code}] {run.refusal}")
        elif not run.over:
            await run.conclude(run.status)
        if run.scenario.sdk.late_callback:
            await _call_late(run)


def _ends_in_result(run: SdkRun) -> bool:
    return bool(run.turn.earlier[-1]["role"] == "tool")


async def _play(run: SdkRun, steps: Steps) -> None:
    first = (run.scenario.steps or [None])[0]
    if not isinstance(first, faults.Hang):
        await run.begin()
    await play_steps(steps, run)
    if not run.over:
        await script.finish(output.Finish(), run)


async def _call_late(run: SdkRun) -> None:
    """Call a tool for a run that is over. Any answer will do, but one must come."""
    use = ToolUse("late", next(iter(run.request.tools), "late"), {})
    with trio.move_on_after(_LATE_PATIENCE):
        status, body = await run.post(use)
        run.journal.write(
            "late_callbacks", run=run.record.number, status=status, body=body.decode()
        )
        return
    run.journal.violation("tool_result", "a late callback got no answer", run.record.number)
