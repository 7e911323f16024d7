"""Keeps the commands that a message advises on the route that the user has chosen."""

import re

_COMMAND = r"`caret-bridge (login --api-key|doctor|doctor --probe|models)`"


def on_route(message: str, runtime: str) -> str:
    """Name the route in each command. Pasted without it, one calls the private endpoint."""
    if runtime == "cloud":
        return re.sub(r"(`caret-bridge login)( --api-key)?`", r"\1 --api-key --cloud`", message)
    if runtime != "sdk":
        return message
    message = message.replace("`caret-bridge login`", "`caret-bridge login --api-key`")
    return re.sub(_COMMAND, r"`caret-bridge \1 --runtime sdk`", message)
