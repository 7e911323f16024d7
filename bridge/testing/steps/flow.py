"""Steps that wait, choose, repeat and check."""

import fnmatch
import json
from typing import Any, Literal

import attrs
import trio

from bridge.testing.call import Call
from bridge.testing.reading import suggestion
from bridge.testing.report import RunRecord
from bridge.testing.steps.base import FOREVER, Step, play_steps


@attrs.frozen
class Delay(Step):
    """Does nothing for a while."""

    seconds: float

    async def play(self, call: Call) -> None:
        await trio.sleep(self.seconds)


@attrs.frozen
class If(Step):
    """Plays `then` when every condition that is given holds, and else `otherwise`."""

    attempts: tuple[int, ...] | None = None
    runs: tuple[int, ...] | None = None
    models: tuple[str, ...] | None = None
    prompt_contains: str | None = None
    has_tools: bool | None = None
    action: Literal["message", "resume"] | None = None
    from_checkpoint: bool | None = None
    first_conversation: bool | None = None
    transport: Literal["h2", "http/1.1"] | None = None
    then: tuple[Step, ...] = ()
    otherwise: tuple[Step, ...] = ()

    def _holds(self, call: Call) -> bool:
        record, request = call.record, call.request
        return (
            (self.attempts is None or record.attempt in self.attempts)
            and (self.runs is None or record.number in self.runs)
            and (
                self.models is None
                or any(fnmatch.fnmatchcase(request.model, each) for each in self.models)
            )
            and (self.prompt_contains or "") in request.prompt
            and self.has_tools in (None, bool(request.tools))
            and self.action in (None, record.action)
            and self.from_checkpoint in (None, record.from_checkpoint)
            and self.first_conversation in (None, call.is_first_conversation)
            and self.transport in (None, record.transport)
        )

    async def play(self, call: Call) -> None:
        await play_steps(self.then if self._holds(call) else self.otherwise, call)


@attrs.frozen
class Repeat(Step):
    """Plays `steps` a number of `times`, or without end."""

    steps: tuple[Step, ...]
    times: int | None = None

    async def play(self, call: Call) -> None:
        left = FOREVER if self.times is None else self.times
        while left and not call.over:
            await play_steps(self.steps, call)
            await trio.lowlevel.checkpoint()
            left -= 1


@attrs.frozen
class Expect(Step):
    """Waits until a field of the run's report is as stated, or fails the run."""

    path: str
    equals: Any = None
    contains: str | None = None
    at_least: int | None = None
    within: float = 10

    def __attrs_post_init__(self) -> None:
        first, known = self.path.split(".")[0], attrs.fields_dict(RunRecord)
        if first not in known:
            raise ValueError(f'a run has no field "{first}"; {suggestion(first, known)}')
        if self.equals is None and self.contains is None and self.at_least is None:
            raise ValueError('give "equals", "contains" or "at_least"')

    def _found(self, call: Call) -> Any:
        first, *rest = self.path.split(".")
        value = getattr(call.record, first)
        for key in rest:
            try:
                value = value[int(key) if isinstance(value, list) else key]
            except (LookupError, TypeError, ValueError):
                return None
        return value

    def _is_met(self, value: Any) -> bool:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        amount = len(value) if isinstance(value, list | dict | str) else value or 0
        return (
            value is not None
            and self.equals in (None, value)
            and (self.contains or "") in text
            and amount >= (self.at_least or 0)
        )

    async def play(self, call: Call) -> None:
        with trio.move_on_after(self.within):
            await call.changes.until(lambda: self._is_met(self._found(call)))
            return
        wanted = {"equals": self.equals, "contains": self.contains, "at_least": self.at_least}
        stated = ", ".join(f"{k} {json.dumps(v)}" for k, v in wanted.items() if v is not None)
        found = json.dumps(self._found(call))[:200]
        call.referee.breach("expectation", f"expected {self.path}: {stated}; found {found}")
