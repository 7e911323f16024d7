"""TLS for the fake: the user's certificate, or one from a throw-away authority."""

import ssl
from collections.abc import Sequence
from pathlib import Path

ALPN_CHOICES = {"h2": ("h2", "http/1.1"), "http/1.1": ("http/1.1",), "none": ()}


class TlsError(Exception):
    """TLS cannot be set up. The message is meant for the user."""


def _context(alpn: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if protocols := ALPN_CHOICES[alpn]:
        context.set_alpn_protocols(protocols)
    return context


def own_context(certificate: Path, key: Path | None, alpn: str = "h2") -> ssl.SSLContext:
    context = _context(alpn)
    try:
        # An empty password makes an encrypted key fail, where OpenSSL would prompt.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        files = f"{certificate} and {key}" if key else str(certificate)
        wanted = "a PEM certificate and its unencrypted key"
        raise TlsError(f"cannot load {wanted} from {files}: {error.strerror}") from None
    return context


def generated_context(
    ca_file: Path, alpn: str = "h2", names: Sequence[str] = ("127.0.0.1", "localhost")
) -> ssl.SSLContext:
    """Make an authority, and write its certificate to `ca_file` for clients to trust."""
    try:
        import trustme
    except ImportError:
        raise TlsError(
            "making a certificate needs the package trustme: run `pip install trustme` or "
            "`pipx inject caret-bridge trustme`, or give your own with --cert and --key"
        ) from None
    authority = trustme.CA()
    context = _context(alpn)
    authority.issue_cert(*names).configure_cert(context)
    ca_file.write_bytes(authority.cert_pem.bytes())
    return context
