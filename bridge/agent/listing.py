"""Reads the account's model listing."""

from google.protobuf.message import DecodeError

from bridge.agent.selection import WIRE_AUTO
from bridge.connect.envelope import EnvelopeDecoder, protocol_error
from bridge.model.content import JsonObject
from bridge.model.frozen import frozen
from bridge.model.requests import AUTO_MODEL
from bridge.pb import models_pb2


@frozen
class ListedModel:
    id: str
    name: str
    aliases: tuple[str, ...] = ()
    reasoning: bool = False
    max_mode: bool = False

    @classmethod
    def from_json(cls, row: JsonObject) -> "ListedModel":
        aliases = tuple(map(str, row["aliases"]))
        flags = bool(row["reasoning"]), bool(row["max_mode"])
        return cls(str(row["id"]), str(row["name"]), aliases, *flags)


def parse_listing(body: bytes) -> list[ListedModel]:
    # Two clients also allow for an enveloped reply. No protobuf message starts with a zero.
    if body.startswith(b"\0"):
        _, body = next(EnvelopeDecoder(gzip=False).feed(body), (False, body))
    try:
        rows = models_pb2.GetUsableModelsResponse.FromString(body).models
    except DecodeError:
        raise protocol_error("sent a model listing that cannot be decoded") from None
    models = {
        row.model_id: ListedModel(
            AUTO_MODEL if row.model_id == WIRE_AUTO else row.model_id,
            row.display_name or row.display_name_short or row.model_id,
            tuple(row.aliases),
            row.HasField("thinking_details"),
            row.max_mode,
        )
        for row in rows
        if row.model_id
    }
    return list(models.values())
