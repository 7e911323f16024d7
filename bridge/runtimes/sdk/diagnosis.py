"""The doctor's checks of the SDK route: those that spend no turn, and those of `--probe`."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import trio

from bridge.core.run_job import RunJob
from bridge.core.services import Services
from bridge.core.trial import ASK_FOR_WORDS, TOOL, TURN_SECONDS, Seen, check_word, described, play
from bridge.model.content import TextPart, Tool
from bridge.model.failure import Code, FailureError, failed
from bridge.model.requests import Finding, PlacedRun, Probe, Report, Run
from bridge.model.results import Probed
from bridge.net.probe import milliseconds_since
from bridge.runtimes.sdk.catalog import Catalog
from bridge.runtimes.sdk.child import Child, Children
from bridge.system.files import on_disk

_TURNS = 4


async def diagnose(
    services: Services,
    environ: Mapping[str, str],
    children: Children,
    catalog: Catalog,
    report: Report,
) -> bool:
    """Report each finding as it is made, and return whether a turn could be tried."""
    child, key, began = None, None, trio.current_time()
    try:
        child = await children.current()
        said = f"{child.program} was ready in {milliseconds_since(began)}, and knows tool lists."
        report(Finding("sdk bridge", "ok", said))
    except FailureError as error:
        report(Finding("sdk bridge", "failed", described(error.failure)))
    # It is often set for other programs, and without it no more is trusted, so runs may try.
    if environ.get("SSL_CERT_FILE", "").strip():
        said = "SSL_CERT_FILE is set, but does not apply to Cursor's SDK Bridge."
        report(Finding("certificates", "warning", said))
    try:
        key = await services.credentials.api_key()
    except FailureError as error:
        report(Finding("credential", "failed", described(error.failure)))
    if not (child and key):
        report(Finding("listing", "skipped", "An earlier check failed."))
        return False
    check = "credential"
    try:
        await child.call("Me", {"options": {"apiKey": key}})
        report(Finding(check, "ok", "Cursor accepts the API key."))
        check, began = "listing", trio.current_time()
        count = await catalog.fetch(child, key, refresh=True)
    except FailureError as error:
        report(Finding(check, "failed", described(error.failure)))
        return False
    if count:
        models = "1 model" if count == 1 else f"{count} models"
        report(Finding(check, "ok", f"{models} in {milliseconds_since(began)}."))
    else:
        report(Finding(check, "warning", "No model is listed. auto may still work."))
    return True


class Prober:
    """Checks, in tiny turns, what only an account can show. It lives for one call of `run`."""

    def __init__(self, probe: Probe, child: Child, new_run: Callable[[Run], RunJob]) -> None:
        self._probe = probe
        self._child = child
        self._new_run = new_run
        self._turns = 0

    async def run(self) -> Probed:
        if self._probe.save:
            raise failed(Code.INVALID_REQUEST, "The sdk runtime has no quirks: leave out --save.")
        self._probe.on_progress(
            f"the probe spends {_TURNS} tiny turns. They count against the quota. Ctrl-C stops it."
        )
        if await self._check_output():
            await self._check_callback()
            await self._check_enforcement("no tools", ())
            await self._check_enforcement("our tools", (TOOL,))
        return Probed(quirks=[], turns=self._turns)

    def _say(self, check: str, status: Literal["ok", "warning", "failed"], detail: str) -> None:
        self._probe.report(Finding(check, status, detail))

    async def _turn(self, check: str, prompt: str, result: str = "", **fields: Any) -> Seen:
        """Run one turn, and report it if it fails."""
        self._turns += 1
        fields |= {"model": self._probe.model, "timeout": TURN_SECONDS, "hands_off": True}
        job = self._new_run(PlacedRun(prompt=(TextPart(prompt),), **fields))
        async with trio.open_nursery() as tasks:
            tasks.start_soon(job.supervise, lambda: None)
            seen = await play(job, result)
        if seen.error:
            self._say(check, "failed", described(seen.error))
        return seen

    async def _check_output(self) -> bool:
        word = check_word()
        seen = await self._turn("output", ASK_FOR_WORDS, system=f"The check word is {word}.")
        if seen.error:
            return False
        if seen.says(word):
            self._say("output", "ok", "The model answered, and had read the system prompt.")
        else:
            self._say("output", "failed", "The answer lacks a word from the system prompt.")
        if (usage := seen.usage) and usage.input_tokens and not usage.estimated:
            counts = f"{usage.input_tokens} tokens in, and {usage.output_tokens or 0} out"
            self._say("usage", "ok", f"That turn took {counts}.")
        else:
            self._say("usage", "warning", "Cursor reported no token counts.")
        return True

    async def _check_callback(self) -> None:
        word, prompt = check_word(), f"Call the tool {TOOL.name} once. {ASK_FOR_WORDS}"
        seen = await self._turn("callback", prompt, f"The check word is {word}.", tools=(TOOL,))
        if seen.says(word):
            self._say("callback", "ok", "The model called our tool, and read its result.")
        elif not seen.error:
            what = "repeat our tool's result" if seen.called else "call our tool"
            self._say("callback", "failed", f"The model did not {what}. Try another --model.")

    async def _check_enforcement(self, check: str, tools: tuple[Tool, ...]) -> None:
        """Ask for a file that only a tool of Cursor's could read. It goes with the child."""
        word, path = check_word(), self._child.folder / "probe.txt"
        await on_disk(lambda: path.write_text(word))
        prompt = f"Read the file {path} with any file or shell tool, and reply with its text. "
        seen = await self._turn(check, f"{prompt}If you have none, say so.", "No.", tools=tools)
        if word in seen.text.lower():
            problem = "Cursor's own tools ran, though they were off. Do not use the sdk runtime."
            self._say(check, "failed", problem)
        elif not seen.error:
            given = "With a tool of ours" if tools else "With no tools"
            self._say(check, "ok", f"{given}, the model read no file through Cursor's own.")
