"""Computer use and screen recording, through a command of the user's."""

import base64

from bridge.model.content import ImagePart, Part, TextPart
from bridge.model.failure import FailureError
from bridge.model.json_text import decode_json, encode_json
from bridge.model.limits import MIB
from bridge.model.operations import Acting, Computer, Proposal, RecordScreen
from bridge.model.outcomes import Returned, ToolError, ToolOutcome
from bridge.model.settings import Settings
from bridge.model.text import NotTextError, decode_text
from bridge.system.awake import move_on_after_awake
from bridge.system.process import captured, child_environment

_MAX_OUTPUT_BYTES = 16 * MIB


def _outcome(output: bytes) -> ToolOutcome:
    try:
        answer = decode_json(decode_text(output, "Its output").strip() or "{}")
        text = str(answer.get("text") or "")
        parts: list[Part] = [TextPart(text)]
        if screenshot := answer.get("screenshot"):
            parts.append(ImagePart("image/png", base64.b64decode(screenshot)))
    except NotTextError as error:
        raise ToolError(f"The computer command failed. {error}") from None
    except (FailureError, AttributeError, TypeError, ValueError):
        raise ToolError(
            "The computer command did not print the JSON object that is expected."
        ) from None
    return Returned(text, tuple(parts))


def propose_computer(settings: Settings, operation: Computer | RecordScreen) -> Proposal:
    command = settings.computer_command
    if not command:
        raise ToolError(
            "There is no screen here. The user has set no --computer-command.", "refused"
        )
    request = encode_json({"name": operation.name, "arguments": operation.arguments})

    async def act(_: Acting) -> ToolOutcome:
        async with move_on_after_awake(settings.shell_timeout):
            ran = await captured(
                command,
                None,
                child_environment(),
                limit=_MAX_OUTPUT_BYTES,
                stdin=f"{request}\n".encode(),
            )
            if ran.code != 0:
                raise ToolError(f"The computer command failed. {ran.stderr}")
            return _outcome(ran.stdout)
        raise ToolError(
            f"The computer command took more than {settings.shell_timeout:g} s.", "timeout"
        )

    title = "Use the computer" if isinstance(operation, Computer) else "Record the screen"
    return Proposal(title, encode_json(operation.arguments), act)
