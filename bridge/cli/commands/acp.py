"""`caret-bridge acp`: be an Agent Client Protocol agent."""

import argparse
from functools import partial

from bridge.cli.arguments import Parser, UsageError
from bridge.cli.commands import login
from bridge.cli.commands.stdio import run_front
from bridge.cli.output import tell
from bridge.fronts.acp.front import AcpFront
from bridge.fronts.acp.setup import DEFAULT_ACCESS, Defaults
from bridge.model.requests import AUTO_MODEL
from bridge.model.settings import Settings
from bridge.system.stdio import claim_stdio


def add_arguments(parser: argparse.ArgumentParser) -> None:
    usual = ", ".join(f"{group}: {access}" for group, access in DEFAULT_ACCESS.items())
    parser.description = f"{parser.description}. Its groups of tools start as {usual}."
    # A client can only add arguments to the agent's command.
    parser.add_argument(
        "--login", nargs=argparse.REMAINDER, help="Run `caret-bridge login` with what follows"
    )


def _show_login_page(settings: Settings, url: str) -> None:
    if login.has_display() and not settings.fake:
        login.open_browser(url)
    else:
        tell(f"open this page, on any device, and approve the login: {url}")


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
        ignored_fields=frozenset(settings.ignore_field),
    )
    with claim_stdio() as (stdin, stdout):
        front = AcpFront(stdin.read, stdout, defaults, partial(_show_login_page, settings))
        return run_front(settings, front)
