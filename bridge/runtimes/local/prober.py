"""`doctor --probe`: finds out which side of each dispute works for the user's account.

Each question is one tiny turn that hides a canary word where only one form of request can carry
it. A dispute's sides are tried in order until the word comes back, and that side is then used
for the questions that follow. A model can also fail by chance, so a default is given up only if
it fails a second time. No turn is retried or stored, and no command is run.
"""

import secrets
import struct
import zlib
from collections.abc import Awaitable, Callable
from typing import Any

import trio
from attrs import evolve

from bridge.agent.selection import forms_of
from bridge.auth.credentials import Credential
from bridge.core.job import Job
from bridge.core.run_job import RunJob
from bridge.core.trial import ASK_FOR_WORDS, TOOL, TURN_SECONDS, Seen, check_word, described, play
from bridge.model.choosing import Wish
from bridge.model.content import (
    AssistantMessage,
    Content,
    ImagePart,
    TextPart,
    UserMessage,
)
from bridge.model.failure import Code, FailureError
from bridge.model.quirks import DISPUTES, Quirk, settled
from bridge.model.requests import Finding, ModelChoice, PlacedRun, Probe, Run, Steer
from bridge.model.results import Probed
from bridge.model.settings import Settings
from bridge.runtimes.local.services import LocalServices
from bridge.system.files import cause

# The disputes that decide whether any turn works, with the failures that each can explain.
_BASIC = {
    "host": (
        *(Code.PERMISSION_DENIED, Code.UNAUTHENTICATED, Code.UNAVAILABLE),
        *(Code.CONNECT_FAILED, Code.CONNECTION_LOST, Code.PROTOCOL_ERROR),
    ),
    "model": (Code.MODEL_UNAVAILABLE, Code.RESOURCE_EXHAUSTED),
    "tool filter": (Code.UPSTREAM_ERROR,),
    "blobs": (Code.STALLED, Code.DEADLINE_EXCEEDED),
}
_BY_CANARY = ("system prompt", "history", "tools", "steering", "shell")
# One plain turn, two for the checkpoint, one for an image, and one for each other dispute.
USUAL_TURNS = 4 + len(_BY_CANARY)
# Each other side once, and each default twice. One of the model's sides repeats the default.
MOST_TURNS = USUAL_TURNS + sum(len(DISPUTES[name]) for name in (*_BASIC, *_BY_CANARY)) - 1 + 2

# These say nothing about any dispute, so they stop the probe.
_UNRELATED = (Code.QUOTA_EXCEEDED, Code.RATE_LIMITED, Code.PING_TIMEOUT, Code.INTERNAL)
_STALL_SECONDS = 30
_STEER_SECONDS = 1
_CALL = f"Call the tool {TOOL.name} once. {ASK_FOR_WORDS}"
_COLOURS = {
    "red": b"\xff\0\0",
    "green": b"\0\xa0\0",
    "blue": b"\0\0\xff",
    "yellow": b"\xff\xff\0",
    "black": b"\0\0\0",
}


def _said(text: str) -> Content:
    return (TextPart(text),)


def _two_squares(left: bytes, right: bytes) -> ImagePart:
    """Return a PNG of 128 by 64 pixels in these two colours."""
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", 128, 64, 8, 3, 0, 0, 0),
        b"PLTE": left + right,
        b"IDAT": zlib.compress((b"\0" * 65 + b"\1" * 64) * 64),
        b"IEND": b"",
    }
    body = b"".join(
        len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)
        for name, data in chunks.items()
    )
    return ImagePart("image/png", b"\x89PNG\r\n\x1a\n" + body)


def _why_not(side: Quirk, seen: Seen) -> str:
    return f"{side} {f'failed as {seen.error.code}' if seen.error else 'had no effect'}."


class Prober:
    """One probe of one account and model. It lives for one call of `run`."""

    def __init__(
        self, services: LocalServices, probe: Probe, new_run: Callable[[Run, Settings], RunJob]
    ) -> None:
        """`new_run` makes a job that is tried once, under these settings."""
        self._services = services
        self._probe = probe
        self._model = probe.model
        self._new_run = new_run
        self._has_a_host = self._has_failed = False
        self.turns = 0
        # By dispute, the side that was seen to work.
        self.found: dict[str, Quirk] = {}

    async def run(self) -> Probed:
        spending = f"{USUAL_TURNS} tiny turns if the defaults work, and {MOST_TURNS} at most"
        self._probe.on_progress(
            f"the probe spends {spending}. They count against the quota. Ctrl-C stops it."
        )
        credential = await self._services.credentials.current()
        await self._settle_all(credential)
        if not self._has_failed:
            self._report(await self._conclude(credential.account))
        return Probed(quirks=list(self.found.values()), turns=self.turns)

    def _report(self, finding: Finding) -> None:
        self._has_failed |= finding.status == "failed"
        self._probe.report(finding)

    async def _conclude(self, account: str) -> Finding:
        """Say what a probe that found a way means for later runs, and save it if asked to."""
        found = self.found.items()
        unusual = ",".join(side for dispute, side in found if side != DISPUTES[dispute][0])
        said = f"This account needs --quirk {unusual}." if unusual else "The defaults work."
        said += f" {self.turns} turns were spent."
        if not self._probe.save:
            return Finding("probe", "ok", said + " Add --save to keep that." * bool(unusual))
        try:
            await self._services.routing.save_quirks(account, self.found)
        except OSError as error:
            return Finding("probe", "failed", f"{said} That cannot be saved: {cause(error)}.")
        return Finding("probe", "ok", f"{said} Later runs follow that, unless --quirk differs.")

    async def _settle_all(self, credential: Credential) -> None:
        try:
            if not await self._settle_basics(credential):
                return
            await self._settle("system prompt", self._try_system, is_needed=True)
            await self._settle("history", self._try_history, is_needed=True)
            await self._settle_checkpoints()
            if await self._settle("tools", self._try_tools, is_needed=True):
                await self._settle("steering", self._try_steering, is_needed=False)
            await self._settle("shell", self._try_shell, is_needed=False)
            await self._try_image()
        except FailureError as error:
            self._report(Finding("probe", "failed", f"Stopped by {described(error.failure)}"))

    async def _turn(
        self,
        side: Quirk | None,
        prompt: Content,
        result: str = "",
        before_result: Callable[[Job], Awaitable[None]] | None = None,
        **fields: Any,
    ) -> Seen:
        self.turns += 1
        self._probe.on_progress(f"turn {self.turns}: {side or 'an image'}")
        settings = self._services.settings
        settings = evolve(
            settings,
            quirk=tuple(settled([*([side] if side else []), *self.found.values()])),
            first_progress_timeout=min(settings.first_progress_timeout, _STALL_SECONDS),
            progress_timeout=min(settings.progress_timeout, _STALL_SECONDS),
        )
        run = PlacedRun(
            prompt=prompt, model=self._model, timeout=TURN_SECONDS, hands_off=True, **fields
        )
        job = self._new_run(run, settings)
        async with trio.open_nursery() as tasks:
            tasks.start_soon(job.supervise, lambda: None)
            seen = await play(job, result, before_result)
        stops = (*_UNRELATED, *_BASIC["host"]) if self._has_a_host else _UNRELATED
        if seen.error and seen.error.code in stops:
            raise FailureError(seen.error)
        return seen

    async def _other_basic_sides(self, credential: Credential) -> list[tuple[str, Quirk]]:
        """Return the other sides of the basic disputes, but only those that change the request."""
        routing = self._services.routing
        by_host = {routing.host(credential, settled([side])): side for side in DISPUTES["host"]}
        by_host.pop(routing.host(credential, settled([])))
        models = await self._services.catalog.of(credential.account)
        forms = forms_of(
            Wish.of(ModelChoice(self._services.settings.real_model(self._model))), *models.known
        )
        other_form = Quirk.MODEL_BY_ID if forms[0].by_name else Quirk.MODEL_BY_NAME
        return [
            *(("host", side) for side in by_host.values()),
            *([("model", other_form)] if len(forms) > 1 else []),
            ("tool filter", Quirk.NO_TOOL_FILTER),
            ("blobs", Quirk.ECHO_KV_METADATA),
        ]

    async def _settle_basics(self, credential: Credential) -> bool:
        hello = _said("Reply with the word ready.")
        seen = await self._turn(Quirk.HOST_FROM_CONFIG, hello)
        others, notes = await self._other_basic_sides(credential), dict.fromkeys(_BASIC, "")
        for dispute, side in others:
            explained = _BASIC[dispute]
            if not seen.error or seen.error.code not in (*explained, Code.UPSTREAM_ERROR):
                continue
            tried = await self._turn(side, hello)
            # A failure of another kind shows that this dispute is behind us.
            if not tried.error or (
                seen.error.code in explained and tried.error.code not in explained
            ):
                if not (await self._turn(DISPUTES[dispute][0], hello)).error:
                    seen = Seen()
                    break
                notes[dispute] = _why_not(DISPUTES[dispute][0], seen) + " "
                self.found[dispute], seen = side, tried
        if seen.error:
            self._report(Finding("turn", "failed", f"No form works. {described(seen.error)}"))
            return False
        self._has_a_host = True
        for dispute, note in notes.items():
            if dispute == "model" and dispute not in dict(others):
                why = "This model has one form. To test both, give --model an id with an effort."
                self._report(Finding(dispute, "skipped", why))
            else:
                self._found(dispute, self.found.get(dispute, DISPUTES[dispute][0]), note)
        return True

    def _found(self, dispute: str, side: Quirk, note: str) -> None:
        self.found[dispute] = side
        is_default = side == DISPUTES[dispute][0]
        self._report(Finding(dispute, "ok" if is_default else "warning", f"{note}{side} works."))

    async def _settle(
        self,
        dispute: str,
        trial: Callable[[Quirk], Awaitable[tuple[Seen, bool]]],
        *,
        is_needed: bool,
    ) -> bool:
        note, default = "", DISPUTES[dispute][0]
        for side in DISPUTES[dispute]:
            seen, works = await trial(side)
            if works and side != default and (await trial(default))[1]:
                side, note = default, ""
            if works:
                self._found(dispute, side, note)
                return True
            note += _why_not(side, seen) + " "
        advice = "The model may have disobeyed: try again, or with another --model."
        self._report(Finding(dispute, "failed" if is_needed else "warning", note + advice))
        return False

    async def _try_system(self, side: Quirk) -> tuple[Seen, bool]:
        word = check_word()
        seen = await self._turn(side, _said(ASK_FOR_WORDS), system=f"One check word is {word}.")
        return seen, seen.says(word)

    async def _try_history(self, side: Quirk) -> tuple[Seen, bool]:
        word = check_word()
        history = (UserMessage(_said(f"One check word is {word}.")), AssistantMessage(_said("OK.")))
        seen = await self._turn(side, _said(ASK_FOR_WORDS), history=history)
        return seen, seen.says(word)

    async def _try_tools(self, side: Quirk) -> tuple[Seen, bool]:
        word = check_word()
        seen = await self._turn(side, _said(_CALL), f"One check word is {word}.", tools=(TOOL,))
        return seen, seen.says(word)

    async def _try_steering(self, side: Quirk) -> tuple[Seen, bool]:
        word = check_word()

        async def steer(job: Job) -> None:
            job.follow_up(Steer(f"One check word is {word}."))
            await trio.sleep(_STEER_SECONDS)

        seen = await self._turn(side, _said(_CALL), "Done.", steer, tools=(TOOL,))
        return seen, seen.says(word)

    async def _try_shell(self, side: Quirk) -> tuple[Seen, bool]:
        prompt = _said("Run `echo check` with your shell tool, and reply with its output.")
        seen = await self._turn(side, prompt, "check", builtin_tools={"shell": "host"})
        return seen, seen.called and not seen.error

    async def _try_checkpoint(self) -> Seen | None:
        """Play two turns, and return the second, or None if it tests no checkpoint."""
        side, word, name = Quirk.REUSE_CHECKPOINTS, check_word(), f"probe-{secrets.token_hex(8)}"
        told = _said(f"Remember this check word, and reply only OK: {word}")
        seen = await self._turn(side, told, conversation=name, history=())
        if seen.error or word in seen.text:
            return None
        history = (UserMessage(told), AssistantMessage(_said(seen.text)))
        seen = await self._turn(side, _said(ASK_FOR_WORDS), conversation=name, history=history)
        seen.text = word if seen.says(word) else ""
        return None if "history_rebuilt" in seen.notices else seen

    async def _settle_checkpoints(self) -> None:
        first = await self._try_checkpoint()
        seen = first if first and first.text else await self._try_checkpoint()
        if seen and seen.text:
            self._found("checkpoints", Quirk.REUSE_CHECKPOINTS, "")
        elif first and seen and "history" in self.found:
            # A rebuild is a history, which has been seen to work.
            note = _why_not(Quirk.REUSE_CHECKPOINTS, seen) + " "
            self._found("checkpoints", Quirk.ALWAYS_REBUILD, note)
        else:
            self._report(Finding("checkpoints", "warning", "These turns did not settle it."))

    async def _try_image(self) -> None:
        colours = secrets.SystemRandom().sample(list(_COLOURS), 2)
        image = _two_squares(*(_COLOURS[name] for name in colours))
        ask = TextPart("The two colours of this image are check words. Reply with their names.")
        seen = await self._turn(None, (ask, image))
        if all(map(seen.says, colours)):
            self._report(Finding("image", "ok", "The model saw it."))
        else:
            how = f"The turn failed as {seen.error.code}." if seen.error else "It was not seen."
            self._report(Finding("image", "warning", f"{how} The model may take no images."))
