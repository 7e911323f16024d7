"""What the fake's routes give back, and the models that it lists."""

import re
from typing import Any

from bridge.testing.cloud.bodies import Create, FollowUp

# The only commit that the fake's repositories have on their default branch.
KNOWN_COMMIT = "a" * 40


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.body: dict[str, Any] = {"error": {"code": code, "message": message}}


def _variant(effort: str, fast: str, *, default: bool = False) -> dict[str, Any]:
    params = [{"id": "effort", "value": effort}, {"id": "fast", "value": fast}]
    return {"params": params, "displayName": effort, **({"isDefault": True} if default else {})}


MODELS: list[dict[str, Any]] = [
    {"id": "fake-fast", "displayName": "Fake Fast"},
    {
        "id": "fake-thinker",
        "displayName": "Fake Thinker",
        "aliases": ["thinker"],
        "variants": [
            _variant("high", "true"),
            _variant("high", "false"),
            _variant("low", "false", default=True),
        ],
    },
]


def check_account(body: FollowUp) -> None:
    """What a well-formed body can still be refused for, in the service's reported words."""
    if model := body.model:
        listed = [row for row in MODELS if model.id in (row["id"], *row.get("aliases", ()))]
        if not listed:
            raise ApiError(400, "validation_error", f"Model '{model.id}' is not available")
        given = {parameter.id: parameter.value for parameter in model.params}
        variants = [variant["params"] for variant in listed[0].get("variants", ())] or [[]]
        if given not in [{each["id"]: each["value"] for each in params} for params in variants]:
            raise ApiError(400, "validation_error", "Model params do not match a known variant")
    for repo in body.repos if isinstance(body, Create) else ():
        if repo.startingRef != KNOWN_COMMIT and re.fullmatch(
            "[0-9a-f]{40}", repo.startingRef or ""
        ):
            raise ApiError(400, "validation_error", "Bad Request")


def usage_of(*, recorded: bool) -> dict[str, int]:
    counts = {"inputTokens": 10, "outputTokens": 5, "cacheWriteTokens": 2, "cacheReadTokens": 100}
    counts["totalTokens"] = sum(counts.values())
    return counts if recorded else dict.fromkeys(counts, 0)
