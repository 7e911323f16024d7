"""The POSIX commands that list, search and delete, for clients that have only a shell for that."""

import re
import shlex

from bridge.fronts.http.builtins.relays import UnmappableError
from bridge.model.content import JsonObject

TOO_LONG = "The result is too long to come back whole."
_GREP_SWITCHES = {"ignore_case": "-i", "literal": "-F", "multiline": "-U"}
_GREP_OPTIONS = {"glob": "-g", "type": "-t"}
_GREP_MODES = {"files_with_matches": "-l", "count": "-c"}
# The arguments of a listing or a search that the scripts cannot honour.
_NO_FORM = {"context_before", "context_after", "sort", "ignore"}


def escaped(text: str) -> str:
    """Escape a text for ripgrep, as a pattern or a glob."""
    return re.sub(r"[][\\.+*?(){}|^$]", r"\\\g<0>", text)


def quoted_path(given: JsonObject) -> str:
    # A lone dash would mean standard input.
    return shlex.quote(re.sub("^-", "./-", given.get("path") or "."))


def _grep_script(given: JsonObject) -> str:
    words = ["rg", "-H", _GREP_MODES.get(given.get("output_mode", ""), "-n")]
    words += [flag for name, flag in _GREP_SWITCHES.items() if given.get(name)]
    for name, flag in _GREP_OPTIONS.items():
        words += [flag, str(given[name])] if given.get(name) else []
    return shlex.join([*words, "-e", given["pattern"]])


def script_for(name: str, given: JsonObject, *, is_sorted: bool = True) -> str:
    """Return the command for a built-in. A search exits with 1 if it finds nothing."""
    if lost := sorted(given.keys() & _NO_FORM):
        raise UnmappableError(f"The built-in {name} takes no {lost[0]} here.")
    path = quoted_path(given)
    where = f"--sort path -- {path}" if is_sorted else f"-- {path}"
    match name:
        case "delete":
            return f"rm -- {path}"
        case "ls":
            return f"ls -1Ap -- {path}"
        case "grep":
            return f"{_grep_script(given)} {where}"
        case "glob":
            return f"rg --files -g {shlex.quote(given['pattern'])} {where}"
    raise UnmappableError(f"The built-in {name} is not available here.")


def asked_lines(output: str, given: JsonObject) -> str:
    """Apply a listing's or a search's offset and limit."""
    return "".join(re.findall(r".+\n?", output)[given.get("offset", 0) :][: given.get("limit")])
