"""The steps of a scenario, and their JSON. A class's name, in snake case, is its "do"."""

from typing import Any

from bridge.testing.converter import container_hook, converter, need, suggestion

# Importing a module registers its steps.
from bridge.testing.steps import asks, faults, output, sdk, tools
from bridge.testing.steps.base import ScenarioStep, play_steps

__all__ = ["ScenarioStep", "asks", "faults", "output", "play_steps", "sdk", "tools"]

_SCRIPT = tuple[ScenarioStep, ...]


def _structure_step(value: Any, _: Any) -> Any:
    fields = dict(value) if isinstance(value, dict) else {"do": value}
    name, members = fields.pop("do", None), ScenarioStep.members
    need(isinstance(name, str), 'a step needs "do", as in {"do": "text", "text": "Hi"}')
    if name not in members:
        raise ValueError(f'unknown step "{name}"; {suggestion(name, members)}')
    return converter.structure(fields, members[name])


def _is_final(step: ScenarioStep) -> bool:
    if isinstance(step, output.End | output.Error):
        return not step.hold
    if isinstance(step, faults.Goaway):
        return step.closes
    breaks = faults.Http | faults.Reset | faults.Drop | faults.Hang | sdk.SdkDie | sdk.SdkResult
    return isinstance(step, output.Close | output.Finish | breaks)


def _structure_script(value: Any, _: Any) -> Any:
    steps = container_hook(_SCRIPT)(value, _SCRIPT)
    for number, step in enumerate(steps[:-1]):
        need(not _is_final(step), f"step {number + 1} can never be played after step {number}")
    return steps


converter.register_structure_hook_func(lambda kind: kind is ScenarioStep, _structure_step)
converter.register_structure_hook_func(lambda kind: kind == _SCRIPT, _structure_script)
