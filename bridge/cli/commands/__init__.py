"""The commands. Each is the module of its name here, and is imported only when it is wanted."""

import argparse
import importlib
from typing import Protocol, cast

from bridge.cli.arguments import Parser
from bridge.model.settings import Settings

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
    "conversations": "List, search, show and manage stored conversations",
    "cloud": "Manage cloud agents and their artifacts",
    "doctor": "Check the credential and the network, and say what to try",
    "schema": "Print the JSON Schema of every line",
    "fake-backend": "Serve the fake backend on loopback, to test hosts and clients",
    "conform": "Run a host through the fault scenarios, and judge it",
    "completion": "Print the script that completes commands in bash, zsh or fish",
}


class Command(Protocol):
    """A module in `commands`. `arguments.flagged` has what the flags of settings gave."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None: ...
    def run(self, arguments: argparse.Namespace, settings: Settings) -> int: ...


def load(name: str) -> tuple[Command, argparse.ArgumentParser]:
    """Return a command, and the parser of its own arguments."""
    command = cast(Command, importlib.import_module(f"{__name__}.{name.replace('-', '_')}"))
    parser = Parser(prog=f"caret-bridge {name}", description=COMMANDS[name])
    command.add_arguments(parser)
    return command, parser
