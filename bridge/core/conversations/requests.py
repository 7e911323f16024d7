"""List, get, rename, delete, export and import, and the storing of a session's choices."""

import json
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, assert_never

import trio
from attrs import define, evolve, field

from bridge.core.conversations.choices import to_keep
from bridge.core.conversations.lease import StoredLease, unknown_conversation
from bridge.core.conversations.registry import Conversations
from bridge.core.job import Job
from bridge.model import requests, results
from bridge.model.events import COMPLETED, End, Status
from bridge.model.failure import Code, FailureError, failed
from bridge.model.settings import Settings
from bridge.store.archive import dump_archive, parse_archive, read_archive
from bridge.store.disk import use_storage
from bridge.store.records import Archive, Change, check_name, new_revision
from bridge.system.files import cause, write_private
from bridge.system.threads import aside

T = TypeVar("T")

_TAKE_SECONDS = 20
_MAX_TITLE_CHARACTERS = 1024
_exports = trio.lowlevel.RunVar[trio.CapacityLimiter]("exports")


async def _with_file(
    path: str, verb: str, work: Callable[[Path], T], limiter: trio.CapacityLimiter | None = None
) -> T:
    if path == "-":
        raise failed(Code.INVALID_REQUEST, "path: - is a stream only at a terminal. Name a file.")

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

    return await use_storage(f"The file {path[:200]!r}", attempt, limiter)


def _why_kept(path: Path, archive: Archive) -> str | None:
    """Return why the file must not be replaced, or None if it is an earlier state of `archive`."""
    try:
        if not path.stat().st_size and path.is_file():
            return None
        earlier = read_archive(path)
        if (name := earlier.record.name) != archive.record.name:
            return f"It is the export of another conversation, {name[:80]!r}"
        # An edited file still names the revision from which it was made.
        is_ancestor = earlier.is_untouched and earlier.record.revision in archive.lineage
        if is_ancestor or archive.starts_with(earlier):
            return None
    except FileNotFoundError:
        return None
    except FailureError:
        return "It exists and is not an earlier export"
    return "It has messages that the stored conversation lacks"


def _export(path: Path, archive: Archive) -> str:
    if why := _why_kept(path, archive):
        problem = f"{why}, so it is left as it is. Name another file, or delete that one."
        raise failed(Code.INVALID_REQUEST, problem)
    path = path.resolve()
    write_private(path, dump_archive(archive))
    return str(path).encode(errors="replace").decode()


@define
class Piped:
    """What stands for the path `-` at a terminal: an export's bytes, or those to import."""

    data: bytes = field(default=b"", repr=False)


class ConversationJob(Job):
    """One request about stored conversations. It holds the one that it changes until its End."""

    def __init__(
        self,
        conversations: Conversations,
        request: requests.ConversationRequest | requests.ConversationRename,
        piped: Piped | None = None,
    ) -> None:
        super().__init__()
        self._conversations = conversations
        self._request = request
        self._piped = piped
        self._lease: StoredLease | None = None

    def _admit(self) -> None:
        changes = (
            requests.ConversationDelete | requests.ConversationImport | requests.ConversationRename
        )
        if isinstance(self._request, changes) and self._request.conversation is not None:
            self._held(self._request.conversation)

    def _held(self, name: str) -> StoredLease:
        if self._lease is None:
            self._lease = self._conversations.lease(name, self)
            self._lease.is_brief = True
        return self._lease

    async def _work(self) -> End:
        return End(Status.COMPLETED, result=await self._answer())

    async def _wrap_up(self, outcome: End) -> End:
        if self._lease:
            self._lease.release()
        return outcome

    async def _answer(self) -> results.Result:
        match request := self._request:
            case requests.ConversationList():
                store = await self._conversations.store()
                records = await store.summaries(self.backlog.put, request)
                return results.ConversationListResult(
                    conversations=[results.ConversationSummary(**one.summary()) for one in records]
                )
            case requests.ConversationGet():
                archive = await self._read(request.conversation, whole=False)
                messages = await aside(lambda: [json.loads(one) for one in archive.messages])
                return results.ConversationGetResult(
                    **archive.record.summary(), messages=messages, turns=list(archive.turns)
                )
            case requests.ConversationRename():
                return await self._rename(request)
            case requests.ConversationDelete():
                return await self._delete(request.conversation)
            case requests.ConversationExport():
                return await self._export(request)
            case requests.ConversationImport():
                return await self._import(request)
            case _:
                assert_never(request)

    async def _read(self, name: str, *, whole: bool) -> Archive:
        check_name(name)
        store = await self._conversations.store()
        if archive := await store.newest(name, self.backlog.put, whole=whole):
            return archive
        raise unknown_conversation()

    async def _rename(self, request: requests.ConversationRename) -> results.Result:
        if len(title := " ".join(request.title.split())) > _MAX_TITLE_CHARACTERS:
            raise failed(Code.INVALID_REQUEST, f"title: over {_MAX_TITLE_CHARACTERS} characters.")
        lease = self._held(request.conversation)
        await lease.take_existing()
        return results.ConversationSummary(**(await lease.save_edit(Change(title=title))).summary())

    async def _delete(self, name: str) -> results.Result:
        store = await self._held(name).lock()
        if (revision := await store.delete(name)) is None:
            raise unknown_conversation()
        self._conversations.pool.forget(revision)
        return results.NamedConversation(conversation=name)

    async def _export(self, request: requests.ConversationExport) -> results.Result:
        whole, path = await self._read(request.conversation, whole=True), request.path
        if self._piped:
            self._piped.data = await use_storage("The export", lambda: dump_archive(whole))
        else:
            # One at a time, or two could each find the same path free.
            _exports.set(limiter := _exports.get(trio.CapacityLimiter(1)))
            path = await _with_file(path, "export to", lambda to: _export(to, whole), limiter)
        return results.ConversationExportResult(**whole.record.summary(), path=path)

    async def _import(self, request: requests.ConversationImport) -> results.Result:
        if piped := self._piped:
            archive = await use_storage("The import", lambda: parse_archive(piped.data))
        else:
            archive = await _with_file(request.path, "import", read_archive)
        # The file may have been edited, so it must not pass for the revision that it was.
        record = evolve(archive.record, revision=new_revision())
        if request.conversation not in (None, record.name):
            # The two go separate ways from here, so the service must not take them for one.
            upstream = record.upstream and evolve(record.upstream, id=str(uuid.uuid4()))
            record = evolve(record, name=request.conversation or "", upstream=upstream)
        lease = self._held(record.name)
        await lease.take()
        if lease.record.revision:
            problem = "A conversation of that name exists. Delete it first, or give another name."
            raise failed(Code.INVALID_REQUEST, problem)
        store = await self._conversations.store()
        lineage = [record.revision, *archive.lineage]
        await store.put(evolve(archive, record=record, lineage=lineage), follows="")
        lease.record = record
        return results.ConversationImportResult(**record.summary(), saved=await lease.save(None))


class ChooseJob(Job):
    """Stores a session's choices, behind any open turn. It lives until they are on disk.

    The saving is in its wrap-up, so that a choice made just before a shutdown is kept too.
    """

    def __init__(
        self,
        conversations: Conversations,
        request: requests.ConversationChoose,
        settings: Settings,
    ) -> None:
        super().__init__()
        self._conversations = conversations
        self._request = request
        self._settings = settings

    def _admit(self) -> None:
        self._lease = self._conversations.lease(self._request.conversation, self)
        self._lease.queue_up()

    async def _work(self) -> End:
        await self._lease.wait_in_line()
        return COMPLETED

    async def _wrap_up(self, outcome: End) -> End:
        lease, request = self._lease, self._request
        try:
            with self.time_limit(_TAKE_SECONDS):
                await lease.take()
            choices = to_keep(request.choices, lease.record, self._settings, request.usual_mode)
            saved = await lease.save(Change(workspace=request.workspace, choices=choices))
            return End(Status.COMPLETED, result=results.ChoicesSaved(saved=saved))
        finally:
            lease.release()
