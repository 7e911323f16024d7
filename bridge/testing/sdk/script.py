"""Gives a scenario's steps their meaning on the SDK runtime, or refuses the scenario."""

import os
import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NoReturn

import attrs
import trio

from bridge.testing import memory, wire
from bridge.testing.call import RunCall
from bridge.testing.converter import ScenarioError
from bridge.testing.scenario import Scenario, named_scenario
from bridge.testing.sdk.run import SdkRun, ToolUse
from bridge.testing.steps import ScenarioStep, asks, base, faults, output, sdk, tools

_BATCH_BYTES = 64 << 10
_UNCHANGED = (
    *(base.Delay, base.Expect, output.Tokens, output.Heartbeats, output.TurnEnded, output.End),
    *(output.Close, faults.Raw, faults.Envelope, faults.Split, faults.Drop, faults.Hang),
)
# The program does these by itself, out of its client's sight.
_UNSEEN = (asks.Handshake, asks.RequestContext, output.Checkpoint)
# Their steps could be played, but what they are about exists only on the private endpoint.
_PRIVATE = {
    "a turn is whole only with its result there": (
        *("drop-after-turn", "end-held-open", "no-end-stream", "no-turn-ended"),
    ),
    "the program retries by itself": ("flaky",),
    "the program keeps the checkpoints": ("blob-not-found", "stuck-conversation"),
    "the program gives no details of a run's error": ("provider-down",),
}
# For each kind of exec and query, the built-in tool, and its name for each argument.
_SHELL = ("shell", {"command": "command", "working_directory": "cwd"})
_BUILTINS: dict[str | int, tuple[str, dict[str, str]]] = {
    "read": ("read", {"path": "path", "offset": "offset", "limit": "limit"}),
    "write": ("write", {"path": "path", "file_text": "content"}),
    "delete": ("delete", {"path": "path"}),
    "ls": ("ls", {"path": "path", "ignore": "ignore"}),
    "grep": ("grep", {name: name for name in ("pattern", "path", "glob", "output_mode")}),
    "shell": _SHELL,
    "shell_stream": _SHELL,
    "fetch": ("fetch", {"url": "url"}),
    "diagnostics": ("diagnostics", {"path": "path"}),
    "web_search": ("web_search", {"search_term": "query"}),
    "switch_mode": ("switch_mode", {"target_mode_id": "mode", "explanation": "explanation"}),
}


@attrs.frozen
class _Played(ScenarioStep):
    """A step, with the function that plays it on this runtime."""

    step: Any
    function: Callable[[Any, SdkRun], Awaitable[None]]

    async def play(self, call: RunCall) -> None:
        assert isinstance(call, SdkRun)
        await self.function(self.step, call)


class _MeaninglessError(Exception):
    """Says what a scenario has that this runtime cannot play."""


async def _deltas(step: output.Text | output.Thinking, run: SdkRun) -> None:
    batch: list[bytes] = []
    size = 0
    for text in step._texts(run):
        batch.append(frames := run.delta_frames(text, isinstance(step, output.Thinking)))
        size += len(frames)
        if step.interval or size >= _BATCH_BYTES:
            await run.send_bytes([b"".join(batch)] if step.packed else batch)
            batch, size = [], 0
            await trio.sleep(step.interval)
        if run.over:
            return
    await run.send_bytes([b"".join(batch)] if step.packed else batch)


async def _tools(step: tools.Tools, run: SdkRun) -> None:
    """Call custom tools. Without `announce`, the callbacks overtake the stream, until a wait."""
    uses = []
    for position, call in enumerate(step.calls if run.may_call else ()):
        if built := call.build(run, position):
            # Real ids can hold a newline. Numbers pass through a double, and keys lose their order.
            minted = f"call_{run.record.number}\nfc_{run.inbox.new_id('exec')}"
            arguments = {key: wire.decode_value(built.args[key]) for key in sorted(built.args)}
            uses.append(ToolUse(call.call_id or minted, built.name, arguments))
    if step.announce:
        await run.announce(uses)
    if step.listed is not None:
        await run.send_bytes([run.update_frame("tool-requests-listed", callCount=step.listed)])
    for use in uses * step.repeat:
        run.call_back(use)
    if step.wait:
        await run.await_results()


async def _builtin(step: tools.Tools, run: SdkRun) -> None:
    (call,) = step.calls
    if (name := f"builtin_{call.name}") in run.custom_tools:
        call = attrs.evolve(call, name=name)
    await _tools(attrs.evolve(step, calls=(call,)), run)


async def _wait(_: tools.Wait, run: SdkRun) -> None:
    await run.await_results()


async def _abort(_: tools.Abort, run: SdkRun) -> None:
    for scope in [scope for use in run.uses for scope in use.scopes]:
        scope.cancel()


async def _resend(_: tools.Resend, run: SdkRun) -> None:
    if run.latest_use:
        run.call_back(run.latest_use)


async def finish(step: output.Finish, run: SdkRun) -> None:
    if step.usage or not run.record.turn_ended:
        counted = output.TurnEnded(
            input_tokens=memory.tokens(run.record.root_bytes + len(run.request.prompt)),
            output_tokens=memory.tokens(run.turn.output_characters),
        )
        await (step.usage or counted).play(run)
    await run.conclude("FINISHED")


async def _error(step: output.Error, run: SdkRun) -> None:
    said = ": ".join(filter(None, (step.title, step.detail))) or step.message
    await run.conclude("ERROR", f"[{step.code}] {said}")


async def _result(step: sdk.SdkResult, run: SdkRun) -> None:
    await run.conclude(step.status, step.message, step.error_code)


async def _frame(step: sdk.SdkFrame, run: SdkRun) -> None:
    await run.send_bytes([run.json_frame(step.json)])


async def _ignore_pings(step: faults.IgnorePings, run: SdkRun) -> None:
    run.sends_keepalives = not step.on


def die() -> NoReturn:
    print("Error: an uncaught error, as the scenario asks", file=sys.stderr, flush=True)
    os._exit(1)


async def _die(_: sdk.SdkDie, run: SdkRun) -> None:
    await run.exchange.link.drain()
    run.note_end("die")
    run.write_down()
    die()


_PLAYERS: dict[type, Callable[[Any, SdkRun], Awaitable[None]]] = {
    output.Text: _deltas,
    output.Thinking: _deltas,
    output.Finish: finish,
    output.Error: _error,
    tools.Tools: _tools,
    tools.Wait: _wait,
    tools.Abort: _abort,
    tools.Resend: _resend,
    faults.IgnorePings: _ignore_pings,
    sdk.SdkResult: _result,
    sdk.SdkFrame: _frame,
    sdk.SdkDie: _die,
}


def _update(kind: str) -> ScenarioStep:
    update = {"type": kind, "update": {"type": kind}}
    return _Played(sdk.SdkFrame({"interactionUpdate": update}), _frame)


def _call(name: str, arguments: dict[str, Any], wait: bool) -> ScenarioStep:
    return _Played(tools.Tools((tools.ToolCall(name, arguments),), wait=wait), _builtin)


def _asked(step: asks.Exec | asks.Query) -> ScenarioStep:
    """Turn an exec or a query into a call of the built-in tool that does its work."""
    if isinstance(step.kind, int) or step.kind == "mcp_state":
        # The program answers these itself, and its client sees at most an update.
        return _update(f"asked-{step.kind}")
    given = step.args.get("args", step.args)
    name, names = _BUILTINS.get(step.kind.removesuffix("_args"), ("", {}))
    if not name or step.raw or given.keys() - names.keys():
        raise _MeaninglessError(f'its "{step.kind}" is no call of a built-in; use "builtin"')
    return _call(name, {names[key]: value for key, value in given.items()}, step.wait)


def _lost_fields(step: ScenarioStep) -> bool:
    """Whether the step sets a field that only the private protocol can honour."""
    match step:
        case tools.Tools():
            return step.withdrawn or any(call.raw_arguments for call in step.calls)
        case tools.Abort():
            return step.id is not None
        case output.Close():
            return bool(step.trailers)
        case output.Error() | output.End():
            return step.hold
    return False


def _translated(steps: Iterable[ScenarioStep]) -> tuple[ScenarioStep, ...]:
    return tuple(_one(step) for step in steps if not isinstance(step, _UNSEEN))


def _one(step: ScenarioStep) -> ScenarioStep:
    name = next(name for name, kind in ScenarioStep.members.items() if kind is type(step))
    if _lost_fields(step):
        raise _MeaninglessError(f'its step "{name}" sets a field of the private protocol')
    match step:
        case base.If():
            then, otherwise = _translated(step.then), _translated(step.otherwise)
            return attrs.evolve(step, then=then, otherwise=otherwise)
        case base.Repeat():
            return attrs.evolve(step, steps=_translated(step.steps))
        case asks.Builtin():
            return _call(step.name, step.arguments, step.wait)
        case asks.Exec() | asks.Query():
            return _asked(step)
        case asks.Message(json={"interaction_update": dict(update)}) if not any(update.values()):
            return _update("".join(update).replace("_", "-"))
    if type(step) in _PLAYERS:
        return _Played(step, _PLAYERS[type(step)])
    if isinstance(step, _UNCHANGED):
        return step
    raise _MeaninglessError(f'its step "{name}" belongs to the private protocol')


def _check_settings(scenario: Scenario) -> None:
    usual = Scenario()
    # What the fake honours, and what only makes the private fake more lenient or more awkward.
    taken = {
        "service": ("models", "tools_from", "blob_ids"),
        "auth": ("api_keys",),
        **dict.fromkeys(("connections", "config", "quota", "cloud"), ()),
    }
    for part, names in taken.items():
        for name, value in attrs.asdict(getattr(scenario, part), recurse=False).items():
            if name not in names and value != getattr(getattr(usual, part), name):
                raise _MeaninglessError(f"it sets {part}.{name}")
    if scenario.run.get("runtime", "sdk") != "sdk":
        raise _MeaninglessError(f"it is for the runtime {scenario.run['runtime']}")
    for reason, names in _PRIVATE.items():
        if scenario.name in names and scenario == named_scenario(scenario.name):
            raise _MeaninglessError(reason)


def script_of(scenario: Scenario) -> tuple[ScenarioStep, ...]:
    """Return the steps to play on an SdkRun. Raises ScenarioError if they have no meaning there."""
    try:
        _check_settings(scenario)
        steps = named_scenario("default").steps if scenario.steps is None else scenario.steps
        return _translated(steps or ())
    except _MeaninglessError as error:
        problem = f'the scenario "{scenario.name}" has no meaning with --runtime sdk: {error}'
        raise ScenarioError(problem) from None
