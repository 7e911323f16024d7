"""A workspace on a disk that has stopped answering costs its own calls, and nothing else."""

import threading

import pytest
import trio
import trio.testing

from bridge.builtin_tools import disk, workbench
from bridge.builtin_tools.disk import in_thread
from bridge.builtin_tools.files import content
from bridge.model.editor import Buffers, Editor
from bridge.model.failure import FailureError
from bridge.model.operations import Acting, Read, Write
from bridge.model.outcomes import ToolError
from bridge.model.settings import Settings
from bridge.system.files import on_disk
from tests.support.host import PATIENCE


class Hang:
    """Stands in for a call on that disk."""

    def __init__(self):
        self.reached, self.over = trio.Event(), threading.Event()

    def __call__(self, *_):
        trio.from_thread.run_sync(self.reached.set, trio_token=self.token)
        self.over.wait(PATIENCE)


@pytest.fixture
async def hang():
    hang = Hang()
    hang.token = trio.lowlevel.current_trio_token()
    yield hang
    hang.over.set()


def opened(workspace):
    settings = Settings(state_dir=workspace.parent / "state")
    return workbench.open_workbench(str(workspace), settings, Editor(), Buffers(), "off")


async def perform(bench, operation):
    return await (await bench.propose(operation)).act(Acting("call", print, False))


async def fails_in_time(hang, clock, work, *, kind=ToolError, cancel=False):
    async def let_time_pass():
        await hang.reached.wait()
        if cancel:
            tasks.cancel_scope.cancel()
        # One jump would be a freeze, which does not count.
        clock.autojump_threshold = 0

    async with trio.open_nursery() as tasks:
        tasks.start_soon(let_time_pass)
        with pytest.raises(kind, match="did not answer in time") as raised:
            await work
    clock.autojump_threshold = float("inf")
    return raised.value


async def test_a_read_that_hangs_is_the_tools_error(hang, mock_clock, workspace, monkeypatch):
    monkeypatch.setattr(content, "read_file", hang)
    async with opened(workspace) as bench:
        await fails_in_time(hang, mock_clock, perform(bench, Read("a")))


async def test_a_cancel_waits_for_a_write_but_not_for_ever(
    hang, mock_clock, workspace, monkeypatch
):
    monkeypatch.setattr(disk, "write_file", hang)
    async with opened(workspace) as bench:
        error = await fails_in_time(hang, mock_clock, perform(bench, Write("a", "")), cancel=True)
    assert "may still be made" in str(error)


async def test_a_workspace_that_hangs_from_the_start_fails_its_run(
    hang, mock_clock, workspace, monkeypatch
):
    monkeypatch.setattr(workbench, "real", hang)
    opening = opened(workspace).__aenter__()
    error = await fails_in_time(hang, mock_clock, opening, kind=FailureError)
    assert error.failure.code == "storage_error"


async def test_calls_that_hang_leave_threads_for_the_rest_of_the_bridge(hang):
    async with trio.open_nursery() as tasks:
        for _ in range(2 * trio.to_thread.current_default_thread_limiter().total_tokens):
            tasks.start_soon(in_thread, hang.over.wait, PATIENCE)
        await trio.testing.wait_all_tasks_blocked()
        assert await on_disk(lambda: "answered") == "answered"
        tasks.cancel_scope.cancel()
