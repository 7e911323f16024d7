"""The steps of a scenario. A class's name, in snake case, is its "do" in JSON."""

from bridge.testing.steps import asks, endings, faults, flow, output, tools
from bridge.testing.steps.base import Step, play_steps

__all__ = ["Step", "asks", "endings", "faults", "flow", "output", "play_steps", "tools"]
