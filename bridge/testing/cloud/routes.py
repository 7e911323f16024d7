"""The routes of the Cloud Agents API: checks each request, and plays the scenario's faults."""

import collections
import hashlib
import json
import re
from typing import Any

import attrs
from cachetools import FIFOCache

from bridge.testing.account_routes import Routes, bearer, fail_if_due
from bridge.testing.cloud import bodies
from bridge.testing.cloud.bodies import ApiError
from bridge.testing.cloud.runs import TIMESTAMP, CloudRun, serve_stream
from bridge.testing.cloud.service import MODELS, CloudService
from bridge.testing.converter import ScenarioError
from bridge.testing.http.exchange import Exchange
from bridge.testing.options import Cloud, Route, RouteFault
from bridge.testing.report import KEPT_ENTRIES, Ledger, RefusalError
from bridge.testing.scenario import Director

_MAX_BODY = 128 << 20
_AGENT = "/v1/agents/(?P<agent>[^/]+)"
_RUN = f"{_AGENT}/runs/(?P<run>[^/]+)"
# Each route's request line, and the query keys that it takes.
_ROUTES: dict[Route, tuple[str, set[str]]] = {
    "create": ("POST /v1/agents", set()),
    "list": ("GET /v1/agents", {"limit", "cursor", "prUrl", "includeArchived"}),
    "models": ("GET /v1/models", set()),
    "me": ("GET /v1/me", set()),
    "agent": (f"GET {_AGENT}", set()),
    "delete": (f"DELETE {_AGENT}", set()),
    "archive": (f"POST {_AGENT}/archive", set()),
    "unarchive": (f"POST {_AGENT}/unarchive", set()),
    "follow_up": (f"POST {_AGENT}/runs", set()),
    "usage": (f"GET {_AGENT}/usage", {"runId"}),
    "artifacts": (f"GET {_AGENT}/artifacts", set()),
    "link": (f"GET {_AGENT}/artifacts/download", {"path"}),
    "run": (f"GET {_RUN}", set()),
    "stream": (f"GET {_RUN}/stream", set()),
    "cancel": (f"POST {_RUN}/cancel", set()),
    "storage": ("GET /fake/storage/(?P<agent>[^/]+)", {"path", "signature"}),
}
_BODIES = {"create": bodies.Create, "follow_up": bodies.FollowUp}


@attrs.define
class _Request:
    exchange: Exchange
    route: Route
    options: Cloud
    # Which request to this route it is, from 1.
    count: int = 0
    run: CloudRun | None = None
    raw: Any = None
    body: Any = None


class CloudRoutes:
    """The cloud API's HTTP side, over one CloudService. FakeBackend owns it."""

    def __init__(self, director: Director, ledger: Ledger) -> None:
        self.service = CloudService(director.scenario.cloud)
        self._director = director
        self._ledger = ledger
        self._counts: collections.Counter[str] = collections.Counter()
        self._sends: FIFOCache[bytes, int] = FIFOCache(KEPT_ENTRIES)

    def routes(self) -> Routes:
        return {
            **{(method, "/v1/*"): self._serve for method in ("GET", "POST", "DELETE")},
            ("GET", "/fake/storage/*"): self._serve,
            ("POST", "/fake/release"): self._release,
        }

    async def _release(self, exchange: Exchange) -> None:
        self.service.release()
        await exchange.reply_json(200, {})

    async def _serve(self, exchange: Exchange) -> None:
        try:
            request = await self._read(exchange)
            faults = (fault for fault in request.options.faults if fault.route == request.route)
            fault = next((fault for fault in faults if fault.is_due(request.count)), None)
            await self._answer(request, fault or RouteFault(request.route))
        except ApiError as error:
            await exchange.reply_json(error.status, error.body)

    def _breach(self, message: str) -> ApiError:
        self._ledger.note("violations", "cloud_request", message)
        return ApiError(400, "validation_error", f"{message} (fake backend, rule cloud_request)")

    def _check_key(self, exchange: Exchange, route: Route) -> None:
        keys, key = self._director.scenario.auth.api_keys, bearer(exchange)
        if route == "storage":
            if "authorization" in exchange.headers:
                raise self._breach("a credential was sent to the storage host")
        elif not key or (keys is not None and key not in keys):
            refusal = ApiError(401, "", "")
            # As reported, this one error has a flat body.
            refusal.body = {"code": "error", "message": "Invalid User API Key"}
            raise refusal

    async def _read(self, exchange: Exchange) -> _Request:
        data = await exchange.body(_MAX_BODY)
        line = f"{exchange.method} {exchange.path}"
        found = ((route, re.fullmatch(pattern, line)) for route, (pattern, _) in _ROUTES.items())
        route, match = next((pair for pair in found if pair[1]), ("list", None))
        if match is None:
            raise ApiError(404, "not_found", f"the fake backend has no route {line[:200]}")
        self._check_key(exchange, route)
        if unknown := exchange.query.keys() - _ROUTES[route][1]:
            raise self._breach(f"unknown query key {min(unknown)[:100]}")
        request, ids = _Request(exchange, route, self.service.options), match.groupdict()
        counts = self._counts
        if "agent" in ids:
            agent = self.service.agent(ids["agent"])
            run_id = ids.get("run") or exchange.query.get("runId") or agent.runs[-1].id
            request.run = self.service.run(agent, run_id)
            request.options, counts = request.run.options, request.run.requests
        if route in _BODIES:
            self._read_prompt(request, data)
        elif data:
            raise self._breach(f"{route} takes no body")
        else:
            counts[route] += 1
            request.count = counts[route]
        return request

    def _read_prompt(self, request: _Request, data: bytes) -> None:
        if not request.exchange.headers.get("content-type", "").startswith("application/json"):
            raise self._breach("the content type is not application/json")
        try:
            request.raw = json.loads(data)
            request.body = bodies.checked(_BODIES[request.route], request.raw)
        except (ValueError, RecursionError, ScenarioError) as error:
            raise self._breach(f"the body is not valid: {error}") from None
        try:
            request.options = self._director.choose(request.body.prompt.text, "").cloud
        except RefusalError as error:
            raise ApiError(400, "validation_error", str(error)) from None
        # The same bytes again are another try at the same turn.
        key = hashlib.sha256(request.exchange.path.encode() + data).digest()
        request.count = self._sends.get(key, 0) + 1
        self._sends[key] = request.count

    async def _answer(self, request: _Request, fault: RouteFault) -> None:
        exchange = request.exchange
        answer = self._perform(request) if fault.performed else None
        if fault.delay:
            await exchange.pause(fault.delay)
        if fault.drop:
            await exchange.link.hang_up()
        elif await fail_if_due(exchange, fault.reply, request.count - fault.skip):
            return
        elif request.route == "stream" and request.run:
            await serve_stream(exchange, request.run)
        elif request.route == "storage":
            content = request.options.artifacts.get(exchange.query.get("path", ""), "").encode()
            await exchange.reply(200, {"content-length": str(len(content))}, content)
        else:
            status = 201 if request.route in _BODIES else 200
            await exchange.reply_json(status, answer or self._perform(request))

    def _perform(self, request: _Request) -> Any:
        service, run, exchange = self.service, request.run, request.exchange
        if run is None:
            if request.route == "create":
                return service.create(request.body, request.raw, request.options)
            if request.route == "me":
                return {"apiKeyName": "Fake key", "createdAt": TIMESTAMP}
            return service.page(exchange.query) if request.route == "list" else {"items": MODELS}
        agent = service.agent(run.agent_id)
        match request.route:
            case "follow_up":
                return service.follow_up(agent, request.body, request.raw, request.options)
            case "agent":
                return agent.describe()
            case "run":
                return run.describe()
            case "cancel":
                return service.cancel(run)
            case "usage":
                return service.usage(run)
            case "artifacts":
                return service.artifacts(run)
            case "link":
                return service.link(run, exchange.query.get("path", ""), exchange.origin)
            case "delete":
                service.agents.pop(agent.id, None)
            case "archive" | "unarchive":
                agent.archived = request.route == "archive"
        return {"id": agent.id}
