"""Writes for a person. No text from a model or a file can control the terminal through these."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from bridge.model.events import End, Event, Notice

BOLD, DIM, RED = "1", "2", "31"
# What could make a command or a diff look like another: controls, and changes of direction.
_DECEPTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# A terminal would obey these. Tab and line feed are left.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROL.sub("", text)


def say(text: str) -> None:
    """Write a line to stdout, escaping what its encoding lacks. Raises OSError."""
    encoding = sys.stdout.encoding
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def tell(message: str) -> None:
    """Write a line to stderr, under the program's name."""
    with suppress(OSError):
        print(f"caret-bridge: {printable(message)}", file=sys.stderr, flush=True)


def show(text: str, colour: str = "", end: str = "\n") -> None:
    """Write to stderr, with every deceptive character escaped."""
    text = _DECEPTIVE.sub(lambda found: ascii(found[0])[1:-1], text)
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or not os.isatty(2)
    with suppress(OSError):
        print(
            text if is_plain or not colour else f"\x1b[{colour}m{text}\x1b[0m",
            end=end,
            file=sys.stderr,
            flush=True,
        )


def give_up_stdout(error: OSError) -> None:
    """Report a failed write, and keep Python from trying the buffered text again at exit."""
    with Path(os.devnull).open("wb") as null:
        os.dup2(null.fileno(), 1)
    # A reader that has had enough, as `head` has, needs no message.
    if not isinstance(error, BrokenPipeError):
        tell(f"cannot write to stdout: {error.strerror}")


def print_result(text: str) -> int:
    """Write a command's whole output, and return its exit status."""
    try:
        say(text.rstrip())
    except OSError as error:
        give_up_stdout(error)
        return 1
    return 0


def tell_trouble(event: Event) -> None:
    if isinstance(event, Notice):
        tell(event.message)
    elif isinstance(event, End) and event.error:
        tell(f"{event.error.code}: {event.error.message}")
