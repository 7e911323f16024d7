"""`--help`, which fits a screen and begins with examples, and `--help-all`."""

import argparse
import textwrap
from collections.abc import Sequence

from bridge.cli.arguments import SHORT_FLAGS, Parser, actions_of, add_flags
from bridge.cli.commands import COMMANDS, load
from bridge.model.settings import declarations

_WIDTH = 79
_ABOUT = "Use the models of your own Cursor account from any program."
_WARNING = (
    "Unofficial: not affiliated with Cursor, and untested against it. The default route is its "
    "private endpoint, which can cost you the account. `--runtime sdk` uses Cursor's published "
    "SDK Bridge."
)
_SOURCES = (
    "Each setting has a variable and a key in the settings file too: --log-level is "
    "CARET_BRIDGE_LOG_LEVEL and log-level. --no-log-level overrides both, and so for each "
    "setting that is off by default."
)
# By command, what follows `caret-bridge`. None stands for the overview.
EXAMPLES: dict[str | None, tuple[str, ...]] = {
    None: ("login", 'ask "Why is the sky blue?"', 'ask --fake "No account needed"', "launch codex"),
    "stdio": ("stdio --watch-stdin", "stdio --fake --scenario echo"),
    "ask": (
        'ask -m ID --file main.py "Explain this"',
        'ask --conversation fix --allow read --ask write,shell "Fix it"',
        'ask -c "Why did that fail?"',
    ),
    "serve": ("serve --port 8765", "serve --fake"),
    "launch": ("launch claude", "launch codex --model ID -- resume", "launch opencode --print"),
    "acp": ("acp", "acp --allow read --ask write,shell"),
    "login": ("login", "login --api-key"),
    "logout": ("logout",),
    "account": ("account",),
    "models": ("models", "models --refresh --json"),
    "quota": ("quota", "quota --json"),
    "conversations": (
        "conversations list",
        "conversations search parser bug",
        "conversations show NAME",
        "conversations export NAME backup.json",
    ),
    "cloud": ("cloud list --limit 5", "cloud attach ID", "cloud download ID --to out"),
    "doctor": ("doctor", "doctor --probe --save"),
    "schema": ("schema", "schema --typescript"),
    "fake-backend": ("fake-backend --list", "fake-backend --port 9000 --scenario echo"),
    "conform": ("conform -- node driver.mjs", "conform --only reset,echo -- ./my-host"),
    "completion": ("completion bash", "completion zsh", "completion fish"),
}
# The settings that a short help shows.
_USUAL = {
    None: "model runtime fake config",
    "stdio": "model runtime watch_stdin fake scenario log_level",
    "ask": "model system mode allow ask",
    "serve": "port host token model runtime fake",
    "launch": "model runtime fake",
    "acp": "model runtime mode allow ask deny sandbox",
    "login": "runtime",
    "models": "runtime",
    "conversations": "mirror",
    "doctor": "runtime model ca_file",
    "fake-backend": "port scenario watch_stdin",
}
# A command's own flags that a short help leaves out.
_RARE = {"ask": "image repo agent pr env", "fake-backend": "cert key alpn sdk_launcher sdk_report"}


class _Formatter(argparse.HelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=26, width=_WIDTH)

    def _format_action_invocation(self, action: argparse.Action) -> str:
        shorts = (short for short, long in SHORT_FLAGS.items() if long in action.option_strings)
        return ", ".join([*shorts, super()._format_action_invocation(action)])


def _arguments(parser: argparse.ArgumentParser, hidden: Sequence[str] = ()) -> str:
    """Return the usage and the arguments."""
    for action in parser._actions:
        if action.dest in (*hidden, "help"):
            action.help = argparse.SUPPRESS
    parser.formatter_class, parser.description = _Formatter, None
    return parser.format_help().rstrip()


def help_text(name: str | None, words: Sequence[str]) -> str:
    """Return the help of a command, or the overview. `words` are the arguments after it."""
    is_whole, examples = "--help-all" in words, EXAMPLES[name]
    if name is None:
        parser: argparse.ArgumentParser = Parser(prog="caret-bridge", description=_ABOUT)
        parser.usage = "%(prog)s [COMMAND] [OPTIONS]"
        parser.add_argument("--version", action="store_true", help="Print the version")
    else:
        parser = load(name)[1]
    if name == "ask":
        parser.usage = "%(prog)s [OPTIONS] [PROMPT ...]"
    about, usual = parser.description or "", _USUAL.get(name, "").split()
    if action := next((word for word in words if word in actions_of(parser)), None):
        parser = actions_of(parser)[action]
        about = parser.description or about
        examples = tuple(one for one in examples if action in one.split()) or examples
    # The settings that a command's flags refuse are left out of its help.
    usable = (one for one in declarations() if not name or name in (one.only_for or (name,)))
    parser.usage = parser.usage or parser.format_usage().removeprefix("usage: ").replace(
        "[-h] ", ""
    )
    add_flags(parser, (one for one in usable if is_whole or one.name in usual))
    parts = [textwrap.fill(about, _WIDTH)]
    parts.append("\n  caret-bridge ".join(["examples:", *examples]))
    if name is None:
        listing = (f"  {one:<15}{summary}" for one, summary in COMMANDS.items())
        parts += [textwrap.fill(_WARNING, _WIDTH), "\n".join(["commands:", *listing])]
    parts.append(_arguments(parser, () if is_whole else _RARE.get(name or "", "").split()))
    if is_whole:
        parts += [*map(_arguments, actions_of(parser).values()), textwrap.fill(_SOURCES, _WIDTH)]
    else:
        parts.append("--help-all lists every option and setting.")
    return "\n\n".join(parts)
