"""The HTTP front's routes, the checks that every request passes first, and its shutdown."""

import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

import trio
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from bridge import __version__
from bridge.core.bridge import Bridge
from bridge.core.job import follow
from bridge.fronts.http.caller import Caller, Client
from bridge.fronts.http.dialects.chat import CHAT
from bridge.fronts.http.dialects.messages import MESSAGES
from bridge.fronts.http.dialects.responses import compact_dialect, responses_dialect
from bridge.fronts.http.errors import Problem, RefusedError, problem_of
from bridge.fronts.http.guard import Guard
from bridge.fronts.http.intake import count_tokens, read_body, take_in
from bridge.fronts.http.loop_router import LoopRouter
from bridge.fronts.http.response import CompletionResponse, error_response, json_response
from bridge.fronts.http.segment import SHUTTING_DOWN
from bridge.fronts.http.stored import ResponseStore
from bridge.fronts.http.table.common import HEADERS, QUERY
from bridge.fronts.shared.fields import Field, FieldError
from bridge.fronts.shared.rules import Checker
from bridge.model.content import JsonObject
from bridge.model.failure import FailureError, failure_from
from bridge.model.json_text import to_json
from bridge.model.log import Log
from bridge.model.requests import ListModels, Stats

# Each counts the tokens of a request to the route above it.
_COUNTERS = {"/messages/count_tokens": "/messages", "/responses/input_tokens": "/responses"}
# For the error events of open streams. With the runs' cleanup, it stays under a second.
_FLUSH_SECONDS = 0.4

# Serves an application until it is cancelled. The number is its patience with a slow client.
Serve = Callable[[ASGIApp, Log, float], Awaitable[None]]


def _model(row: JsonObject) -> JsonObject:
    """Return a model's row in the shapes of both vendors at once. The service gives no dates."""
    openai = {"object": "model", "created": 0, "owned_by": "cursor"}
    anthropic = {"type": "model", "display_name": row["name"], "created_at": "1970-01-01T00:00:00Z"}
    return row | openai | anthropic | {"lifecycle": "active"}


def _require_method(request: Request, method: str) -> None:
    allowed = ["GET", "HEAD"] if method == "GET" else [method]
    if request.method not in allowed:
        said = f"This route takes {method}."
        raise RefusedError(Problem(405, "invalid_request", said, allow=", ".join(allowed)))


def _check_envelope(request: Request, checker: Checker) -> None:
    """Check the headers that have a meaning, and the query."""
    headers = {name: value for name, value in request.headers.items() if name in HEADERS}
    checker.check(Field(headers), HEADERS)
    query = request.query_params
    checker.check(Field({name: query.getlist(name) for name in query}), QUERY)


def _page(ids: list[str], query: Field) -> tuple[list[str], bool]:
    """Return the models that Anthropic's paging asks for, and whether more lie beyond them."""
    for name in ("after_id", "before_id"):
        if query[name].given:
            if query[name].value not in ids:
                raise query[name].error("the account lists no such model.")
            at = ids.index(query[name].value)
            ids = ids[at + 1 :] if name == "after_id" else ids[:at]
    if not query["limit"].given:
        return ids, False
    if not re.fullmatch("[1-9][0-9]{0,8}", query["limit"].value):
        raise query["limit"].error("expected a positive integer.")
    limit = int(query["limit"].value)
    return ids[-limit:] if query["before_id"].given else ids[:limit], len(ids) > limit


class App:
    """The ASGI application. HttpFront makes one, which serves every connection of the process."""

    def __init__(
        self, bridge: Bridge, router: LoopRouter, guard: Guard, harmless: frozenset[str]
    ) -> None:
        """`harmless` names the unknown fields that are ignored."""
        self._harmless = harmless
        self._bridge = bridge
        self._router = router
        self._guard = guard
        store = ResponseStore()
        self._dialects = {
            "/chat/completions": CHAT,
            "/responses": responses_dialect(store),
            "/responses/compact": compact_dialect(store),
            "/messages": MESSAGES,
        }
        self.open_requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.open_requests += 1
        try:
            await self._serve(scope, receive, send)
        finally:
            self.open_requests -= 1

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        # The Anthropic SDK adds /v1 to a base URL, and the other clients expect it there.
        path = re.sub(r"^(/+v1){0,2}/+|/$", "/", scope["path"]).rstrip("/")
        is_anthropic = path.startswith("/messages") or "anthropic-version" in request.headers
        dialect = self._dialects.get(path, MESSAGES if is_anthropic else CHAT)
        caller = Caller.of(request.headers)
        try:
            response = await self._route(request, path, caller)
        except RefusedError as error:
            response = error_response(dialect, error.problem)
        except FieldError as error:
            problem = Problem(400, error.failure.code, str(error), param=error.path or None)
            response = error_response(dialect, problem)
        except Exception as error:
            problem = problem_of(failure_from(error), caller.client, dialect.quota_status)
            response = error_response(dialect, problem)
        await response(scope, receive, send)

    async def _route(self, request: Request, path: str, caller: Caller) -> ASGIApp:
        if problem := self._guard.check_place(request.headers):
            raise RefusedError(problem)
        problem = self._guard.check_token(request.headers)
        if path == "/healthz":
            _require_method(request, "GET")
            return json_response({"status": "ok"} | ({} if problem else await self._stats()))
        if path == "/api/hello":
            # Observed: Claude Code opens its connection with this, and sends no token.
            _require_method(request, "GET")
            return json_response({"status": "ok"})
        if problem:
            raise RefusedError(problem)
        checker = Checker("serve", self._harmless, is_codex=caller.client is Client.CODEX)
        _check_envelope(request, checker)
        if path == "/models" or path.startswith("/models/"):
            _require_method(request, "GET")
            wanted, query = path.removeprefix("/models")[1:], Field(dict(request.query_params))
            return json_response(await self._models(wanted, query))
        if not (dialect := self._dialects.get(_COUNTERS.get(path, path))):
            routes = ", ".join(f"/v1{route}" for route in (*self._dialects, *_COUNTERS, "/models"))
            raise RefusedError(Problem(404, "not_found", f"No such route. There are {routes}."))
        _require_method(request, "POST")
        if path in _COUNTERS:
            count = await count_tokens(await read_body(request), dialect, checker)
            kind = {} if dialect is MESSAGES else {"object": "response.input_tokens"}
            return json_response({"input_tokens": count} | kind)
        settings = self._bridge.services.settings
        intake = await take_in(await read_body(request), dialect, checker, settings.model)
        return CompletionResponse(self._router, settings, dialect, intake, caller)

    async def _query(self, query: ListModels | Stats) -> JsonObject:
        end = await follow(self._bridge.start(query))
        if end.error or end.result is None:
            raise FailureError(end.error or SHUTTING_DOWN)
        return to_json(end.result)

    async def _stats(self) -> JsonObject:
        return {"version": __version__} | await self._query(Stats()) | self._router.stats()

    async def _models(self, wanted: str, query: Field) -> JsonObject:
        listing = await self._query(ListModels())
        models = {row["id"]: _model(row) for row in listing.pop("models")}
        if not wanted:
            ids, has_more = _page(list(models), query)
            first, last = (ids[0], ids[-1]) if ids else (None, None)
            page = {"has_more": has_more, "first_id": first, "last_id": last}
            return {"object": "list", "data": [models[name] for name in ids]} | page | listing
        real_model = self._bridge.services.settings.real_model
        if wanted not in models and (real := real_model(wanted)) != wanted:
            # An alias with a wildcard is not listed. If its target is an alias too, that row
            # describes another model.
            row = models.get(real, {}) if real_model(real) == real else {}
            own = {key: value for key, value in row.items() if key != "aliases"}
            return _model(own | {"id": wanted, "name": f"{wanted} (runs {real})"})
        if wanted not in models:
            raise RefusedError(Problem(404, "model_not_found", "The account lists no such model."))
        return models[wanted]


class HttpFront:
    """The server. The `serve` command owns it, for the life of the process."""

    def __init__(self, guard: Guard, harmless_fields: frozenset[str]) -> None:
        self._guard = guard
        self._harmless_fields = harmless_fields
        self._stopped = trio.Event()

    def stop(self) -> None:
        self._stopped.set()

    async def serve(
        self,
        opening: AbstractAsyncContextManager[Bridge],
        serve: Serve,
        on_ready: Callable[[], None],
    ) -> None:
        async with opening as bridge, trio.open_nursery() as tasks:
            router = LoopRouter(bridge)
            app = App(bridge, router, self._guard, self._harmless_fields)
            tasks.start_soon(router.sweep)
            tasks.start_soon(serve, app, bridge.services.log, bridge.services.settings.tool_timeout)
            on_ready()
            await self._stopped.wait()
            bridge.shut_down()
            with trio.move_on_after(_FLUSH_SECONDS):
                while app.open_requests:  # noqa: ASYNC110 - it lasts a moment, once
                    await trio.sleep(0.01)
            tasks.cancel_scope.cancel()
