"""Writes a request's headers as HPACK literals (RFC 7541, section 6.2.3).

Compression would save under a kilobyte a request, and take a tenth of its CPU time.
"""

from collections.abc import Iterable
from typing import Any

from hpack.hpack import Encoder, encode_integer

_NEVER_INDEXED = 0x10
_LENGTH_BITS = 7


class LiteralEncoder(Encoder):
    """Takes the place of h2's encoder, which gives it pairs of bytes."""

    def encode(self, headers: Iterable[Any], huffman: bool = False) -> bytes:
        # This holds any change of the table's size, which the peer expects to have confirmed.
        block = bytearray(super().encode(()))
        for header in headers:
            block.append(_NEVER_INDEXED)
            for text in header:
                is_short = len(text) < 2**_LENGTH_BITS - 1
                block.extend((len(text),) if is_short else encode_integer(len(text), _LENGTH_BITS))
                block += text
        return bytes(block)
