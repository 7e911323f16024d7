"""What several groups of routes share."""

from bridge.testing.http.exchange import Exchange, Handler
from bridge.testing.options import Failure, scripted_reply

# By method and path. A path may hold the wildcards of fnmatch.
Routes = dict[tuple[str, str], Handler]
SMALL_BODY = 1 << 20
UNAUTHENTICATED = {"code": "unauthenticated", "message": "The token is missing or has expired"}


async def fail_if_due(exchange: Exchange, failure: Failure | None, count: int) -> bool:
    """Gives the scripted failure to request number `count`, if it is one of those that fail."""
    if failure is None or count < 1 or (failure.times is not None and count > failure.times):
        return False
    await exchange.reply(failure.status, *scripted_reply(failure.headers, failure.body))
    return True
