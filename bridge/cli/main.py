"""The console script: it reads the command line and the settings, and runs one command."""

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, cast

from bridge import __version__
from bridge.cli.arguments import Parser, UsageError, add_flags, check_word_order, split_flags
from bridge.cli.settings import load_settings
from bridge.model.settings import CLOUD_ASK, WITH_LOCAL_RUNS, Settings, declarations
from bridge.model.text import NotTextError

# Each is the module of the same name in `commands`.
COMMANDS = {
    "stdio": "Serve a host in JSON lines on stdin and stdout (the default)",
    "ask": "Run one turn, and stream the answer to the terminal",
    "serve": "Serve the OpenAI and Anthropic APIs on loopback",
    "launch": "Run Claude Code, Codex or opencode on the account's models",
    "acp": "Be an Agent Client Protocol agent on stdin and stdout",
    "login": "Log in with a browser, or store an API key",
    "logout": "Forget the stored login",
    "account": "Show which credential is in use",
    "models": "List the account's models",
    "quota": "Show how much of the plan's allowance is used",
    "conversations": "List, show, delete, export and import stored conversations",
    "cloud": "Manage cloud agents and their artifacts",
    "doctor": "Check the credential and the network, and say what to try",
    "schema": "Print the JSON Schema of every line",
    "fake-backend": "Serve the fake backend on loopback, for testing hosts and other clients",
    "conform": "Run a host through the fault scenarios, and judge it",
}
# What follows `--` is for the program that these run, word for word.
_RUN_A_PROGRAM = ("launch", "conform")

_DESCRIPTION = """\
Use the models of your own Cursor account from any program.

Unofficial: not affiliated with Cursor, and untested against it. The default route is its private
endpoint, which can cost you the account. `--runtime sdk` uses Cursor's published SDK Bridge."""


class Command(Protocol):
    """A module in `commands`. `arguments.flagged` has what the flags of settings gave."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None: ...
    def run(self, arguments: argparse.Namespace, settings: Settings) -> int: ...


def _overview() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:<15}{summary}" for name, summary in COMMANDS.items())
    parser = Parser(
        prog="caret-bridge",
        usage="%(prog)s [COMMAND] [OPTIONS]",
        description=f"{_DESCRIPTION}\n\ncommands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    add_flags(parser, declarations())
    return parser


def _load(name: str) -> Command:
    # What an import builds lives for good. Collecting among it slows the start and the exit.
    gc.disable()
    try:
        return cast(
            Command, importlib.import_module(f"bridge.cli.commands.{name.replace('-', '_')}")
        )
    finally:
        gc.freeze()
        gc.enable()


def _dispatch(argv: Sequence[str]) -> int:
    flags, rest = split_flags(argv)
    passed_on: Sequence[str] = ()
    if rest and rest[0] in _RUN_A_PROGRAM and "--" in argv:
        cut = argv.index("--")
        (flags, rest), passed_on = split_flags(argv[:cut]), argv[cut + 1 :]
    if rest and rest[0].startswith("-"):
        _overview().parse_args(rest)
    name, *rest = rest or ["stdio"]
    if name not in COMMANDS:
        raise UsageError(f"unknown command {name[:40]!r}. The commands: {', '.join(COMMANDS)}")
    if name == "ask":
        check_word_order(argv)
    command = _load(name)
    parser = Parser(
        prog=f"caret-bridge {name}",
        description=COMMANDS[name],
        epilog="The other settings of `caret-bridge --help` work here too, where they apply.",
    )
    command.add_arguments(parser)
    if {"-h", "--help"} & set(rest):
        add_flags(parser, (setting for setting in declarations() if name in setting.only_for))
    arguments = parser.parse_args(rest)
    arguments.passed_on = passed_on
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
