"""GetUsableModels: a unary call, with no envelope in either direction."""

from bridge.pb.models_pb2 import GetUsableModelsResponse, ModelDetails
from bridge.testing import wire
from bridge.testing.http.exchange import Exchange
from bridge.testing.report import Ledger, Referee
from bridge.testing.request import check_call_headers
from bridge.testing.routes.auth import AuthRoutes
from bridge.testing.routes.common import SMALL_BODY, UNAUTHENTICATED, Routes, fail_if_due
from bridge.testing.scenario import Scenario


class ListingRoutes:
    def __init__(self, scenario: Scenario, ledger: Ledger, auth: AuthRoutes) -> None:
        self._options = scenario.listing
        self._referee = Referee(ledger, scenario.service)
        self._ledger = ledger
        self._auth = auth

    def routes(self) -> Routes:
        services = ("agent.v1.AgentService", "aiserver.v1.AiService")
        return {("POST", f"/{service}/GetUsableModels"): self._list for service in services}

    async def _list(self, exchange: Exchange) -> None:
        self._ledger.total["listings"] += 1
        options, count = self._options, self._ledger.total["listings"]
        if exchange.headers.get("content-type", "").startswith(wire.CONNECT_TYPES):
            self._referee.fatal("headers", f"a unary call takes {wire.UNARY_TYPE}")
            await exchange.reply(415, {"accept-post": wire.UNARY_TYPE}, b"")
            return
        check_call_headers(exchange.headers, wire.UNARY_TYPE, self._referee)
        # No protobuf message starts with a zero byte, and every plain envelope does.
        if (await exchange.body(SMALL_BODY)).startswith(b"\0"):
            self._referee.breach("unary_body", "the body of a unary call takes no envelope")
        await exchange.pause(options.delay)
        if not self._auth.admits(exchange):
            await exchange.reply_json(401, UNAUTHENTICATED)
        elif not await fail_if_due(exchange, options.failure, count - options.fail_after):
            body = self._rows().SerializeToString()
            body = wire.envelope(body) if options.enveloped else body
            await exchange.reply(200, {"content-type": wire.UNARY_TYPE}, body)

    def _rows(self) -> GetUsableModelsResponse:
        return GetUsableModelsResponse(
            models=[
                ModelDetails(
                    model_id=row.id,
                    display_model_id=row.id,
                    display_name=row.name or row.id,
                    aliases=row.aliases,
                    thinking_details={} if row.thinking else None,
                    max_mode=row.max_mode,
                )
                for row in self._options.rows
            ]
        )
