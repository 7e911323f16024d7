"""Puts commands and arguments into the words of cmd.exe, so that it changes none of them."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import PureWindowsPath

BATCH_ENDINGS = (".bat", ".cmd")
_PLAIN = re.compile(r"[\w#$*+\-./:?@\\]+", re.ASCII)
# And what else is no program: a drive, a label, a redirection, or nothing.
_OWN_COMMANDS = re.compile(
    r"(?i)(assoc|break|call|cd|chdir|cls|color|copy|date|del|dir|echo|else|endlocal|erase|exit|for"
    r"|ftype|goto|if|md|mkdir|mklink|move|path|pause|popd|prompt|pushd|rd|rem|ren|rename|rmdir|set"
    r"|setlocal|shift|start|time|title|type|ver|verify|vol)(?![\w-]|\.cmd|\.bat)|[a-z]:$|[:<>]|$"
)
_WORD = r'(?:"[^"\n]*"?|\^[\s\S]|[<>]&|[^\s"&|()])++'
# Up to the command that a line, an operator or a condition leads to.
_LEAD = (
    rf"(?:[ \t@(]|\)[ \t]*else\b|for[ \t][^\n(]*\([^\n)]*\)[ \t]*do\b|if[ \t]+(?:/i[ \t]+)?"
    rf"(?:not[ \t]+)?(?:(?:exist|defined|errorlevel)[ \t]+{_WORD}|(?=\S*==\S){_WORD}"
    rf"|{_WORD}[ \t]+(?:==|equ|neq|lss|leq|gtr|geq)[ \t]+{_WORD}))*"
)
_COMMAND = re.compile(rf"(?i)({_LEAD})({_WORD}|)((?:{_WORD}|[ \t(]|\)(?![ \t]*else\b))*)")


def windows_program(name: str) -> str:
    """Return the full path of a program that is part of Windows."""
    return str(PureWindowsPath(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", name))


def _given_to_cmd(text: str) -> str:
    # /d: no AutoRun script. /s: only the outer quotes are taken off.
    return f'"{windows_program("cmd.exe")}" /d /e:on /v:off /s /c "{text}"'


def shell_line(command: str) -> str:
    """Return the command line that runs one line of cmd.exe, on a console that is in UTF-8."""
    return _given_to_cmd(f'"{windows_program("chcp.com")}" 65001 <nul >nul & {command}')


def _quoted(word: str) -> str:
    if re.search(r"[\r\n]", word):
        raise ValueError("A .cmd or .bat program cannot be given an argument of several lines.")
    if _PLAIN.fullmatch(word):
        return word
    word = re.sub(r'(?<!\\)(\\+)(?="|$)', r"\1\1", word).replace('"', '""')
    # Quotes do not stop a %NAME%. An empty part of %cd% after each sign does.
    return '"' + word.replace("%", "%%cd:~,%") + '"'


def program_line(command: Sequence[str]) -> str:
    """Return the command line for a program and its arguments. Raises ValueError."""
    if not command[0].lower().endswith(BATCH_ENDINGS):
        return subprocess.list2cmdline(command)
    return _given_to_cmd(" ".join(map(_quoted, [str(PureWindowsPath(command[0])), *command[1:]])))


def _percents(command: str, names: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for each %. Group 1 is a variable, and group 2 that of a `for` loop."""
    known = [*names, "CD", "DATE", "ERRORLEVEL", "RANDOM", "TIME"]
    known += re.findall(r'(?i)\bset\s+(?:/[ap]\s+)?"?(\w+)', command)
    # A script, such as activate.bat, may set one too, whose name is then in capitals.
    name = rf"(?i:{'|'.join(map(re.escape, known))})|[A-Z][A-Z_]{{2}}\w*"
    # Further `tokens` of a loop take the letters that follow its own.
    steps = range(9 if "tokens=" in command.lower() else 1)
    loops = re.findall(r"(?ai)%([a-z])\s+in\s*\(", command)
    letters = "|".join(re.escape(chr(ord(one) + step)) for one in loops for step in steps)
    return re.compile(rf"(%(?:{name})(?::[^%\n]*)?%)|%%?((?:~[a-z]*)?(?:{letters or '(?!)'}))|%")


def as_batch(
    command: str, names: Iterable[str], is_executable: Callable[[str], bool]
) -> tuple[bytes, dict[str, str]]:
    """Return a batch file that runs these lines as if they were typed, and variables for it.

    `cmd /c` drops all but the first line. A batch file differs from the prompt in three ways: it
    drops a lone %, it never returns from another one (such as npm) without `call`, and it is read
    in the console's code page. `names` are the variables that are set.
    """
    percents = _percents(command, names)
    variables: dict[str, str] = {}

    def by_variable(text: str) -> str:
        return variables.setdefault(text, f"CARET_BRIDGE_TEXT_{len(variables)}")

    def with_percents(text: str, sign: str) -> str:
        return percents.sub(lambda at: at[1] or (f"%%{at[2]}" if at[2] else sign), text)

    def returning(found: re.Match[str]) -> str:
        lead, word, rest = found.groups()
        if _OWN_COMMANDS.match(word) or is_executable(word.replace('"', "")):
            return with_percents(found[0], "%%")
        # `call` reads its line a second time, and doubles each caret between quotes.
        line = re.sub(
            r'"[^"\n]*"',
            lambda quoted: re.sub(r"\^", lambda _: f"%%{by_variable('^')}%%", quoted[0]),
            with_percents(word + rest, "%%%%"),
        )
        return f"{with_percents(lead, '%%')}call {line}"

    text = _COMMAND.sub(returning, command.replace("\r\n", "\n"))
    text = re.sub(r"[^\x00-\x7f]+", lambda found: f"%{by_variable(found[0])}%", text)
    script = f"@echo off\n{text}\n".replace("\n", "\r\n")
    return script.encode(), {name: value for value, name in variables.items()}
