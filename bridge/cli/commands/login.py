"""`caret-bridge login`: in a browser, or with an API key from stdin."""

import argparse
import os
import sys
import threading
from functools import partial

from bridge.auth.sources import key_from_bytes
from bridge.auth.stored import ApiKey
from bridge.cli.arguments import UsageError
from bridge.cli.output import say, tell, tell_trouble
from bridge.cli.terminal import run_request
from bridge.core.account import key_login_job
from bridge.model.advice import on_route
from bridge.model.events import End, Event, LoginUrl, Status
from bridge.model.failure import FailureError
from bridge.model.limits import KIB
from bridge.model.requests import CheckKey, Login
from bridge.model.settings import Settings
from bridge.system.files import usual_settings_file

_MAX_KEY_BYTES = 64 * KIB
_ROUTES = """\
there are two routes to your account's models. This login is for {runtime}.
  local  Cursor's private endpoint, with any login. Cursor's staff are reported to say that
         using it can cost you the account.
  sdk    Uses Cursor's published SDK Bridge, with an API key and the package cursor-sdk.
To pick one for good, put runtime = "sdk" or runtime = "local" in {file}"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--api-key",
        nargs="?",
        const="-",
        metavar="-",
        help="Read an API key from stdin, and store it",
    )
    parser.add_argument("--cloud", action="store_true", help="Try the API key on the cloud API")
    parser.add_argument("--no-browser", action="store_true", help="Only print the login's URL")
    # A key that is given as an argument is taken and refused, or argparse would print it.
    parser.add_argument("misplaced", nargs="*", help=argparse.SUPPRESS)


def _read_key() -> ApiKey:
    if sys.stdin.isatty():
        import getpass

        try:
            raw = getpass.getpass("API key (not shown): ").encode(errors="replace")
        except (EOFError, UnicodeError):
            raw = b""
    else:
        raw = sys.stdin.buffer.read(_MAX_KEY_BYTES)
    try:
        return key_from_bytes(raw, "The key on stdin")
    except FailureError as error:
        raise UsageError(str(error)) from None


def has_display() -> bool:
    """Whether a window can open. Otherwise a text browser would take over the terminal."""
    return sys.platform in ("darwin", "win32") or any(
        os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY")
    )


def _has_browser(settings: Settings) -> bool:
    wanted = bool(os.environ.get("BROWSER")) or (has_display() and os.isatty(2))
    return wanted and not settings.fake


def open_browser(url: str) -> None:
    import webbrowser

    # Some launchers return only when the browser is closed.
    threading.Thread(target=partial(webbrowser.open, url), daemon=True).start()


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    route = "cloud" if arguments.cloud else settings.runtime
    if arguments.misplaced or arguments.api_key not in (None, "-"):
        advice = on_route("Run `caret-bridge login --api-key`", route)
        problem = "login takes no argument, since other users can see those"
        raise UsageError(f"{problem}. {advice}, and give the key on stdin")
    if arguments.cloud and not arguments.api_key:
        raise UsageError("--cloud needs --api-key, as the cloud takes no browser login")
    if not arguments.cloud:
        file = settings.config or usual_settings_file() or "the settings file"
        tell(_ROUTES.format(runtime=route, file=file))

    async def show(event: Event) -> None:
        if isinstance(event, LoginUrl):
            tell("open this page, on any device, and approve the login. Ctrl-C cancels.")
            say(event.url)
            if not arguments.no_browser and _has_browser(settings):
                open_browser(event.url)
        elif isinstance(event, End) and event.status is Status.COMPLETED:
            say(
                "Logged in to the fake backend. Nothing is stored."
                if settings.fake
                else "Logged in."
            )
        tell_trouble(event)

    if not arguments.api_key:
        return run_request(settings, Login(), show)
    check = CheckKey(_read_key().key, "cloud" if arguments.cloud else None)
    return run_request(settings, lambda it: key_login_job(it.services, it.start, check), show)
