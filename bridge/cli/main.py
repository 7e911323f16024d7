"""The console script: it reads the command line and the settings, and runs one command."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from bridge import __version__
from bridge.cli import commands
from bridge.cli.arguments import (
    HELP_FLAGS,
    Parser,
    UsageError,
    before_dashes,
    check_word_order,
    spelled_out,
    split_flags,
)
from bridge.cli.commands import COMMANDS, Command
from bridge.cli.settings import load_settings
from bridge.model.settings import CLOUD_ASK, WITH_LOCAL_RUNS, Settings
from bridge.model.text import NotTextError

# What follows `--` is passed to these word for word.
_TAKE_WORDS = ("launch", "conform", "completion")


def _load(name: str) -> tuple[Command, argparse.ArgumentParser]:
    loaded = commands.load(name)
    # What an import builds lives for good. Collecting among it slows each run and the exit.
    gc.freeze()
    return loaded


def _help(name: str | None, words: Sequence[str]) -> int:
    from bridge.cli.help import help_text
    from bridge.cli.output import print_result

    return print_result(help_text(name, words))


def _dispatch(argv: Sequence[str]) -> int:
    flags, rest = split_flags(argv)
    passed_on: Sequence[str] = ()
    if rest and rest[0] in _TAKE_WORDS and "--" in argv:
        cut = argv.index("--")
        (flags, rest), passed_on = split_flags(argv[:cut]), argv[cut + 1 :]
    wants_help = any(word in HELP_FLAGS for word in before_dashes(rest))
    if rest and rest[0].startswith("-"):
        if wants_help:
            return _help(None, rest)
        parser: argparse.ArgumentParser = Parser(
            prog="caret-bridge", usage="%(prog)s [COMMAND] [OPTIONS]"
        )
        parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
        parser.parse_args(rest)
    is_bare = not rest
    name, *rest = rest or ["stdio"]
    if name not in COMMANDS:
        raise UsageError(f"unknown command {name[:40]!r}. The commands: {', '.join(COMMANDS)}")
    if name == "ask":
        check_word_order(argv)
        rest = spelled_out(rest, "-c")
    if wants_help:
        return _help(name, rest)
    command, parser = _load(name)
    arguments = parser.parse_args(rest)
    arguments.passed_on, arguments.is_bare = passed_on, is_bare
    if name == "completion":
        # A fault in the settings file must not break the start of every shell.
        return command.run(arguments, Settings())
    use = CLOUD_ASK if getattr(arguments, "cloud", False) else name
    loaded = load_settings(use, flags, os.environ)
    settings, arguments.flagged = loaded.settings, loaded.flagged
    try:
        if settings.record and use in WITH_LOCAL_RUNS:
            from bridge.cli.wiring import announce_recording

            announce_recording(settings.record)
        return command.run(arguments, settings)
    except UsageError as error:
        # A command names a setting by its flag, which the user did not type if the file set it.
        if place := loaded.places.get(flag := str(error).partition(" ")[0].rstrip(":")):
            raise UsageError(place + str(error).removeprefix(flag)) from None
        raise


def _fill_closed_streams() -> None:
    """Open the null device for each closed stream, so that no other file gets its descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115 - it lives for good


def _has_current_folder() -> bool:
    try:
        return bool(Path.cwd())
    except FileNotFoundError:
        return False


def main() -> int:
    _fill_closed_streams()
    if sys.platform == "win32":
        from bridge.system.windows import prepare_streams

        prepare_streams()
    try:
        return _dispatch(sys.argv[1:])
    except (UsageError, NotTextError) as error:
        print(f"caret-bridge: {error}", file=sys.stderr)
        return 2
    except FileNotFoundError:
        if _has_current_folder():
            raise
        print(
            "caret-bridge: the current folder has been deleted. Change to another.", file=sys.stderr
        )
        return 2
    except KeyboardInterrupt:
        return 130
