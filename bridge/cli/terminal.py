"""Runs one request for a person: its events to a handler, and its failure to stderr."""

import re
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from bridge.cli.wiring import Opening, run_command
from bridge.model.events import End, Event, Notice, Status
from bridge.model.requests import Request
from bridge.model.settings import Settings
from bridge.runtime.job import Job
from bridge.runtime.services import Services

# A terminal would obey these. Tab and line feed are left.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROL.sub("", text)


def say(text: str) -> None:
    """On stdout, whatever its encoding."""
    encoding = sys.stdout.encoding
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def tell(message: str) -> None:
    with suppress(OSError):
        print(f"caret-bridge: {printable(message)}", file=sys.stderr, flush=True)


def tell_trouble(event: Event) -> None:
    if isinstance(event, Notice):
        tell(event.message)
    elif isinstance(event, End) and event.error:
        tell(f"{event.error.code}: {event.error.message}")


def run_request(
    settings: Settings,
    request: Request | Callable[[Services], Job],
    show: Callable[[Event], Awaitable[None]],
    *companions: Callable[[], Awaitable[None]],
) -> int:
    """The exit status. The request is cancelled as soon as a companion task returns.

    For what no host can ask, a function that makes the job stands in for the request.
    """
    scope = trio.CancelScope()

    async def accompany(companion: Callable[[], Awaitable[None]]) -> None:
        await companion()
        scope.cancel()

    async def command(opening: Opening) -> int:
        status = 1
        async with opening as runtime, trio.open_nursery() as tasks:
            for companion in companions:
                tasks.start_soon(accompany, companion)
            if callable(request):
                job = request(runtime.services)
                tasks.start_soon(job.supervise, lambda: None)
            else:
                job = runtime.start(request)
            # An OSError means that stdout's reader is gone, as after `| head`.
            with scope, suppress(OSError):
                while events := await job.backlog.next_batch():
                    for event in events:
                        await show(event)
                        if isinstance(event, End) and event.status is Status.COMPLETED:
                            status = 0
            tasks.cancel_scope.cancel()
        return status

    return run_command(settings, command, scope.cancel)
