"""Waiting for a condition on state that other tasks change."""

from collections.abc import Callable

import trio


class Changes:
    def __init__(self) -> None:
        self._waiters = trio.lowlevel.ParkingLot()

    def announce(self) -> None:
        self._waiters.unpark_all()

    async def next(self) -> None:
        await self._waiters.park()

    async def until(self, condition: Callable[[], object]) -> None:
        """Returns at once, without yielding, if the condition already holds."""
        while not condition():
            await self._waiters.park()
