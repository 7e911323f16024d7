"""The clocks of one attempt. None runs while the service is waiting for us."""

from collections.abc import Callable
from typing import Protocol

from bridge.core.tools.calls import OpenCalls
from bridge.model.events import Notice
from bridge.model.failure import Code, Failure
from bridge.model.quirks import PROBE_ADVICE
from bridge.model.settings import Settings
from bridge.system.awake import sleep_tick, tick_for

_NOTICE_SECONDS = 15
_MAX_GRACES = 5


class Watched(Protocol):
    """A turn, as its clocks see it."""

    @property
    def progress(self) -> int:
        """Counts the messages that have moved the turn on."""

    @property
    def activity(self) -> int:
        """Counts all messages but heartbeats."""

    @property
    def is_resting(self) -> bool:
        """Whether the service owes us no progress: a call is open, or the turn is over."""


class Watchdog:
    """Times the service's progress and the host's answers. Its Attempt owns it."""

    def __init__(
        self, settings: Settings, turn: Watched, calls: OpenCalls, notify: Callable[[Notice], None]
    ) -> None:
        self._settings = settings
        self._turn = turn
        self._calls = calls
        self._notify = notify
        # Set by the pump, while it waits for the host to read and while it waits for the wire.
        self.host_is_behind = False
        self.listening = False

    async def wait_for_timeout(self, on_tick: Callable[[float], None] | None = None) -> Failure:
        """Return the first timeout. `on_tick` is given the seconds until it is called again."""
        settings, turn = self._settings, self._turn
        tick = tick_for(
            settings.first_progress_timeout,
            settings.progress_timeout,
            settings.tool_timeout,
            settings.heartbeat_interval,
        )
        idle, next_notice, progress = 0.0, _NOTICE_SECONDS, turn.progress
        while True:
            elapsed = await sleep_tick(tick)
            if on_tick:
                on_tick(tick)
            idle += elapsed
            call = self._calls.age(elapsed)
            if call and call.waited >= settings.tool_timeout + tick:
                return Failure(
                    Code.TOOL_TIMEOUT,
                    f"The host did not answer the call to {call.name} within "
                    f"{settings.tool_timeout:g} s. Answer every call, or raise --tool-timeout.",
                )
            waits_for_us = self.host_is_behind or turn.is_resting
            if waits_for_us or progress != turn.progress:
                idle, next_notice, progress = 0.0, _NOTICE_SECONDS, turn.progress
            limit = settings.progress_timeout if progress else settings.first_progress_timeout
            if idle >= limit:
                flag = "--progress-timeout" if progress else "--first-progress-timeout"
                return Failure(
                    Code.STALLED,
                    f"The service made no progress for {limit:g} s. Try again, or raise {flag}. "
                    f"If it repeats, {PROBE_ADVICE}",
                )
            if idle >= next_notice:
                self._notify(Notice("waiting", f"No progress for {next_notice} s. Still waiting."))
                next_notice += _NOTICE_SECONDS

    async def wait_out_grace(self) -> None:
        """Wait after the turn's end, until one grace passes in quiet or five pass in all."""
        grace = self._settings.end_grace
        quiet, total, activity = 0.0, 0.0, self._turn.activity
        while quiet < grace and total < _MAX_GRACES * grace:
            elapsed = await sleep_tick(tick_for(grace) / 2)
            total += 0 if self.host_is_behind else elapsed
            is_quiet = self.listening and activity == self._turn.activity
            quiet, activity = quiet + elapsed if is_quiet else 0.0, self._turn.activity
