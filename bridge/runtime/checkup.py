"""What `caret-bridge doctor` checks, in order. A finding holds no secret and no model's words."""

import secrets
import stat
import sys
import tempfile
from contextlib import suppress

import trio
from attrs import define, field

from bridge.auth.sources import STORED
from bridge.auth.tokens import shown_time
from bridge.model.content import JsonSchema, TextPart, Tool
from bridge.model.events import End, Event, Notice, Status, Text, ToolCall
from bridge.model.failure import Code, Failure, FailureError
from bridge.model.quirks import Quirk
from bridge.model.requests import ConversationDelete, Request, Run, ToolResult
from bridge.runtime.models import fetch_listing
from bridge.runtime.runtime import Runtime
from bridge.transport.files import cause, on_disk, state_folder
from bridge.transport.probe import Finding, Probe, Report, milliseconds_since

_TURN_SECONDS = 120
_CLEANUP_SECONDS = 3
_TOOL = Tool(
    "doctor_probe",
    "Returns a code that shows that tools work.",
    JsonSchema({"type": "object", "properties": {}}),
)
_LINK_TROUBLE = (Code.CONNECTION_LOST, Code.PROTOCOL_ERROR, Code.PING_TIMEOUT)
_SILENCE = (Code.STALLED, Code.DEADLINE_EXCEEDED)


@define
class _Seen:
    text: str = ""
    called: bool = False
    notices: list[str] = field(factory=list)
    error: Failure | None = None

    def take(self, event: Event) -> None:
        if isinstance(event, Text):
            self.text = (self.text + event.text)[-100_000:]
        elif isinstance(event, Notice):
            self.notices.append(event.code)
        elif isinstance(event, End) and event.status is not Status.COMPLETED:
            self.error = event.error or Failure(Code.INTERNAL, "The turn was cancelled.")


def _described(failure: Failure) -> str:
    request = f" (request {failure.request_id})" if failure.request_id else ""
    return f"{failure.code}{request}: {failure.message}"


class Checkup:
    def __init__(self, runtime: Runtime, report: Report) -> None:
        self._runtime = runtime
        self._services = runtime.services
        self._settings = runtime.services.settings
        self._report = report
        self._code = f"probe-{secrets.token_hex(3)}"

    async def run(self, *, turn_with: str | None) -> None:
        """`turn_with` is the model of the trial turn, if there is to be one."""
        await self._check_state_folder()
        settings, reachable = self._settings, True
        for endpoint in dict.fromkeys([settings.endpoint, settings.run_endpoint]):
            report = self._report if endpoint == settings.endpoint else self._report_for_agent
            reachable &= await Probe(
                settings, self._services.client.dialler, endpoint, report
            ).run()
        ready = await self._check_credential() and reachable
        if ready:
            await self._check_listing()
        else:
            self._skip("listing")
        if turn_with is None:
            self._skip("turn", "Add --turn to run two small turns on the account.")
        elif ready:
            await self._try_conversation(turn_with)
        else:
            self._skip("turn")

    def _report_for_agent(self, finding: Finding) -> None:
        self._report(Finding(f"agent {finding.check}", finding.status, finding.detail))

    def _skip(self, check: str, why: str = "An earlier check failed.") -> None:
        self._report(Finding(check, "skipped", why))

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

    async def _check_credential(self) -> bool:
        credentials = self._services.credentials
        try:
            source = await credentials.source()
            credential = await credentials.credential_of(source)
        except FailureError as error:
            self._report(Finding("credential", "failed", _described(error.failure)))
            return False
        assert source
        finding = Finding("credential", "ok", f"{source.name} ({source.kind}).")
        if credential.expires_at is not None:
            ends = f"{finding.detail} The token ends at {shown_time(credential.expires_at)}."
            finding = Finding("credential", "ok", ends)
        if source.name == STORED and sys.platform != "win32":
            path = credentials.stored.path
            with suppress(OSError):
                if (await on_disk(path.stat)).st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                    exposed = f"{finding.detail} Other users may read it: chmod 600 {path}"
                    finding = Finding("credential", "warning", exposed)
        self._report(finding)
        return True

    async def _check_listing(self) -> None:
        began = trio.current_time()
        try:
            credential = await self._services.credentials.current()
            models = await fetch_listing(self._services, credential)
        except FailureError as error:
            self._report(Finding("listing", "failed", _described(error.failure)))
            return
        if models:
            detail = f"{len(models)} models in {milliseconds_since(began)}."
            self._report(Finding("listing", "ok", detail))
        else:
            self._report(Finding("listing", "warning", "No model is listed. auto may still work."))

    async def _try_conversation(self, model: str) -> None:
        name, word = f"doctor-{secrets.token_hex(8)}", f"amber{secrets.randbelow(9000) + 1000}"

        async def turn(prompt: str) -> _Seen:
            run = Run(
                prompt=(TextPart(prompt),),
                model=model,
                tools=(_TOOL,),
                conversation=name,
                timeout=_TURN_SECONDS,
            )
            return await self._follow(run)

        try:
            first = await turn(
                f"The check word is {word}. Call {_TOOL.name} once, and reply with its code alone."
            )
            self._report(self._judge_turn(first))
            if first.error:
                self._skip("follow-up")
            else:
                second = await turn("Without using a tool, what is the check word?")
                self._report(self._judge_follow_up(second, word))
        finally:
            with trio.move_on_after(_CLEANUP_SECONDS, shield=True):
                await self._follow(ConversationDelete(name))

    async def _follow(self, request: Request) -> _Seen:
        job, seen = self._runtime.start(request), _Seen()
        try:
            while events := await job.backlog.next_batch():
                for event in events:
                    seen.take(event)
                    if isinstance(event, ToolCall):
                        seen.called = True
                        # The run may have ended in the same batch.
                        with suppress(FailureError):
                            job.follow_up(ToolResult(event.call, (TextPart(self._code),)))
        finally:
            job.shut_down()
            with trio.move_on_after(_CLEANUP_SECONDS, shield=True):
                while await job.backlog.next_batch():
                    pass
        return seen

    def _failed_turn(self, check: str, seen: _Seen, error: Failure) -> Finding:
        advice = ""
        if error.code in _SILENCE and seen.text:
            advice = f" The answer came, but not its end: try --quirk {Quirk.END_AFTER_KV}."
        elif error.code in _SILENCE + _LINK_TROUBLE and self._carrier() == "HTTP/2":
            advice = " A proxy may not relay a two-way stream: try --transport http1."
        elif check == "follow-up" and error.code is Code.UPSTREAM_ERROR:
            advice = f" Try --quirk {Quirk.ALWAYS_REBUILD}."
        return Finding(check, "failed", _described(error) + advice)

    def _carrier(self) -> str:
        uses_http1 = self._services.client.uses_http1(self._settings.run_endpoint)
        return "HTTP/1.1" if uses_http1 else "HTTP/2"

    def _judge_turn(self, seen: _Seen) -> Finding:
        if seen.error:
            return self._failed_turn("turn", seen, seen.error)
        if not seen.called:
            advice = f"Try --quirk {Quirk.TOOLS_IN_REQUEST}, or {Quirk.TOOLS_IN_CONTEXT}."
            return Finding("turn", "warning", f"The model did not call the tool. {advice}")
        if self._code not in seen.text:
            detail = "The model did not repeat the tool's result. Try another --model."
            return Finding("turn", "warning", detail)
        notices = f" Notices: {', '.join(dict.fromkeys(seen.notices))}." if seen.notices else ""
        return Finding("turn", "ok", f"The model used a tool, over {self._carrier()}.{notices}")

    def _judge_follow_up(self, seen: _Seen, word: str) -> Finding:
        if seen.error:
            return self._failed_turn("follow-up", seen, seen.error)
        if word not in seen.text.lower():
            if self._settings.fake:
                return Finding("follow-up", "ok", "It completed. The fake's answer is scripted.")
            advice = f"Try --quirk {Quirk.ALWAYS_REBUILD}, and then {Quirk.FLAT_HISTORY} too."
            return Finding("follow-up", "warning", f"The model forgot the first turn. {advice}")
        how = " from a rebuilt history" if "history_rebuilt" in seen.notices else ""
        return Finding("follow-up", "ok", f"The model recalled the first turn{how}.")
