"""What all steps share."""

from collections.abc import Iterable
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message

from bridge.testing.call import Call
from bridge.testing.reading import Tagged

FOREVER = float("inf")
MAX_INT32 = 2**31 - 1
MAX_UINT32 = 2**32 - 1

_Built = TypeVar("_Built", bound=Message)


class Step(Tagged):
    async def play(self, call: Call) -> None:
        raise NotImplementedError


async def play_steps(steps: Iterable[Step], call: Call) -> None:
    for step in steps:
        if call.over:
            return
        await step.play(call)


def from_json(fields: dict[str, Any], message: _Built) -> _Built:
    """Raises ValueError, which the scenario's reader reports with the step's path."""
    try:
        return json_format.ParseDict(fields, message)
    except (json_format.ParseError, TypeError) as error:
        raise ValueError(" ".join(str(error).split())) from None
