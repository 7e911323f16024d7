"""`caret-bridge serve`: the OpenAI and Anthropic APIs."""

import argparse
import errno
import secrets
import socket
import sys
from contextlib import suppress
from functools import partial

import trio

from bridge.cli.arguments import UsageError
from bridge.cli.wiring import Opening, run_command
from bridge.fronts.http.front import HttpFront
from bridge.fronts.http.guard import Guard
from bridge.model.content import JsonObject
from bridge.model.endpoint import is_loopback
from bridge.model.failure import Code
from bridge.model.json_text import encode_json
from bridge.model.settings import Settings
from bridge.net import server
from bridge.system.files import strerror
from bridge.system.stdio import Input, write_all


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add nothing: the command has only settings."""


def _announce(line: JsonObject) -> None:
    with suppress(OSError):
        write_all(1, f"{encode_json(line)}\n".encode())


def _listen(host: str, port: int) -> socket.socket:
    try:
        return server.listen(host, port)
    except (OSError, ValueError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = strerror(number) if number > 0 else "not an address of this machine"
        said = f"Cannot listen on {host}, port {port}: {cause}. Change --host or --port."
        code = Code.BUSY if number == errno.EADDRINUSE else Code.INVALID_REQUEST
        # In place of the ready line, for a program that waits for it.
        _announce({"type": "error", "error": {"code": code, "message": said}})
        raise UsageError(said) from None


async def _stop_when_stdin_ends(front: HttpFront) -> None:
    stdin = Input(0)
    while await stdin.read():
        pass
    front.stop()


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    token = settings.token or secrets.token_urlsafe(32)
    guard = Guard(token, settings.host, settings.allow_host)
    front = HttpFront(guard, frozenset(settings.ignore_field))
    # The user's own token is a lasting secret, and stdout often ends up in a log.
    made = {"token": token} if settings.token is None else {}

    async def serve(opening: Opening) -> int:
        ready = partial(_announce, {"type": "ready", "url": server.url_of(listener)} | made)
        async with trio.open_nursery() as tasks:
            if settings.watch_stdin:
                tasks.start_soon(_stop_when_stdin_ends, front)
            await front.serve(opening, partial(server.serve, listener), ready)
            tasks.cancel_scope.cancel()
        return 0

    with _listen(settings.host, settings.port) as listener:
        if not is_loopback(settings.host):
            print("caret-bridge: other machines can connect, without encryption.", file=sys.stderr)
        return run_command(settings, serve, front.stop)
