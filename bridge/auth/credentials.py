"""Finds the access token for a call."""

import hashlib
from collections.abc import Mapping

import trio
from attrs import field, frozen

from bridge.model.failure import Code, failed
from bridge.model.settings import Settings
from bridge.transport.dial import Dialler


@frozen
class Credential:
    token: str = field(repr=False)
    # The same for every token of one account, and no secret.
    account: str


class Credentials:
    def __init__(
        self,
        settings: Settings,
        environ: Mapping[str, str],
        dialler: Dialler,
        background: trio.Nursery,
    ) -> None:
        self._environ = environ

    async def current(self) -> Credential:
        """Looked up again for every call. Raises FailureError."""
        # A token copied from a browser's cookie starts with the user's id.
        token = self._environ.get("CURSOR_ACCESS_TOKEN", "").strip().rpartition("::")[2]
        if not token:
            raise failed(Code.UNAUTHENTICATED, "There is no credential. Set CURSOR_ACCESS_TOKEN.")
        return Credential(token, hashlib.sha256(token.encode(errors="replace")).hexdigest()[:32])

    async def renew(self, refused: Credential) -> bool:
        """The service refused this token. Says whether `current` now gives another."""
        return await self.current() != refused
