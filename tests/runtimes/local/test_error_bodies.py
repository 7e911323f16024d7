"""The body of an HTTP error, in the encodings that the bridge says it accepts."""

import gzip

import pytest

from bridge.connect.errors import ServiceError
from bridge.connect.response import EndOfBody, Head, UnaryDecoder

PACKED = gzip.compress(b'{"code":"resource_exhausted","message":"Over quota"}')


@pytest.mark.parametrize(
    ("body", "expected"),
    [(PACKED, ("resource_exhausted", "Over quota")), (PACKED[:-9], ("unavailable", ""))],
    ids=["whole", "cut"],
)
def test_a_compressed_error_keeps_its_explanation_or_else_its_status(body, expected):
    parts = [Head(429, {"content-encoding": "gzip"}), bytearray(body), EndOfBody()]
    with pytest.raises(ServiceError) as caught:
        UnaryDecoder().feed(parts)
    assert (caught.value.code, caught.value.message) == expected


def test_a_unary_errors_trailers_are_read_without_their_prefix():
    with pytest.raises(ServiceError) as caught:
        UnaryDecoder().feed([Head(503, {"trailer-retry-after": "30"}), EndOfBody()])
    assert caught.value.metadata == {"retry-after": "30"}
