"""`caret-bridge account`: which credential is in use. The status is 1 if none works."""

import argparse

from bridge.auth.credentials import NO_CREDENTIAL, NO_KEY
from bridge.cli.output import say, tell, tell_trouble
from bridge.cli.terminal import run_request
from bridge.model.advice import on_route
from bridge.model.events import End, Event
from bridge.model.json_text import encode_json, to_json
from bridge.model.requests import Account
from bridge.model.results import AccountResult
from bridge.model.settings import Settings

_LABELS = {"source": "Source", "kind": "Kind", "account": "Account", "expires_at": "Token ends"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print the result as JSON")


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    result = AccountResult(logged_in=False)

    async def show(event: Event) -> None:
        nonlocal result
        if isinstance(event, End) and isinstance(event.result, AccountResult):
            result, known = event.result, to_json(event.result)
            rows = [f"{label:<12}{known[name]}" for name, label in _LABELS.items() if name in known]
            for line in [encode_json(known)] if arguments.json else rows:
                say(line)
            if result.source is None:
                tell(on_route(NO_KEY, "sdk") if settings.runtime == "sdk" else NO_CREDENTIAL)
        tell_trouble(event)

    return run_request(settings, Account(), show) or int(not result.logged_in)
