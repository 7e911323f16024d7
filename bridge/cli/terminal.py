"""Runs one request for a person: its events go to a handler, and its outcome to the status."""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from bridge.cli.output import give_up_stdout, tell_trouble
from bridge.cli.wiring import Opening, run_command
from bridge.core.bridge import Bridge
from bridge.core.job import Job, follow
from bridge.model.events import End, Event, Status
from bridge.model.failure import FailureError
from bridge.model.requests import Request
from bridge.model.results import Result
from bridge.model.settings import Settings

R = TypeVar("R", bound=Result)
Show = Callable[[Event], Awaitable[None]]

_LAST_EVENTS_SECONDS = 1


def run_job(
    settings: Settings,
    start: Callable[[Bridge, trio.Nursery], Awaitable[Job]],
    show: Show,
    *companions: Callable[[], Awaitable[None]],
    shows_the_end: bool = False,
) -> int:
    """Start a job, show its events, and return the exit status.

    The command stops at a signal, when stdout fails, or when a companion task returns. If `start`
    raises FailureError, that is shown as the job's End. With `shows_the_end`, a job that was
    stopped has its last events shown too.
    """
    scope, unshown = trio.CancelScope(), deque[Event]()
    job: Job | None = None

    def stop() -> None:
        # A shutdown leaves a cloud run going, which the cancel in `follow` would not.
        if job:
            job.shut_down()
        scope.cancel()

    async def accompany(companion: Callable[[], Awaitable[None]]) -> None:
        await companion()
        stop()

    async def catch_up() -> None:
        try:
            while unshown:
                await show(unshown.popleft())
        except OSError as error:
            give_up_stdout(error)
            unshown.clear()
            stop()
            await trio.lowlevel.checkpoint()

    async def command(opening: Opening) -> int:
        nonlocal job
        status = 1
        async with opening as bridge, trio.open_nursery() as tasks:
            for companion in companions:
                tasks.start_soon(accompany, companion)
            with scope:
                try:
                    job = await start(bridge, tasks)
                except FailureError as error:
                    unshown.append(end := End.failed(error.failure))
                else:
                    end = await follow(job, unshown.extend, catch_up)
                await catch_up()
                status = int(end.status is not Status.COMPLETED)
            if shows_the_end:
                with trio.move_on_after(_LAST_EVENTS_SECONDS):
                    await catch_up()
            tasks.cancel_scope.cancel()
        return status

    return run_command(settings, command, stop)


def run_request(settings: Settings, request: Request | Callable[[Bridge], Job], show: Show) -> int:
    """Run a request, and return the exit status.

    For work that no request describes, `request` is a function that makes the job.
    """

    async def start(bridge: Bridge, tasks: trio.Nursery) -> Job:
        if not callable(request):
            return bridge.start(request)
        job = request(bridge)
        tasks.start_soon(job.supervise, lambda: None)
        return job

    return run_job(settings, start, show)


def run_query(
    settings: Settings, request: Request, kind: type[R], show: Callable[[R], None]
) -> int:
    """Run a request, show only its result or its failure, and return the exit status."""

    async def show_end(event: Event) -> None:
        if isinstance(event, End) and event.result and not event.error:
            show(event.result_as(kind))
        tell_trouble(event)

    return run_request(settings, request, show_end)
