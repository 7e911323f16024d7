"""`caret-bridge stdio`: serve a host in JSON lines."""

import argparse
import os
import sys

from bridge.cli.wiring import Opening, run_command
from bridge.fronts.shared.piped import PipedFront
from bridge.fronts.stdio.front import StdioFront
from bridge.model.settings import Settings
from bridge.system.stdio import claim_stdio


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add nothing: the command has only settings."""


def run_front(settings: Settings, front: PipedFront) -> int:
    async def serve(opening: Opening) -> int:
        await front.serve(opening)
        return 0

    return run_command(settings, serve, front.stop)


def _is_typed_at() -> bool:
    """Whether a person is at stdin. Emacs gives a process a terminal too, but with echo off."""
    if not (os.isatty(0) and os.isatty(2)):
        return False
    if sys.platform == "win32":
        return True
    import termios

    return bool(termios.tcgetattr(0)[3] & termios.ECHO)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    if arguments.is_bare and _is_typed_at():
        from bridge.cli.output import tell

        tell("waiting for a program's JSON lines on stdin. Ctrl-C quits.")
        tell('to ask something, run `caret-bridge ask "..."`. `caret-bridge --help` has the rest.')
    with claim_stdio() as (stdin, stdout):
        return run_front(settings, StdioFront(stdin.read, stdout, watch_stdin=settings.watch_stdin))
