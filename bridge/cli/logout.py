"""`caret-bridge logout`: forget the stored login."""

import argparse

from bridge.cli.terminal import run_request, tell_trouble
from bridge.model.events import End, Event
from bridge.model.requests import Logout
from bridge.model.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none but the settings."""


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    async def show(event: Event) -> None:
        if isinstance(event, End) and event.result:
            print("Logged out." if event.result["removed"] else "There was no stored login.")
        tell_trouble(event)

    return run_request(settings, Logout(), show)
