"""The calls of the fake SDK Bridge, with the errors that the real program gives."""

import collections
import contextlib
import hashlib
import json
import re
import secrets
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import trio

from bridge.testing import wire
from bridge.testing.http.exchange import Changes, Exchange, GoneError
from bridge.testing.options import scripted_reply
from bridge.testing.report import RefusalError
from bridge.testing.scenario import Scenario
from bridge.testing.sdk import account, rules, script
from bridge.testing.sdk.account import SdkError
from bridge.testing.sdk.agents import Agent, Agents, root_of
from bridge.testing.sdk.callbacks import Callback
from bridge.testing.sdk.journal import Journal
from bridge.testing.sdk.player import Player, Steps
from bridge.testing.sdk.run import STATUS, STREAM_TYPE, SdkRun

Json = dict[str, Any]

_STATUSES = {
    "invalid_argument": 400,
    "failed_precondition": 400,
    "unauthenticated": 401,
    "permission_denied": 403,
    "not_found": 404,
    "resource_exhausted": 429,
    "unavailable": 503,
}
_CAPABILITIES = (
    "agent.create agent.resume agent.send agent.management agent.usage run.observe run.wait "
    "run.cancel cursor.catalog artifacts.chunked"
)


def _without_secrets(value: Any) -> Any:
    """Return a request for the report, with the start of each secret's SHA-256 in its place."""
    if not isinstance(value, dict):
        return value
    return {
        key: f"sha256:{hashlib.sha256(item.encode(errors='replace')).hexdigest()[:12]}"
        if key in ("apiKey", "authToken") and isinstance(item, str)
        else _without_secrets(item)
        for key, item in value.items()
    }


class Service:
    """Answers the calls of one program. A method `_x_y` is the call XY."""

    tasks: trio.Nursery

    def __init__(self, scenario: Scenario, player: Player, journal: Journal, home: Path) -> None:
        self.token = secrets.token_urlsafe(32)
        self.callback: Callback | None = None
        # A fault in how the program was started, which fails each of its agents.
        self.refusal: RefusalError | None = None
        self.stopping = trio.Event()
        self._scenario, self._player, self._journal = scenario, player, journal
        self._agents = Agents(home)
        # Each agent that is open, with its options.
        self._open: dict[str, tuple[Agent, Json]] = {}
        self._runs: dict[str, SdkRun] = {}
        self._changes = Changes()
        self._counts: collections.Counter[str] = collections.Counter()

    async def wait_for_runs(self) -> None:
        await self._changes.until(lambda: not self._runs)

    async def handle(self, exchange: Exchange) -> None:
        route = exchange.path.removeprefix("/sdk.v1.")
        method = route.rpartition("/")[2]
        wanted = STREAM_TYPE if method == "Send" else "application/json"
        checks = {
            404: route in rules.SHAPES,
            405: exchange.method == "POST",
            415: exchange.headers.get("content-type") == wanted,
        }
        with contextlib.suppress(GoneError):
            if status := next((status for status, holds in checks.items() if not holds), None):
                self._journal.violation("http", f"{exchange.method} {route} got HTTP {status}")
                await exchange.reply(status, {}, b"")
                return
            try:
                await self._answer(exchange, method, await self._read(exchange, route, method))
            except RefusalError as error:
                body = account.error_json(error)
                if method == "Send":
                    last = wire.envelope(wire.json_bytes({"error": body}), wire.END_STREAM)
                    await exchange.reply(200, {"content-type": STREAM_TYPE}, last)
                else:
                    await exchange.reply_json(_STATUSES.get(error.code, 500), body)

    def _judge(self, rule: str, faults: Iterable[str]) -> None:
        for fault in faults:
            raise self._journal.violation(rule, fault)

    async def _read(self, exchange: Exchange, route: str, method: str) -> Json:
        if exchange.headers.get("authorization") != f"Bearer {self.token}":
            self._journal.violation("http", f"{method} came without the program's token")
            raise RefusalError("unauthenticated", "Unauthorized")
        try:
            data = await exchange.body(wire.MAX_CLIENT_MESSAGE)
            if method == "Send":
                (data,) = wire.EnvelopeReader().feed(data)
            body: Json = json.loads(data, parse_constant=wire.refuse_constant)
            json.dumps(body, ensure_ascii=False).encode()
        except (ValueError, RecursionError, wire.WireError):
            raise self._journal.violation("request", f"{method} is not one JSON message") from None
        self._journal.write("requests", method=method, body=_without_secrets(body))
        self._judge("request", rules.shape_faults(body, rules.SHAPES[route], method))
        return body

    async def _answer(self, exchange: Exchange, method: str, body: Json) -> None:
        if method in ("CreateAgent", "ResumeAgent"):
            options = body.get("options", {})
            names = {
                *options.get("tools", {}).get("names", []),
                *options.get("disallowedTools", []),
            }
            if unknown := sorted(names - rules.CURSOR_TOOLS):
                if not self._scenario.sdk.ignores_tools:
                    raise SdkError("invalid_argument", f"Unknown tool name: {unknown[0]}")
                await exchange.reply_json(200, self._create(options))
                return
        self._counts[method] += 1
        if await self._play_fault(exchange, method):
            return
        if method == "Send":
            await self._send(exchange, body)
        else:
            handler = getattr(self, re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", method))
            await exchange.reply_json(200, handler(body))

    async def _play_fault(self, exchange: Exchange, method: str) -> bool:
        """Play what trouble is due, and tell whether that took the place of the answer."""
        count, listing = self._counts[method], self._scenario.listing
        if method == "ListModels":
            await exchange.pause(listing.delay)
            failure, past = listing.failure, count - listing.fail_after
            if failure and 0 < past <= (past if failure.times is None else failure.times):
                await exchange.reply(failure.status, *scripted_reply(failure.headers, failure.body))
                return True
        for fault in self._scenario.sdk.faults:
            past = count - fault.skip
            if fault.method == method and 0 < past <= (
                past if fault.times is None else fault.times
            ):
                # Not `pause`: the real program does the work even if its client has left.
                await trio.sleep(fault.delay)
                if fault.code:
                    raise SdkError(fault.code, fault.message, fault.sdk_code, fault.retry_after)
                if fault.by == "die":
                    script.die()
                elif fault.by == "drop":
                    await exchange.link.hang_up()
                elif fault.by == "garbage":
                    await exchange.reply(200, {"content-type": "application/json"}, b"{not json")
                if fault.by:
                    await exchange.wait_closed()
                    return True
        return False

    def _ping(self, _: Json) -> Json:
        return {"message": "pong"}

    def _get_version(self, _: Json) -> Json:
        versions = {"bridgeVersion": "1.0.0", "protocolVersion": "sdk.v1"}
        return versions | {"capabilities": [*_CAPABILITIES.split(), "later"]}

    def _shutdown(self, _: Json) -> Json:
        self.stopping.set()
        return {}

    def _set_tool_callback(self, body: Json) -> Json:
        self.set_callback(body.get("url", ""), body.get("authToken", ""))
        return {}

    def set_callback(self, url: str, token: str) -> None:
        callback = Callback(url, token) if url else None
        if callback and not (callback.is_on_loopback and token):
            raise self._journal.violation("request", "a callback needs a token, and 127.0.0.1")
        self.callback = callback

    def _me(self, body: Json) -> Json:
        account.check_key(self._scenario, body.get("options", {}).get("apiKey", ""))
        return {"user": account.USER}

    def _list_models(self, body: Json) -> Json:
        account.check_key(self._scenario, body.get("options", {}).get("apiKey", ""))
        return {"items": account.models(self._scenario)}

    def _check_options(self, options: Json) -> None:
        if self.refusal:
            raise self.refusal
        self._judge("options", rules.option_faults(options))
        if options["local"].get("customTools") and not self.callback:
            raise SdkError("failed_precondition", "Custom tools need a tool callback")
        account.check_key(self._scenario, options["apiKey"])
        if "model" in options:
            account.check_model(self._scenario, options["model"])

    def _hold(self, agent: Agent, options: Json) -> Json:
        self._open[agent.id] = agent, options
        self._journal.write("agent", id=agent.id, state="open", options=_without_secrets(options))
        return {"agentId": agent.id} | ({"model": options["model"]} if "model" in options else {})

    def _create(self, options: Json) -> Json:
        local = options.get("local", {})
        cwd = "".join(local.get("cwd", []))
        minted = f"{'' if local.get('customTools') else 'agent-'}{uuid.uuid4()}"
        agent = Agent(options.get("agentId") or minted, cwd, root_of(options))
        if self._agents.get(agent.id, agent.root):
            raise SdkError("internal", f"Agent {agent.id} already exists")
        self._agents.save(agent)
        return self._hold(agent, options)

    def _create_agent(self, body: Json) -> Json:
        self._check_options(body.get("options", {}))
        return self._create(body["options"])

    def _stored(self, body: Json, cwd: str | None, root: str = "") -> Agent:
        agent = self._agents.get(name := body.get("agentId", ""), root)
        if not agent or cwd not in (None, agent.cwd):
            raise SdkError("not_found", f"Agent {name} not found", account.AGENT_NOT_FOUND)
        return agent

    def _resume_agent(self, body: Json) -> Json:
        self._check_options(options := body.get("options", {}))
        return self._hold(self._stored(body, options["local"]["cwd"][0], root_of(options)), options)

    def _held(self, body: Json) -> Agent:
        if body.get("agentId") not in self._open:
            raise RefusalError("not_found", f"Unknown agent: {body.get('agentId')}")
        return self._open[body["agentId"]][0]

    def _close_agent(self, body: Json) -> Json:
        self._agents.forget(agent := self._held(body))
        del self._open[agent.id]
        self._journal.write("agent", id=body["agentId"], state="closed")
        return {}

    def _delete_agent(self, body: Json) -> Json:
        agent = self._stored(body, body.get("options", {}).get("cwd"))
        for run in agent.runs_in("CREATING", "RUNNING"):
            raise SdkError("internal", f"Run {run} is not terminal")
        self._open.pop(agent.id, None)
        self._agents.delete(agent)
        self._journal.write("agent", id=agent.id, state="deleted")
        return {}

    def _snapshot(self, agent: Agent, run: str) -> Json:
        return {"runId": run, "agentId": agent.id, "status": STATUS + agent.runs[run]}

    def _list_runs(self, body: Json) -> Json:
        agent = self._stored(body, body.get("options", {}).get("cwd"))
        return {"items": [self._snapshot(agent, run) for run in agent.runs]}

    def _owner(self, body: Json) -> Agent:
        self._agents.get(body.get("agentId") or body.get("options", {}).get("agentId", ""))
        if agent := self._agents.with_run(body.get("runId", "")):
            return agent
        raise SdkError("invalid_argument", f"Run {body.get('runId')} not found")

    def _get_run(self, body: Json) -> Json:
        return {"run": self._snapshot(self._owner(body), body["runId"])}

    def _cancel_run(self, body: Json) -> Json:
        live = self._runs.get(body.get("runId", ""))
        self._stop(live.agent if live else self._owner(body), body["runId"], "CANCELLED")
        return {}

    def _stop(self, agent: Agent, run_id: str, status: str) -> None:
        if run := self._runs.get(run_id):
            run.settle(status, "cancelled")
            # The real program has been seen to store a cancel, and to go on streaming.
            if not run.scenario.sdk.ignores_cancel or run.over:
                run.scope.cancel()
        elif run_id in agent.runs_in("CREATING", "RUNNING"):
            agent.runs[run_id] = status
            self._agents.save(agent)

    async def _send(self, exchange: Exchange, body: Json) -> None:
        agent, own = self._held(body), body.get("options", {})
        _, options = self._open[agent.id]
        self._judge("request", rules.message_faults(body.get("message", {})))
        if self._scenario.sdk.ignores_tools:
            self._judge("options", ["this version ignores `tools`, so all of Cursor's are on"])
        if "model" in own:
            account.check_model(self._scenario, own["model"])
            options["model"] = own["model"]
        if "model" not in options:
            raise SdkError("invalid_argument", "Local agents require an explicit model")
        for run_id in agent.runs_in("RUNNING"):
            if not own.get("local", {}).get("force"):
                raise SdkError("internal", f"Agent {agent.id} already has active run")
            self._stop(agent, run_id, "ERROR")
        run = SdkRun(exchange, self._journal, self._agents, agent, self.callback)
        run.read(body, options)
        steps = self._player.begin(run, body["message"].get("text", ""))
        run.id = agent.begin_run()
        self._agents.save(agent)
        self._runs[run.id] = run
        self.tasks.start_soon(self._play, run, steps)
        await exchange.wait_closed()

    async def _play(self, run: SdkRun, steps: Steps) -> None:
        await self._player.play(run, steps)
        del self._runs[run.id]
        self._changes.announce()
