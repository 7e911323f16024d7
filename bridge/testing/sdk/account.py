"""The account behind the fake SDK Bridge: its keys and models, and the program's form of errors."""

import fnmatch
import re
from typing import Any

from bridge.testing import wire
from bridge.testing.report import RefusalError
from bridge.testing.scenario import Scenario

# Numbers of sdk.v1.SdkErrorCode. 0 gives a detail that has only a message.
UNAUTHORIZED, AGENT_NOT_FOUND, INVALID_MODEL = 1, 6, 9
USER = {
    "apiKeyName": "Fake key",
    "userId": "1",
    "userEmail": "someone@example.com",
    "userFirstName": "Some",
    "userLastName": "One",
    "createdAt": "2030-01-02T03:04:05Z",
}
_EFFORT = re.compile(r"(.+)-(low|medium|high)")


class SdkError(RefusalError):
    """A refusal with the program's details, which are protobuf even in JSON."""

    def __init__(
        self, code: str, message: str, sdk_code: int = 0, retry_after: int | None = None
    ) -> None:
        super().__init__(code, message)
        self.details = (b"\x10" + wire.varint(sdk_code) if sdk_code else b"") + wire.field(
            3, message.encode()
        )
        if retry_after is not None:
            self.details += wire.field(6, b"\x08" + wire.varint(retry_after))


def error_json(error: RefusalError) -> dict[str, Any]:
    body: dict[str, Any] = {"code": error.code, "message": str(error)}
    if isinstance(error, SdkError):
        value = wire.to_base64(error.details).rstrip("=")
        body["details"] = [{"type": "sdk.v1.SdkErrorDetails", "value": value}]
    return body


def check_key(scenario: Scenario, key: str) -> None:
    if not key:
        raise RefusalError("unauthenticated", "API key is required")
    if scenario.auth.api_keys is not None and key not in scenario.auth.api_keys:
        raise SdkError("unauthenticated", "Invalid User API Key", UNAUTHORIZED)


def models(scenario: Scenario) -> list[dict[str, Any]]:
    """Return the listing as the program gives it: an effort is a parameter, not part of an id."""
    rows: dict[str, tuple[str, list[tuple[dict[str, str], bool]]]] = {}
    for row in scenario.listing.rows:
        found = _EFFORT.fullmatch(row.id)
        title = row.name.partition(" (")[0] if found else row.name
        _, variants = rows.setdefault(found[1] if found else row.id, (title, []))
        variants += [({"effort": found[2]}, not variants)] if found else []
    for model in scenario.catalogue.models:
        if model.variants:
            sets = [(one.parameters, one.default and not one.max_mode) for one in model.variants]
            rows[model.name] = (model.title or model.name, sets)
    return [_model(name, title, variants) for name, (title, variants) in rows.items()]


def _model(name: str, title: str, variants: list[tuple[dict[str, str], bool]]) -> dict[str, Any]:
    values: dict[str, dict[str, None]] = {}
    for parameters, _ in variants:
        for key, value in parameters.items():
            values.setdefault(key, {})[value] = None
    model = {
        "id": name,
        "displayName": title,
        "parameters": [{"id": k, "values": [{"value": v} for v in vs]} for k, vs in values.items()],
        "variants": [
            {"params": [{"id": k, "value": v} for k, v in parameters.items()]}
            | ({"isDefault": True} if is_default else {})
            for parameters, is_default in variants
        ],
    }
    return {key: value for key, value in model.items() if value}


def check_model(scenario: Scenario, selection: dict[str, Any]) -> None:
    """Refuse a model that the account lacks, and a parameter that a listed model does not have."""
    name, patterns = selection.get("id", ""), scenario.service.models
    if patterns is not None and not any(fnmatch.fnmatchcase(name, each) for each in patterns):
        raise SdkError("invalid_argument", f"Cannot use this model: {name}", INVALID_MODEL)
    for model in (one for one in models(scenario) if one["id"] == name):
        known = [(p["id"], v["value"]) for p in model.get("parameters", []) for v in p["values"]]
        for given in selection.get("params", []):
            if (given.get("id"), given.get("value")) not in known:
                raise SdkError(
                    "invalid_argument", f"{name} has no parameter {given}", INVALID_MODEL
                )
