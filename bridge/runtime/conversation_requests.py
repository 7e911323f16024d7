"""List, get, delete, export and import."""

import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, assert_never

from attrs import evolve

from bridge.model import requests
from bridge.model.content import JsonObject
from bridge.model.events import End, Status
from bridge.model.failure import Code, FailureError, failed
from bridge.runtime.job import Job
from bridge.runtime.stored_hold import StoredHold
from bridge.store.archive import read_archive, read_head, write_archive
from bridge.store.disk import use_storage
from bridge.store.records import MAX_LINEAGE, Archive, check_name, new_revision
from bridge.transport.files import cause

if TYPE_CHECKING:
    from bridge.runtime.conversations import Conversations

T = TypeVar("T")


def _unknown() -> FailureError:
    return failed(Code.NOT_FOUND, "No stored conversation has that name.")


async def _with_file(path: str, verb: str, work: Callable[[Path], T]) -> T:
    def attempt() -> T:
        try:
            return work(Path(path).expanduser())
        except FailureError as error:
            code, why = error.failure.code, error.failure.message
        except FileNotFoundError:
            code, why = Code.NOT_FOUND, "There is no such file."
        except OSError as error:
            code, why = Code.STORAGE_ERROR, f"{cause(error).capitalize()}."
        except (ValueError, RuntimeError):
            code, why = Code.INVALID_REQUEST, "That is not a valid path."
        raise failed(code, f"Cannot {verb} {path[:200]!r}. {why}")

    return await use_storage(f"The file {path[:200]!r}", attempt)


def _export(path: Path, archive: Archive) -> str:
    with suppress(FileNotFoundError):
        if path.stat().st_size or not path.is_file():
            try:
                read_head(path)
            except FailureError:
                problem = "It exists and is not an earlier export, so it is left as it is."
                raise failed(Code.INVALID_REQUEST, problem) from None
    path = path.resolve()
    write_archive(path, archive)
    return str(path).encode(errors="replace").decode()


class ConversationJob(Job):
    def __init__(
        self, conversations: "Conversations", request: requests.ConversationRequest
    ) -> None:
        super().__init__()
        self._conversations = conversations
        self._request = request
        self._hold: StoredHold | None = None

    def _admit(self) -> None:
        changes = requests.ConversationDelete | requests.ConversationImport
        if isinstance(self._request, changes) and self._request.conversation is not None:
            self._held(self._request.conversation)

    def _held(self, name: str) -> StoredHold:
        if self._hold is None:
            self._hold = self._conversations.hold(name, self)
            self._hold.is_brief = True
        return self._hold

    async def _work(self) -> End:
        return End(Status.COMPLETED, result=await self._answer())

    async def _wrap_up(self, outcome: End) -> End:
        if self._hold:
            self._hold.release()
        return outcome

    async def _answer(self) -> JsonObject:
        match request := self._request:
            case requests.ConversationList():
                store = await self._conversations.store()
                return {"conversations": [record.summary() for record in await store.summaries()]}
            case requests.ConversationGet():
                archive = await self._read(request.conversation, with_blobs=False)
                messages = list(map(json.loads, archive.messages))
                return archive.record.summary() | {"messages": messages}
            case requests.ConversationDelete():
                return await self._delete(request.conversation)
            case requests.ConversationExport():
                whole = await self._read(request.conversation, with_blobs=True)
                path = await _with_file(request.path, "export to", lambda to: _export(to, whole))
                return whole.record.summary() | {"path": path}
            case requests.ConversationImport():
                return await self._import(request)
            case _:
                assert_never(request)

    async def _read(self, name: str, *, with_blobs: bool) -> Archive:
        check_name(name)
        store = await self._conversations.store()
        if archive := await store.newest(name, with_blobs=with_blobs):
            return archive
        raise _unknown()

    async def _delete(self, name: str) -> JsonObject:
        store = await self._held(name).lock()
        if (revision := await store.delete(name)) is None:
            raise _unknown()
        self._conversations.pool.forget(revision)
        return {"conversation": name}

    async def _import(self, request: requests.ConversationImport) -> JsonObject:
        archive = await _with_file(request.path, "import", read_archive)
        # The file may have been edited, so it must not pass for the revision that it was.
        lineage = (new_revision(), *archive.record.lineage[: MAX_LINEAGE - 1])
        record = evolve(archive.record, lineage=lineage)
        if request.conversation not in (None, record.name):
            # The two go separate ways from here, so the service must not take them for one.
            upstream = record.upstream and evolve(record.upstream, id=str(uuid.uuid4()))
            record = evolve(record, name=request.conversation or "", upstream=upstream)
        hold = self._held(record.name)
        await hold.take()
        if hold.record.revision:
            problem = "A conversation of that name exists. Delete it first, or give another name."
            raise failed(Code.INVALID_REQUEST, problem)
        store = await self._conversations.store()
        await store.put(evolve(archive, record=record), follows="")
        hold.record = record
        return record.summary() | {"saved": await hold.save(None)}
