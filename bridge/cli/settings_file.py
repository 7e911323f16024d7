"""Reads the settings file, and turns each key's value into the texts that its flag would have."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from bridge.cli.arguments import UsageError
from bridge.model import setting_values as values
from bridge.model.limits import KIB
from bridge.model.settings import Declaration, declarations
from bridge.model.text import decode_text

_MAX_BYTES = 256 * KIB
# How far above a syntax error its key is looked for.
_MAX_VALUE_LINES = 100
# These belong to one use of a command. In a file they would repeat it, or overwrite its output.
ONLY_AS_ARGUMENTS = frozenset(
    """
    config record prompt conversation image workspace cloud repo agent pr env json refresh login
    api-key no-browser turn probe save typescript list show schema seed scenarios report tls cert
    key alpn no-http2 limit no-archived pr-url to overwrite help version continue file output-schema
    print only timeout junit sdk-launcher sdk-report force track-changes
    """.split()  # noqa: SIM905 - as a list it would take 38 lines
)
_KEY_AT_START = re.compile(r"""[ \t\[]*["']?([\w-]+)["']?[ \t]*[=.\]]""")
_TYPE_NAMES = {
    str: "a string",
    bool: "true or false",
    int: "a number",
    float: "a number",
    list: "an array",
    dict: "a table",
}


def usual_file() -> Path | None:
    """Return the settings file in the platform's config folder, if there is one."""
    # That module imports Trio, which --help and --version do without.
    from bridge.system.files import usual_settings_file

    path = usual_settings_file()
    return path if path and os.path.lexists(path) else None


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the settings file {path}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise UsageError(f"the settings file {path} is larger than {_MAX_BYTES // KIB} KiB")
    return decode_text(data, str(path))


def _starts_a_statement(lines: list[str], index: int) -> bool:
    """Whether all before this line is whole, so that it is not inside a string or an array."""
    import tomllib

    try:
        tomllib.loads("\n".join([*lines[:index], ""]))
    except tomllib.TOMLDecodeError:
        return False
    return True


def _syntax_error(path: Path, text: str, error: Exception) -> UsageError:
    """Name the line and its key. The line is never quoted, since it may hold a token."""
    lines = text.rstrip().split("\n")
    # Before Python 3.14, tomllib gives the position only inside its message.
    found = re.fullmatch(r"(.*) \(at (?:line (\d+), column \d+|end of document)\)", str(error))
    if not found:
        return UsageError(f"{path}: not valid TOML: a value is too long, or nested too deeply")
    number = min(int(found[2] or len(lines)), len(lines))
    # A value can take several lines, and its key is on the first.
    near = range(number)[::-1][:_MAX_VALUE_LINES]
    first = next((lines[index] for index in near if _starts_a_statement(lines, index)), "")
    key = _KEY_AT_START.match(first)
    place = f"{path}, line {number}"
    # Any other word may be a token that was pasted on a line of its own.
    if key and any(key[1] in (one.key, one.name) for one in declarations()):
        place += f": {key[1]}"
    advice = 'Write each setting once, as key = "text", key = 5, key = true or key = ["text"]'
    if "\\" in lines[number - 1]:
        advice = "Put a text that has backslashes in 'single quotes'"
    return UsageError(f"{place}: not valid TOML: {found[1]}. {advice}")


def _place(path: Path, text: str, key: str) -> str:
    """Return the file, line and key, for a message. tomllib does not keep a key's line."""
    lines = text.split("\n")
    for index, line in enumerate(lines):
        found = _KEY_AT_START.match(line)
        if found and found[1] == key and _starts_a_statement(lines, index):
            return f"{path}, line {index + 1}: {key[:80]}"
    return f"{path}: {key[:80]!r}"


def _why_unknown(key: str, value: object, known: list[str]) -> str:
    from bridge.model.structuring import nearest

    if key.replace("_", "-") in ("api-key", "access-token"):
        return "the file holds no credential of the account. Run `caret-bridge login`"
    if key in ONLY_AS_ARGUMENTS:
        return "that belongs to one use of a command, so give it on the command line"
    if isinstance(value, dict):
        return "the file has no sections. Put every key at its top"
    return f"unknown key. {nearest(key, known)}"


def _anchored(setting: Declaration, text: str, folder: Path) -> str:
    """Make a relative path start at the file's folder, so that it never means the workspace.

    Raises ValueError for a path to hide that was likely meant for the workspace.
    """
    if setting.name == "computer_command" and re.match(r"[\w.-]+[/\\]", text):
        import shlex

        # The value is a line for the shell, and only its program is known to be a path.
        quoted = f'"{folder}"' if sys.platform == "win32" else shlex.quote(str(folder))
        return f"{quoted}{os.sep}{text}"
    is_relative = not (text.startswith("~") or Path(text).is_absolute())
    if setting.name == "sandbox_hide" and is_relative and not os.path.lexists(folder / text):
        raise ValueError(
            "a relative path starts at this file's folder, which has no such entry. Write the "
            "whole path, or name it in the workspace's .cursorignore"
        )
    is_path = setting.parse in (values.path, values.paths)
    if text and (is_path or (setting.name == "scenario" and re.search(r"[./\\]", text))):
        return str(values.path(text) if text.startswith("~") else folder / text)
    return text


def _texts(setting: Declaration, value: Any, folder: Path) -> list[str]:
    """Return a value as its flag would give it. Raises ValueError if it has the wrong type."""
    if setting.repeatable and not isinstance(value, list):
        raise ValueError(f'expected an array, such as ["{setting.metavar}"]'.replace(",...", ""))
    wanted = ["a string"]
    if setting.parse is values.switch:
        wanted = ["true or false"]
    elif setting.parse in (values.seconds, values.count, values.port):
        wanted = ["a number"]
    elif setting.parse is values.context_limits:
        wanted.append("a number")
    items = value if setting.repeatable else [value]
    for item in items:
        if (given := _TYPE_NAMES.get(type(item), "a date or a time")) not in wanted:
            raise ValueError(f"expected {' or '.join(wanted)}, not {given}")
        if "\0" in str(item):
            raise ValueError("it holds the character U+0000")
    return [_anchored(setting, str(item), folder) for item in items]


def read_keys(path: Path) -> list[tuple[Declaration, str, list[str]]]:
    """Return each setting of the file, with its place and its texts.

    Raises UsageError or NotTextError.
    """
    import tomllib

    text = _read(path)
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise _syntax_error(path, text, error) from None
    known = {one.key: one for one in declarations() if one.key not in ONLY_AS_ARGUMENTS}
    keys = []
    for key, value in document.items():
        place = _place(path, text, key)
        if key not in known or isinstance(value, dict):
            raise UsageError(f"{place}: {_why_unknown(key, value, list(known))}")
        try:
            keys.append((known[key], place, _texts(known[key], value, path.parent)))
        except ValueError as error:
            raise UsageError(f"{place}: {error}") from None
    return keys
