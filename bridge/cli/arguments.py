"""The syntax of the command line.

It is parsed twice. `split_flags` first takes out the settings' flags, which may stand before or
after the command. A `Parser` of the command's own then reads what is left.
"""

import argparse
import re
from collections.abc import Iterable, Sequence
from typing import Any

from bridge.model.settings import Declaration, declarations

# By the setting's name, the text of each use of its flag. None is a use of its off flag.
Flags = dict[str, list[str | None]]

_FLAG = re.compile(r"(--?[A-Za-z][^\s=]*)(=.*)?", re.DOTALL)
# The flags of `ask` itself that take no value.
_ASK_SWITCHES = ("--cloud", "--pr", "--json", "--continue", "--track-changes", "--help", "-h")
# Each counts only as a whole word. argparse would read -static as -s tatic.
SHORT_FLAGS = {"-m": "--model", "-s": "--system", "-c": "--continue"}
HELP_FLAGS = ("-h", "--help", "--help-all")


class UsageError(Exception):
    """Keeps a command from starting. Its text goes to stderr, and the exit status is 2."""


class Parser(argparse.ArgumentParser):
    """Parses one command line. It takes no abbreviation, which a new flag could make ambiguous."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)


def actions_of(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    """Return the parsers of a command's actions, such as `list`."""
    found = (one for one in parser._actions if isinstance(one, argparse._SubParsersAction))
    return next((one.choices for one in found), {})


def shown_default(setting: Declaration) -> str:
    if setting.default is None or setting.repeatable or setting.metavar is None:
        return ""
    return str(setting.default).lower() if setting.default is True else str(setting.default)


def add_flags(parser: argparse.ArgumentParser, settings: Iterable[Declaration]) -> None:
    add = parser.add_argument_group("settings").add_argument
    for setting in settings:
        default = shown_default(setting)
        text = f"{setting.help} (default: {default})" if default else setting.help
        if setting.metavar is None:
            add(setting.flag, action="append_const", const="true", help=text)
        else:
            add(setting.flag, action="append", metavar=setting.metavar, help=text)
        if setting.off_flag:
            add(setting.off_flag, action="append_const", dest=setting.name, help=argparse.SUPPRESS)


def before_dashes(argv: Sequence[str]) -> Sequence[str]:
    """Return the arguments that may be flags."""
    return argv[: argv.index("--")] if "--" in argv else argv


def spelled_out(argv: Sequence[str], *shorts: str) -> list[str]:
    """Return the arguments with the long form of these short flags."""
    head = [SHORT_FLAGS[word] if word in shorts else word for word in before_dashes(argv)]
    return [*head, *argv[len(head) :]]


def split_flags(argv: Sequence[str]) -> tuple[Flags, list[str]]:
    """Return the settings' flags, and the arguments that are left for the command."""
    argv = spelled_out(argv, "-m", "-s")
    parser = Parser(add_help=False, exit_on_error=False)
    named = {word.partition("=")[0] for word in argv}
    add_flags(parser, (one for one in declarations() if named & {one.flag, one.off_flag}))
    try:
        flags, rest = parser.parse_known_args(argv)
    except argparse.ArgumentError as error:
        raise UsageError(str(error)) from None
    return {name: texts for name, texts in vars(flags).items() if texts}, rest


def check_word_order(argv: Sequence[str]) -> None:
    """Raise UsageError for a flag among or after the words of a prompt that has several.

    In `ask explain kubectl --record deploy.yaml`, nothing shows whose flag that is. Nor does it
    for a short flag after one bare word, as in `ask python -m venv`. `argv` is the whole line.
    """
    switches = {*_ASK_SWITCHES, *(one.off_flag for one in declarations())}
    switches |= {one.flag for one in declarations() if one.metavar is None}
    # The first word is `ask` itself.
    words, late, rest = -1, None, iter(argv)
    word, has_short = "", False
    for argument in rest:
        flag = _FLAG.fullmatch(argument)
        if words > 0 and (flag or argument == "--"):
            late = late or (flag[1] if flag else argument)
            has_short |= argument in SHORT_FLAGS
        if argument == "--":
            words += len(list(rest))
        elif not flag:
            words, word = words + 1, argument
        elif SHORT_FLAGS.get(flag[1], flag[1]) not in switches and not flag[2]:
            next(rest, None)
    if late and (words > 1 or (has_short and len(word.split()) == 1)):
        raise UsageError(
            f"{late[:40]} stands among the prompt's words. Put flags before the prompt, or quote "
            "the prompt, or put -- before it"
        )
