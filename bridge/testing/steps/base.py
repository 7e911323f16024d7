"""The base class of all steps, and the steps that wait, choose, repeat and check."""

import fnmatch
import json
import re
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import attrs
import trio

from bridge.testing.call import RunCall
from bridge.testing.converter import suggestion
from bridge.testing.report import RunRecord

FOREVER = float("inf")
MAX_INT32 = 2**31 - 1
MAX_UINT32 = 2**32 - 1


class ScenarioStep:
    """One instruction of a scenario's script. It is immutable, so runs can share it."""

    # Each public subclass, by its "do".
    members: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls) -> None:
        if not cls.__name__.startswith("_"):
            cls.members[re.sub(r"(?<=.)([A-Z])", r"_\1", cls.__name__).lower()] = cls

    async def play(self, call: RunCall) -> None:
        raise NotImplementedError


async def play_steps(steps: Iterable[ScenarioStep], call: RunCall) -> None:
    for step in steps:
        if call.over:
            return
        await step.play(call)


@attrs.frozen
class Delay(ScenarioStep):
    """Does nothing for a while."""

    seconds: float

    async def play(self, call: RunCall) -> None:
        await trio.sleep(self.seconds)


@attrs.frozen
class If(ScenarioStep):
    """Plays `then` when every condition that is given holds, and else `otherwise`.

    Runs with one scenario and prompt are `attempts` until one gets turn_ended. `runs` count over
    the backend's life, and `models` are patterns. `first_conversation` is the first id that this
    scenario saw. The rest are as in the report.
    """

    attempts: tuple[int, ...] | None = None
    runs: tuple[int, ...] | None = None
    models: tuple[str, ...] | None = None
    prompt_contains: str | None = None
    has_tools: bool | None = None
    action: Literal["message", "resume"] | None = None
    from_checkpoint: bool | None = None
    first_conversation: bool | None = None
    transport: Literal["h2", "http/1.1"] | None = None
    then: tuple[ScenarioStep, ...] = ()
    otherwise: tuple[ScenarioStep, ...] = ()

    def _holds(self, call: RunCall) -> bool:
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

    async def play(self, call: RunCall) -> None:
        await play_steps(self.then if self._holds(call) else self.otherwise, call)


@attrs.frozen
class Repeat(ScenarioStep):
    """Plays `steps` a number of `times`, or without end."""

    steps: tuple[ScenarioStep, ...]
    times: int | None = None

    async def play(self, call: RunCall) -> None:
        left = FOREVER if self.times is None else self.times
        while left and not call.over:
            await play_steps(self.steps, call)
            await trio.lowlevel.checkpoint()
            left -= 1


@attrs.frozen
class Expect(ScenarioStep):
    """Waits until a field of the run's report is as stated, or fails the run.

    A `path` looks like `tool_results.0.text`. `at_least` takes a number or a length.
    """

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

    def _found(self, call: RunCall) -> Any:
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

    async def play(self, call: RunCall) -> None:
        with trio.move_on_after(self.within):
            await call.changes.until(lambda: self._is_met(self._found(call)))
            return
        wanted = {"equals": self.equals, "contains": self.contains, "at_least": self.at_least}
        stated = ", ".join(f"{k} {json.dumps(v)}" for k, v in wanted.items() if v is not None)
        found = json.dumps(self._found(call))[:200]
        call.referee.breach("expectation", f"expected {self.path}: {stated}; found {found}")
