"""`caret-bridge completion`: a shell's script, and the candidates that it asks for.

At each Tab the script runs `completion SHELL -- WORDS`, so it never goes out of date. The last
word is the one under the cursor. The answer is `:files`, `:folders`, or a candidate on each line.
"""

import argparse
from collections.abc import Sequence

from bridge.cli.arguments import SHORT_FLAGS, Parser, actions_of, add_flags
from bridge.cli.commands import COMMANDS, load
from bridge.cli.output import print_result
from bridge.model.setting_values import TOOL_GROUPS
from bridge.model.settings import CLOUD_ASK, Settings, declarations

_SCRIPTS = {
    "bash": r"""
# In ~/.bashrc: eval "$(caret-bridge completion bash)"
_caret_bridge() {
    local line
    COMPREPLY=()
    while IFS= read -r line; do
        case $line in
            :files) compopt -o default ;;
            :folders) compopt -o dirnames ;;
            ?*) COMPREPLY+=("${line%%$'\t'*}") ;;
        esac
    done < <("${1/#\~/$HOME}" completion bash -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -F _caret_bridge caret-bridge
""",
    "zsh": r"""
# In ~/.zshrc, after compinit: eval "$(caret-bridge completion zsh)"
_caret_bridge() {
    local -a found
    found=(${(f)"$(${(Q)~words[1]} completion zsh -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    compset -P 1 '--[^=]#='
    case $found[1] in
        :files) _files ;;
        :folders) _files -/ ;;
        *) found=("${(@)found/$'\t'/:}"); _describe caret-bridge found ;;
    esac
}
compdef _caret_bridge caret-bridge
""",
    "fish": r"""
# In ~/.config/fish/config.fish: caret-bridge completion fish | source
function __caret_bridge
    set -l words (commandline -opc)
    set -l word (commandline -ct)
    set -l flag (string match -r -- '^--[^=]*=' "$word"; or echo)
    set -l value (string replace -r -- '^--[^=]*=' '' "$word")
    set -l found ($words[1] completion fish -- $words[2..] "$word" 2>/dev/null)
    switch "$found[1]"
        case :files
            set found (__fish_complete_path "$value")
        case :folders
            set found (__fish_complete_directories "$value")
    end
    string join \n -- "$flag"$found
end
complete -c caret-bridge -f -a '(__caret_bridge)'
""",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The script's first line says how to load it."
    parser.add_argument("shell", choices=_SCRIPTS, metavar="SHELL", help=", ".join(_SCRIPTS))


def _flags(parser: argparse.ArgumentParser, name: str | None) -> dict[str, argparse.Action]:
    """Return a parser's flags, with the settings that the command takes."""
    uses = {name, CLOUD_ASK} if name == "ask" else {name}
    usable = (one for one in declarations() if not name or uses & {*(one.only_for or uses)})
    add_flags(parser, usable)
    parser.add_argument("--help-all", action="store_true", help="List every option and setting")
    flags = {flag: action for action in parser._actions for flag in action.option_strings}
    return flags | {short: flags[long] for short, long in SHORT_FLAGS.items() if long in flags}


def _values(action: argparse.Action, typed: str) -> dict[str, str] | str:
    """Return an argument's values with their descriptions, or the kind of path that it takes."""
    metavar = str(action.metavar)
    if isinstance(action, argparse._SubParsersAction):
        return {one.dest: one.help or "" for one in action._choices_actions}
    if action.choices or "|" in metavar:
        return dict.fromkeys(action.choices or metavar.split("|"), "")
    if metavar.startswith("GROUP"):
        given = typed.split(",")[:-1]
        return {",".join([*given, group]): "" for group in TOOL_GROUPS if group not in given}
    if metavar == "DIR":
        return ":folders"
    return ":files" if metavar.endswith(("FILE", "PATH")) else {}


def _candidates(words: Sequence[str], typed: str) -> dict[str, str] | str:
    """Follow the words before the cursor through the parsers, and return what may come next."""
    parser: argparse.ArgumentParser = Parser()
    parser.add_argument("--version", action="store_true", help="Print the version")
    name, position, pending = None, 0, None
    flags = _flags(parser, name)
    for word in words:
        if word == "--":
            return {} if name == "ask" else ":files"
        if pending:
            pending = None
        elif word.startswith("-"):
            pending = flags[word] if word in flags and flags[word].nargs is None else None
        elif name is None and word in COMMANDS:
            name, parser = word, load(word)[1]
            flags = _flags(parser, name)
        elif not position and word in actions_of(parser):
            parser = actions_of(parser)[word]
            flags = _flags(parser, name)
        else:
            position += 1
    if pending:
        return _values(pending, typed)
    if typed.startswith("-"):
        helps = {flag: action.help or "" for flag, action in flags.items()}
        return {flag: text for flag, text in helps.items() if text != argparse.SUPPRESS}
    if name is None:
        return COMMANDS
    places = [action for action in parser._actions if not action.option_strings]
    return _values(places[position], typed) if position < len(places) else {}


def _answer(shell: str, words: Sequence[str]) -> str:
    *before, typed = words
    if shell == "bash":
        # Bash makes three words of --mode=plan.
        before = [word for word in before if word != "="]
        typed = typed.removeprefix("=")
    elif typed.startswith("--") and "=" in typed:
        flag, _, typed = typed.partition("=")
        before.append(flag)
    if isinstance(found := _candidates(before, typed), str):
        return found
    fitting = (word for word in found if word.startswith(typed))
    return "\n".join(f"{word}\t{found[word].partition('. ')[0]}".rstrip() for word in fitting)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    shell, words = arguments.shell, arguments.passed_on
    return print_result(_answer(shell, words) if words else _SCRIPTS[shell].lstrip())
