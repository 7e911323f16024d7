"""Checks a call's arguments against a strict tool's schema. Import and call it in a thread."""

from collections.abc import Iterable

from bridge.fronts.http.completion_request import Strict
from bridge.fronts.shared.fields import FieldError
from bridge.model import schemas
from bridge.model.content import JsonObject


def _blame(strict: Strict, why: object) -> FieldError:
    return FieldError(strict.path, f"values cannot be checked against this, as {why}.")


def vet_schemas(tools: Iterable[Strict]) -> None:
    """Raises FieldError for the first schema against which calls cannot be checked."""
    room = schemas.MAX_SCHEMA_BYTES
    for strict in tools:
        try:
            room -= schemas.vet(strict.schema, room)
        except schemas.UncheckableError as error:
            raise _blame(strict, error) from None


def misfit(strict: Strict, arguments: JsonObject) -> str | None:
    """Return what is wrong with the arguments, for the model to read. Raises FieldError."""
    try:
        found = schemas.misfits(strict.schema, arguments, 1)
    except schemas.UncheckableError as error:
        raise _blame(strict, error) from None
    return found[0].detail if found else None
