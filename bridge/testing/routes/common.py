"""What several groups of routes share."""

from bridge.testing.http.exchange import Exchange, Handler
from bridge.testing.options import Failure, body_bytes

# By method and path. A path may hold the wildcards of fnmatch.
Routes = dict[tuple[str, str], Handler]
SMALL_BODY = 1 << 20
UNAUTHENTICATED = {"code": "unauthenticated", "message": "The token is missing or has expired"}


async def fail_if_due(exchange: Exchange, failure: Failure | None, count: int) -> bool:
    """Gives the scripted failure to request number `count`, if it is one of those that fail."""
    if failure is None or count < 1 or (failure.times is not None and count > failure.times):
        return False
    kind = "text/plain" if isinstance(failure.body, str) else "application/json"
    headers = {"content-type": kind} | {k.lower(): v for k, v in failure.headers.items()}
    await exchange.reply(failure.status, headers, body_bytes(failure.body))
    return True
