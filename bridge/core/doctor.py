"""What `caret-bridge doctor` checks, in order. A finding holds no secret and no model's words."""

import os
import secrets
import tempfile

import trio

from bridge.builtin_tools.sandbox.backends import sandbox_finding
from bridge.core.bridge import Bridge
from bridge.core.job import follow
from bridge.core.trial import TOOL, TURN_SECONDS, Seen, check_word, described, play
from bridge.mcp.config import gather_config
from bridge.model.advice import on_route
from bridge.model.content import TextPart
from bridge.model.failure import Code, FailureError
from bridge.model.quirks import PROBE_ADVICE
from bridge.model.requests import ConversationDelete, Diagnose, Finding, Probe, Report, Run
from bridge.model.results import Diagnosed, Probed
from bridge.system.files import cause, on_disk, state_folder

_CLEANUP_SECONDS = 3
_LINK_TROUBLE = (Code.CONNECTION_LOST, Code.PROTOCOL_ERROR, Code.PING_TIMEOUT)
_SILENCE = (Code.STALLED, Code.DEADLINE_EXCEEDED)


class Checkup:
    """One run of the doctor. It reports each finding as it is made."""

    def __init__(self, bridge: Bridge, report: Report) -> None:
        self._bridge = bridge
        self._settings = bridge.services.settings
        self._report = report
        self._code = f"probe-{secrets.token_hex(3)}"

    async def run(self) -> bool:
        """Make all the checks that spend no turn, and return whether a turn could be tried."""
        await self._check_state_folder()
        await self._check_named_files()
        found = (await follow(self._bridge.start(Diagnose(self._report)))).result_as(Diagnosed)
        self._report(await sandbox_finding(self._settings))
        return found.can_run

    async def probe(self, probe: Probe) -> Probed:
        """Find out which quirks the account needs, or raise FailureError."""
        return (await follow(self._bridge.start(probe))).result_as(Probed)

    async def _check_state_folder(self) -> None:
        folder = state_folder(self._settings)

        def write() -> None:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
                file.write(b"x")

        try:
            await on_disk(write)
            self._report(Finding("state", "ok", f"{folder} can be written."))
        except OSError as error:
            problem = f"{folder} cannot be written ({cause(error)}). Try another --state-dir."
            self._report(Finding("state", "failed", problem))

    async def _check_named_files(self) -> None:
        """Check the settings that fail a run if what they name is not there."""
        if mirror := self._settings.mirror:
            try:
                await on_disk(lambda: os.scandir(mirror).close())
                self._report(Finding("mirror", "ok", f"{mirror} can be read."))
            except OSError as error:
                problem = f"{mirror} cannot be read ({cause(error)}). Mount it, or create it."
                self._report(Finding("mirror", "failed", problem))
        if servers := self._settings.mcp_config:
            try:
                await gather_config({}, servers, None, with_cursor_files=False)
                self._report(Finding("mcp config", "ok", "It was read. No server was started."))
            except FailureError as error:
                self._report(Finding("mcp config", "failed", error.failure.message))

    async def try_conversation(self, model: str) -> None:
        name, word = f"doctor-{secrets.token_hex(8)}", check_word()

        async def turn(prompt: str) -> Seen:
            run = Run(
                prompt=(TextPart(prompt),),
                model=model,
                tools=(TOOL,),
                conversation=name,
                timeout=TURN_SECONDS,
            )
            return await play(self._bridge.start_run(run), self._code)

        try:
            first = await turn(
                f"The check word is {word}. Call {TOOL.name} once, and reply with its code alone."
            )
            self._report(self._judge_turn(first))
            if first.error:
                self._report(Finding("follow-up", "skipped", "An earlier check failed."))
            else:
                second = await turn("Without using a tool, what is the check word?")
                self._report(self._judge_follow_up(second, word))
        finally:
            with trio.move_on_after(_CLEANUP_SECONDS, shield=True):
                await follow(self._bridge.start(ConversationDelete(name)))

    @property
    def _advice(self) -> str:
        return on_route(PROBE_ADVICE, self._bridge.services.settings.runtime)

    def _failed_turn(self, check: str, seen: Seen) -> Finding:
        assert seen.error
        advice = ""
        if seen.error.code in _SILENCE + _LINK_TROUBLE and seen.link == "HTTP/2":
            advice = " A proxy may not relay a two-way stream: try --transport http1."
        return Finding(check, "failed", described(seen.error) + advice)

    def _judge_turn(self, seen: Seen) -> Finding:
        if seen.error:
            return self._failed_turn("turn", seen)
        if not seen.called:
            return Finding("turn", "warning", f"The model did not call the tool. {self._advice}")
        if self._code not in seen.text:
            detail = "The model did not repeat the tool's result. Try another --model."
            return Finding("turn", "warning", detail)
        notices = f" Notices: {', '.join(dict.fromkeys(seen.notices))}." if seen.notices else ""
        return Finding("turn", "ok", f"The model used a tool, over {seen.link}.{notices}")

    def _judge_follow_up(self, seen: Seen, word: str) -> Finding:
        if seen.error:
            return self._failed_turn("follow-up", seen)
        if word not in seen.text.lower():
            return Finding(
                "follow-up", "warning", f"The model forgot the first turn. {self._advice}"
            )
        how = " from a rebuilt history" if "history_rebuilt" in seen.notices else ""
        return Finding("follow-up", "ok", f"The model recalled the first turn{how}.")
