"""A server that keeps nothing has no timer."""

import math
from unittest.mock import Mock

import trio
import trio.testing

from bridge.fronts.http.loop_router import LoopRouter
from bridge.model.settings import Settings


async def test_the_router_wakes_only_while_a_run_is_paused(autojump_clock):
    router = LoopRouter(Mock(services=Mock(settings=Settings())))
    paused = Mock(has_failed=lambda: False)
    async with trio.open_nursery() as tasks:
        tasks.start_soon(router.sweep)
        await trio.sleep(60)
        assert trio.lowlevel.current_statistics().seconds_to_next_deadline == math.inf
        router.pause(paused)
        await trio.sleep(Settings().tool_timeout + 100)
        paused.cancel.assert_called_once()
        assert trio.lowlevel.current_statistics().seconds_to_next_deadline == math.inf
        tasks.cancel_scope.cancel()
