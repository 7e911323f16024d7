"""The rules by which the fake judges a client. The comments go into the manual."""

from typing import Literal

# Breaking one fails the run. Every working client keeps them, or the service is reported to insist.
HardRule = Literal[
    # Send valid HTTP/2, and envelopes that hold an `AgentClientMessage`, with no end-stream flag.
    "http",
    "envelope",
    # Send the content type, the protocol version, a request id, the three client headers, and the
    # token with each append. A run in no Connect content type gets HTTP 415.
    "headers",
    # Start with one run request that has a state, an action, a conversation id and message ids.
    "first_message",
    "run_request",
    # Keep its side open during the turn.
    "half_close",
    # Name one model, spell auto as `default`, and agree with itself on max mode.
    "model_fields",
    # Give each tool one name, a provider and a schema, as a `google.protobuf.Value` or in
    # `input_schema_json`; stay under the ceilings (`resource_exhausted`).
    "tool_definition",
    "tool_ceiling",
    # Serve every blob that its state names (`internal`, "Blob not found"), with content that fits
    # the id.
    "blob_missing",
    "blob_hash",
    # Send history in the known JSON shapes, each result after its call, within the limits.
    "root_shape",
    "replay_limit",
    # Not start a new turn from a checkpoint with open calls.
    "pending_calls",
    # Answer each exec once, in the matching field, and close it at most once, after its answer.
    "exec_answer",
    "exec_close",
    # Answer each once, with its id and kind; give a context, and rules with a path and a type.
    "kv_answer",
    "query_answer",
    "request_context",
    # Send appends in lower-case hex, with the run's id and unused sequence numbers; put no envelope
    # on a unary call.
    "append",
    "unary_body",
    # Meet the scenario's `expect` steps.
    "expectation",
    # Send the cloud API only documented keys, within their limits and never null (400
    # `validation_error`); send the storage host no credential.
    "cloud_request",
]
# Breaking one is only a warning, since working clients differ on them.
SoftRule = Literal[
    # Sent an unusual client type or privacy flag, or an id that is no UUID.
    "header_values",
    "ids",
    # Sent a late system message, an odd call id, or bare string content to one of Cursor's own
    # models.
    "root_style",
    # Left out a `stream_close` or the `exec_id`, or answered a repeated exec again.
    "exec_unclosed",
    "exec_id_echo",
    "repeat_answered",
    # Used a form that the scenario's `service` does not take.
    "disputed_form",
    # Answered a miss with empty bytes, or sent a message of an unknown kind.
    "empty_blob",
    "unknown_message",
]
Rule = Literal[HardRule, SoftRule]
