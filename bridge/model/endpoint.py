"""A base URL that a credential may be sent to."""

import ipaddress
import re
from functools import lru_cache
from urllib.parse import urlsplit

from attrs import frozen


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@frozen
class Endpoint:
    """A scheme, host, port and path prefix. Only `parse` checks that it is safe for a token."""

    secure: bool
    host: str
    port: int
    prefix: str = ""

    @classmethod
    def parse(cls, url: str) -> "Endpoint":
        """Parse a URL. A ValueError does not quote it, since it could hold a password."""
        try:
            parts = urlsplit(url.strip())
            port, host = parts.port, (parts.hostname or "").encode("idna").decode()
        except ValueError:
            raise ValueError("not a valid URL") from None
        if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:%-]+", host):
            raise ValueError("expected a URL such as https://host or http://127.0.0.1:PORT")
        if parts.username is not None or parts.query or parts.fragment:
            raise ValueError("the URL may not hold a user, a password, a query or a fragment")
        if not re.fullmatch(r"[!-~]*", parts.path):
            raise ValueError("the URL's path must be percent-encoded")
        secure = parts.scheme == "https"
        if not secure and not is_loopback(host):
            raise ValueError("http:// is allowed to loopback only, as it would expose the token")
        return cls(secure, host, port or (443 if secure else 80), parts.path.rstrip("/"))

    @property
    def scheme(self) -> str:
        return "https" if self.secure else "http"

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.secure else 80) else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.prefix}"
