"""`caret-bridge acp`: be an Agent Client Protocol agent."""

import argparse
import os

import trio

from bridge.cli.arguments import Parser, UsageError
from bridge.cli.commands import login
from bridge.cli.commands.stdio import run_front
from bridge.fronts.acp.front import AcpFront
from bridge.fronts.acp.setup import DEFAULT_ACCESS, Defaults
from bridge.model.requests import AUTO_MODEL
from bridge.model.settings import Settings
from bridge.system.stdio import claim_stdio

# Some launchers return only when the browser is closed.
_LAUNCH_SECONDS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    usual = ", ".join(f"{group}: {access}" for group, access in DEFAULT_ACCESS.items())
    parser.description = f"{parser.description}. Its groups of tools start as {usual}."
    parser.add_argument(
        "--track-changes", action="store_true", help="Copy the workspace's files, for /undo"
    )
    # A client can only add arguments to the agent's command.
    parser.add_argument(
        "--login", nargs=argparse.REMAINDER, help="Run `caret-bridge login` with what follows"
    )


def _has_browser(settings: Settings) -> bool:
    """Whether a page would open on the user's own screen. Over SSH or in WSL it seldom does."""
    is_remote = any(os.environ.get(name) for name in ("SSH_CONNECTION", "WSL_DISTRO_NAME"))
    wanted = bool(os.environ.get("BROWSER")) or (login.has_display() and not is_remote)
    return wanted and not settings.fake


async def _open_browser(url: str) -> bool:
    def launch() -> bool:
        import webbrowser

        try:
            return webbrowser.open(url)
        except (webbrowser.Error, OSError, ValueError):
            return False

    with trio.move_on_after(_LAUNCH_SECONDS):
        return await trio.to_thread.run_sync(launch, abandon_on_cancel=True)
    return True


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    if arguments.login is not None:
        parser = Parser(prog="caret-bridge acp --login")
        login.add_arguments(parser)
        return login.run(parser.parse_args(arguments.login), settings)
    # A variable or the file may also grant groups that only `ask` can. Any group can be denied.
    listed = settings.grants.items()
    grants = {group: it for group, it in listed if group in DEFAULT_ACCESS or it == "deny"}
    for name in ("allow", "ask"):
        if not set(arguments.flagged.get(name, ())) <= DEFAULT_ACCESS.keys():
            raise UsageError(f"--{name}: the groups are {', '.join(DEFAULT_ACCESS)}")
    if settings.runtime == "sdk" and grants.setdefault("web", "deny") == "ask":
        raise UsageError("--ask web: the sdk runtime cannot ask before a search. Allow or deny it")
    defaults = Defaults(
        access={**DEFAULT_ACCESS, **grants},
        mcp_reads_unasked=grants.get("mcp") != "ask",
        model=settings.model or AUTO_MODEL,
        mode=settings.mode,
        sandbox=settings.sandbox,
        client_terminal=not settings.no_client_terminal,
        track_changes=arguments.track_changes,
        ignored_fields=frozenset(settings.ignore_field),
    )
    with claim_stdio() as (stdin, stdout):
        front = AcpFront(
            stdin.read, stdout, defaults, _open_browser if _has_browser(settings) else None
        )
        return run_front(settings, front)
