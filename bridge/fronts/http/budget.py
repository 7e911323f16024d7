"""Bounds the JSON values that one request makes the server decode."""

from typing import Any

from bridge.fronts.http.errors import Problem, RefusedError
from bridge.model.limits import MAX_VALUES
from bridge.model.long_json import count_values, decode_long_json

_TOO_MANY = Problem(413, "limit_exceeded", f"The body has over {MAX_VALUES:,} JSON values.")


class JsonBudget:
    """The values that one request may still hold, those of JSON inside its strings included."""

    def __init__(self) -> None:
        self._left = MAX_VALUES

    def decode(self, text: str) -> Any:
        """Return the JSON's value. Raises RefusedError past the limit, or else FailureError."""
        self._left -= count_values(text, self._left)
        if self._left < 0:
            raise RefusedError(_TOO_MANY)
        return decode_long_json(text)
