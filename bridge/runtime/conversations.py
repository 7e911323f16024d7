"""The conversations of this process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from bridge.model.content import JsonObject
from bridge.model.log import Log
from bridge.model.requests import ConversationRequest
from bridge.model.settings import Settings
from bridge.runtime.job import Job


class Conversations:
    def job_for(self, request: ConversationRequest) -> Job:
        raise NotImplementedError

    async def blob_stats(self) -> JsonObject:
        return {}


@asynccontextmanager
async def open_conversations(
    settings: Settings, background: trio.Nursery, log: Log
) -> AsyncIterator[Conversations]:
    """Left after every job has ended, and before `background` is cancelled."""
    yield Conversations()
