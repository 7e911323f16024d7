"""Reads the service's two descriptions of the account's models.

The listing has an id for each effort and tier, and little else. The catalogue has each model
once, with its windows and its variants: the sets of parameters that are valid for it.
"""

from typing import TypeVar

from attrs import field, frozen
from google.protobuf.message import DecodeError, Message

from bridge.connect.envelope import EnvelopeDecoder, protocol_error
from bridge.model.choosing import window_in
from bridge.model.requests import AUTO_MODEL, WIRE_AUTO
from bridge.pb import models_pb2 as pb

CATALOGUE_REQUEST = pb.AvailableModelsRequest(
    include_long_context_models=True, use_model_parameters=True, do_not_use_markdown=True
).SerializeToString()

_M = TypeVar("_M", bound=Message)


@frozen
class ListedModel:
    id: str
    name: str
    aliases: tuple[str, ...] = ()
    reasoning: bool = False
    max_mode: bool = False


@frozen(kw_only=True)
class Variant:
    parameters: dict[str, str] = field(factory=dict)
    max_mode: bool = False
    # Whether it is the default among the variants with the same `max_mode`.
    is_default: bool = False
    listed_id: str = ""
    window: int | None = None


@frozen(kw_only=True)
class CatalogueModel:
    id: str
    name: str
    # Never empty. A model for which the service gives none has one with no parameters.
    variants: tuple[Variant, ...]
    # False if the service gave no variants, so that its parameters are not known.
    has_variants: bool
    aliases: tuple[str, ...] = ()
    reasoning: bool = False
    images: bool | None = None
    is_shown: bool = True

    @property
    def parameters(self) -> dict[str, list[str]]:
        values: dict[str, dict[str, None]] = {}
        for variant in self.variants:
            for name, value in variant.parameters.items():
                values.setdefault(name, {})[value] = None
        return {name: list(known) for name, known in values.items()}


def _our_id(wire_id: str) -> str:
    return AUTO_MODEL if wire_id == WIRE_AUTO else wire_id


def _decoded(kind: type[_M], body: bytes, what: str) -> _M:
    # Two clients also allow for an enveloped reply. No protobuf message starts with a zero.
    if body.startswith(b"\0"):
        _, body = next(EnvelopeDecoder(gzip=False).feed(body), (False, body))
    try:
        return kind.FromString(body)
    except DecodeError:
        raise protocol_error(f"sent a model {what} that cannot be decoded") from None


def parse_listing(body: bytes) -> list[ListedModel]:
    """Decode the answer of GetUsableModels, or raise FailureError."""
    models = {
        row.model_id: ListedModel(
            _our_id(row.model_id),
            row.display_name or row.display_name_short or row.model_id,
            tuple(row.aliases),
            row.HasField("thinking_details"),
            row.max_mode,
        )
        for row in _decoded(pb.GetUsableModelsResponse, body, "listing").models
        if row.model_id
    }
    return list(models.values())


def _variant(row: pb.AvailableModel, given: pb.AvailableModel.Variant) -> Variant:
    parameters = {parameter.id: parameter.value for parameter in given.parameter_values}
    context = parameters.get("context", "").lower()
    only_max = row.HasField("supports_non_max_mode") and not row.supports_non_max_mode
    max_mode = given.is_max_mode or context == "1m" or only_max
    window = (max_mode and row.context_token_limit_for_max_mode) or row.context_token_limit
    window = window_in(parameters) or window
    return Variant(
        parameters=parameters,
        max_mode=max_mode,
        is_default=given.is_default_max_config if max_mode else given.is_default_non_max_config,
        listed_id=_our_id(given.legacy_slug),
        window=window if window > 0 else None,
    )


def parse_catalogue(body: bytes) -> list[CatalogueModel]:
    """Decode the answer of AvailableModels, or raise FailureError."""
    rows = [
        row for row in _decoded(pb.AvailableModelsResponse, body, "catalogue").models if row.name
    ]
    if body and not rows:
        raise protocol_error("sent a model catalogue in a form that is not known")
    return [
        CatalogueModel(
            id=_our_id(row.name),
            name=row.client_display_name or row.name,
            variants=tuple(_variant(row, one) for one in row.variants or [row.Variant()]),
            has_variants=bool(row.variants),
            aliases=tuple(row.id_aliases),
            reasoning=row.supports_thinking,
            images=row.supports_images if row.HasField("supports_images") else None,
            is_shown=not row.is_hidden
            and (row.supports_agent or not row.HasField("supports_agent")),
        )
        for row in rows
    ]
