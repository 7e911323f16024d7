"""The cache of checkpoints for fronts whose clients send the whole history each time."""

from contextlib import asynccontextmanager

import trio

from bridge.cli.wiring import open_bridge
from bridge.model.content import AssistantMessage, TextPart, UserMessage
from bridge.model.endpoint import Endpoint
from bridge.model.events import End, Status
from bridge.model.fingerprint import fingerprint
from bridge.model.requests import Run
from bridge.model.settings import Settings
from tests.support.host import PATIENCE, TOKEN
from tests.support.talk import MEMORY, heard, last, on


def exchange(asked, answered="Yes."):
    return (UserMessage((TextPart(asked),)), AssistantMessage((TextPart(answered),)))


@asynccontextmanager
async def running(fake, tmp_path, **settings):
    folders = {"state_dir": tmp_path / "state", "mirror": tmp_path / "absent"}
    settings = Settings(endpoint=Endpoint.parse(fake.url), **folders, **settings)
    with trio.fail_after(PATIENCE):
        async with open_bridge(settings, {"CURSOR_ACCESS_TOKEN": TOKEN}) as runtime:
            yield runtime


def start(runtime, prompt, history=(), key="key"):
    run = Run(prompt=(TextPart(prompt),), history=history, conversation=key, preempt=True)
    return runtime.start_transient(run)


async def complete(*arguments, **options):
    job, end = start(*arguments, **options), None
    while events := await job.backlog.next_batch():
        end = events[-1]
    assert isinstance(end, End)
    assert (end.status, end.saved) == (Status.COMPLETED, None)
    return job


async def test_a_longer_history_resumes_another_rebuilds_and_nothing_is_stored(backend, tmp_path):
    fake = backend(MEMORY)
    async with running(fake, tmp_path, blob_entries=3) as runtime:
        await complete(runtime, "one")
        job = await complete(runtime, "two", exchange("one"))
        spelled = exchange("one") + exchange("two", "As the client has it.")
        job.conversation.stands_for(fingerprint(spelled))
        await complete(runtime, "three", spelled)
        assert last(fake)["turns"] == ["one", "two"]
        await complete(runtime, "two", exchange("other"))
        assert "one" not in heard(fake)
        await complete(runtime, "three", exchange("other") + exchange("two"))
        await complete(runtime, "two", exchange("one"), key="unknown")
    resumed = [run["from_checkpoint"] for run in fake.report()["runs"]]
    assert resumed == [False, True, True, False, True, False]
    assert not list(tmp_path.rglob("conversations*"))


async def test_two_chats_with_one_key_do_not_disturb_each_other(backend, tmp_path):
    fake = backend(on("wait", "hang"))
    async with running(fake, tmp_path) as runtime:
        waiting = start(runtime, "wait")
        await complete(runtime, "one")
        assert not waiting.finished


async def test_the_cache_is_bounded_in_size_and_not_in_age(backend, tmp_path):
    fake, long = backend(MEMORY), "word " * 8000
    # Room for two of these turns. Their blobs overflow into a file while they run.
    async with running(fake, tmp_path, blob_memory=50_000, blob_idle=0.01) as runtime:
        for key in "abc":
            await complete(runtime, long, key=key)
        await trio.sleep(0.1)
        for key, resumed in [("c", True), ("b", True), ("a", False)]:
            await complete(runtime, "two", exchange(long), key=key)
            assert last(fake)["from_checkpoint"] is resumed
        assert (await runtime.services.conversations.blob_stats())["spilled_bytes"] == 0
