"""The ACP front: each of ACP's methods as jobs of the Bridge, and the life of the front."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import trio
from attrs import evolve

from bridge import __version__
from bridge.core.bridge import Bridge
from bridge.core.job import Job, follow
from bridge.fronts.acp import commands
from bridge.fronts.acp.account import NO_LISTING, Logins, OpenBrowser, list_models
from bridge.fronts.acp.content import read_prompt
from bridge.fronts.acp.params import CLOSED, params_checker
from bridge.fronts.acp.rpc import Dispatcher, Method, Peer, RpcRequest, completed
from bridge.fronts.acp.session import AcpSession
from bridge.fronts.acp.setup import ClientOffers, Defaults, Setup
from bridge.fronts.acp.stored import page_of, replay
from bridge.fronts.acp.turn import PromptTurn
from bridge.fronts.shared.fields import Field
from bridge.fronts.shared.lines import Read, read_lines
from bridge.fronts.shared.piped import HostOutput, PipedFront
from bridge.fronts.shared.writer import LineWriter
from bridge.model import requests, results
from bridge.model.content import JsonObject, Message
from bridge.model.events import End, Notice
from bridge.model.failure import Code, FailureError, failed, failure_from
from bridge.model.structuring import structure

_PROTOCOL_VERSION = 1
_AGENT_INFO = {"name": "caret-bridge", "title": "caret-bridge", "version": __version__}
_AGENT_CAPABILITIES: JsonObject = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "audio": False, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {
        name: {} for name in ("list", "resume", "close", "delete", "systemPrompt", "title")
    },
    "auth": {"logout": {}, "status": {}},
}
_MAX_OPEN_SESSIONS = 1024
_CANCELLED = {"stopReason": "cancelled"}
_END_TURN = {"stopReason": "end_turn"}
_NOT_KEPT = Notice("not_saved", "The model and the mode could not be saved with the session.")


@contextmanager
def _ignoring(code: Code) -> Iterator[None]:
    try:
        yield
    except FailureError as error:
        if error.failure.code is not code:
            raise


class Agent:
    """Answers one client's requests, and has its open sessions. It lives as long as AcpFront."""

    def __init__(
        self,
        bridge: Bridge,
        peer: Peer,
        defaults: Defaults,
        logins: Logins,
        tasks: trio.Nursery,
    ) -> None:
        self._bridge = bridge
        self._tasks = tasks
        self._peer = peer
        self._defaults = defaults
        self._logins = logins
        self._offers = ClientOffers()
        self._sessions: dict[str, AcpSession] = {}
        self.notifications = {"session/cancel": self._cancel}
        self.methods = {
            "initialize": Method(self._initialize),
            "authenticate": Method(self._authenticate, needs_client=True),
            "auth/status": Method(self._logins.status),
            "logout": Method(self._logins.logout),
            "session/new": Method(self._new),
            "session/load": Method(partial(self._reopen, replays=True)),
            "session/resume": Method(partial(self._reopen, replays=False)),
            "session/list": Method(self._list),
            "session/close": Method(self._close),
            "session/delete": Method(self._delete),
            "session/set_title": Method(self._set_title),
            "session/set_mode": Method(self._set_mode),
            "session/set_config_option": Method(self._set_config_option),
            "session/prompt": Method(
                self._prompt, needs_client=True, if_cancelled={"result": _CANCELLED}
            ),
        }
        for name in CLOSED:
            method = self.methods[name]
            self.methods[name] = evolve(method, answer=partial(self._checked, name, method))

    async def _checked(self, name: str, method: Method, rpc: RpcRequest) -> JsonObject:
        params_checker(self._defaults.ignored_fields).check(rpc.params, CLOSED[name])
        return await method.answer(rpc)

    async def _request(self, request: requests.Request) -> End:
        return completed(await follow(self._bridge.start(request)))

    def _session(self, params: Field) -> AcpSession:
        if session := self._sessions.get(params["sessionId"].name()):
            return session
        raise failed(Code.NOT_FOUND, "That session is not open. Load or resume it first.")

    async def _initialize(self, rpc: RpcRequest) -> JsonObject:
        # Whichever version the client names, the answer is ours, and the choice is the client's.
        rpc.params["protocolVersion"].read(int)
        self._offers = ClientOffers.read(rpc.params["clientCapabilities"])
        return {
            "protocolVersion": _PROTOCOL_VERSION,
            "agentInfo": _AGENT_INFO,
            "agentCapabilities": _AGENT_CAPABILITIES,
            "authMethods": self._logins.methods(self._offers),
        }

    async def _authenticate(self, rpc: RpcRequest) -> JsonObject:
        return await self._logins.authenticate(rpc, self._offers)

    async def _open(self, name: str, params: Field, *, is_new: bool) -> AcpSession:
        setup, defaults = Setup.read(params), self._defaults
        if not await trio.to_thread.run_sync(os.path.isdir, setup.cwd, abandon_on_cancel=True):
            raise params["cwd"].error("there is no such folder.")
        try:
            listing = await list_models(self._bridge)
        except FailureError:
            if is_new:
                raise
            # What is stored can be read without a login.
            listing = NO_LISTING
        if name not in self._sessions and len(self._sessions) >= _MAX_OPEN_SESSIONS:
            raise failed(Code.LIMIT_EXCEEDED, f"{_MAX_OPEN_SESSIONS} sessions are open. Close one.")
        return AcpSession(
            id=name,
            setup=setup,
            peer=self._peer,
            offers=self._offers,
            defaults=defaults,
            models={row.id: row for row in listing.models},
            is_listed=not listing.stale,
            model=defaults.model,
            mode=defaults.mode,
            system=setup.system or "",
        )

    async def _admit(self, session: AcpSession, rpc: RpcRequest) -> JsonObject:
        """Put the session in the place of any with its id, and return its options."""
        await self._stop_turn(session.id)
        self._sessions[session.id] = session
        # Warming up starts the servers of --mcp-config too, and `deny` must start none.
        if self._defaults.access["mcp"] != "deny":
            with _ignoring(Code.LIMIT_EXCEEDED):
                self._bridge.start(requests.Prewarm(session.setup.cwd, session.setup.servers))
        listed = {"availableCommands": commands.AVAILABLE}
        rpc.afterwards.append(partial(session.update, "available_commands_update", **listed))
        return session.options()

    async def _stop_turn(self, name: str) -> None:
        while (session := self._sessions.get(name)) and session.prompt:
            await session.prompt.stop()

    async def _new(self, rpc: RpcRequest) -> JsonObject:
        session = await self._open(f"acp-{uuid.uuid4()}", rpc.params, is_new=True)
        return {"sessionId": session.id, **await self._admit(session, rpc)}

    async def _reopen(self, rpc: RpcRequest, *, replays: bool) -> JsonObject:
        """Open a stored session, or an open one anew. `replays` sends the client its history."""
        name, stored = rpc.params["sessionId"].name(), None
        session = await self._open(name, rpc.params, is_new=False)
        await self._stop_turn(name)
        with _ignoring(Code.NOT_FOUND):
            end = await self._request(requests.ConversationGet(name))
            stored = end.result_as(results.ConversationGetResult)
        if before := self._sessions.get(name):
            kept = before.choices
        elif stored:
            kept = await self._bridge.services.conversations.choices(name)
        else:
            raise failed(Code.NOT_FOUND, "No stored session has that id.")
        session.take_over(kept)
        session.has_turns = bool(stored and stored.message_count)
        if stored and replays:
            await replay(session, structure(stored.messages, tuple[Message, ...]))
            session.show_usage(stored.context_tokens)
        return await self._admit(session, rpc)

    async def _list(self, rpc: RpcRequest) -> JsonObject:
        end = await self._request(requests.ConversationList())
        stored = end.result_as(results.ConversationListResult).conversations
        return page_of(rpc.params, stored, self._sessions.values())

    async def _forget(self, name: str) -> None:
        if (session := self._sessions.pop(name, None)) and session.prompt:
            await session.prompt.stop()

    async def _close(self, rpc: RpcRequest) -> JsonObject:
        await self._forget(self._session(rpc.params).id)
        return {}

    async def _delete(self, rpc: RpcRequest) -> JsonObject:
        await self._forget(name := rpc.params["sessionId"].name())
        # The spec: to delete what is not there succeeds.
        with _ignoring(Code.NOT_FOUND):
            await self._request(requests.ConversationDelete(name))
        return {}

    async def _set_title(self, rpc: RpcRequest) -> JsonObject:
        name = rpc.params["sessionId"].name()
        rename = requests.ConversationRename(name, rpc.params["title"].read(str))
        # A turn holds its conversation, and a session with no turn may not be stored yet.
        while (session := self._sessions.get(name)) and session.prompt:
            await session.prompt.over.wait()
        if session and not session.has_turns:
            await self._keep_choices(session)
        title = (await self._request(rename)).result_as(results.ConversationSummary).title
        if session:
            session.update("session_info_update", title=title)
        return {"title": title}

    async def _set_mode(self, rpc: RpcRequest) -> JsonObject:
        session = self._session(rpc.params)
        session.choose_mode(rpc.params["modeId"])
        await self._keep_choices(session)
        return {}

    async def _set_config_option(self, rpc: RpcRequest) -> JsonObject:
        session, real_model = self._session(rpc.params), self._bridge.services.settings.real_model
        session.choose(rpc.params["configId"], rpc.params["value"], real_model)
        await self._keep_choices(session)
        return {"configOptions": session.config_options()}

    async def _keep_choices(self, session: AcpSession) -> None:
        """Store the session's model and mode: now or, behind an open turn, in the background."""
        is_behind_turn, done = bool(session.prompt), self._start_keeping(session)
        if not is_behind_turn:
            await done.wait()

    def _start_keeping(self, session: AcpSession) -> trio.Event:
        async def follow_up(job: Job) -> None:
            try:
                end = completed(await follow(job))
                saved, why = end.result_as(results.ChoicesSaved).saved, ""
            except FailureError as error:
                saved, why = False, f" {error}"
            if not saved:
                session.show_notice(evolve(_NOT_KEPT, message=_NOT_KEPT.message + why))
            done.set()

        request = requests.ConversationChoose(
            session.id, session.setup.cwd, session.choices, self._defaults.mode
        )
        done = trio.Event()
        self._tasks.start_soon(follow_up, self._bridge.start(request))
        return done

    async def _prompt(self, rpc: RpcRequest) -> JsonObject:
        content = read_prompt(rpc.params["prompt"])
        session = self._session(rpc.params)
        command, words = commands.command_in(content)
        try:
            async with session.prompting(rpc.scope) as prompt:
                if command == "compact":
                    await commands.compact(self._bridge, session)
                    return _END_TURN
                if command == "undo":
                    await commands.undo(self._bridge, session, words)
                    return _END_TURN
                if command == "retry":
                    run = await commands.retry(self._bridge, session)
                else:
                    run = session.run_for(content)
                    session.last_prompt, session.last_turn = content, None
                turn = PromptTurn(session, prompt, partial(self._start_keeping, session))
                end = await turn.play(self._bridge, run)
        except Exception as error:
            if failure_from(error).code is Code.UNAUTHENTICATED:
                await self._logins.note_run(is_refused=True)
            raise
        await self._logins.note_run(is_refused=False)
        if prompt.is_cancelled:
            return _CANCELLED
        if end.saved and not session.has_turns:
            session.has_turns = True
            await self._show_title(session)
        return _END_TURN

    async def _show_title(self, session: AcpSession) -> None:
        with suppress(FailureError):
            end = await self._request(requests.ConversationGet(session.id))
            if title := end.result_as(results.ConversationGetResult).title:
                session.update("session_info_update", title=title)

    def _cancel(self, params: Field) -> None:
        if prompt := self._session(params).prompt:
            prompt.scope.cancel()


class AcpFront(PipedFront):
    """ACP on standard input and output. The `acp` command owns it, for the life of the process."""

    def __init__(
        self, read: Read, output: HostOutput, defaults: Defaults, browser: OpenBrowser | None
    ) -> None:
        super().__init__(output, LineWriter(output.write))
        self._read = read
        self._defaults = defaults
        self._browser = browser

    async def _converse(self, bridge: Bridge) -> None:
        peer = Peer(self._writer)
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._hurry_when_stopped, bridge)
            async with trio.open_nursery() as requests:
                logins = Logins(bridge, peer, self._browser, tasks)
                agent = Agent(bridge, peer, self._defaults, logins, requests)
                dispatcher = Dispatcher(peer, requests, agent.methods, agent.notifications)
                await read_lines(self._read, dispatcher.serve)
                dispatcher.client_left()
                if bridge.services.settings.watch_stdin:
                    self.stop()
            tasks.cancel_scope.cancel()

    @staticmethod
    async def _hurry_when_stopped(bridge: Bridge) -> None:
        """Shut the Bridge down on a cancel, which cuts short the saving that requests wait for."""
        try:
            await trio.sleep_forever()
        finally:
            bridge.shut_down()
