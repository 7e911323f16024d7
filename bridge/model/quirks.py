"""The points on which the open-source clients disagree about the service, and their sides."""

from collections.abc import Iterable
from enum import StrEnum


class Quirk(StrEnum):
    # The first host that the service names, its second, or the endpoint itself.
    HOST_FROM_CONFIG = "host-from-config"
    HOST_ALTERNATE = "host-alternate"
    HOST_FIXED = "host-fixed"
    # Which form goes first: a name with parameters, or the listed id. The default takes the name
    # if the catalogue has the model.
    MODEL_BY_CATALOGUE = "model-by-catalogue"
    MODEL_BY_NAME = "model-by-name"
    MODEL_BY_ID = "model-by-id"
    # Whether a header hides the built-ins that the run denies. Their calls are refused either way.
    TOOL_FILTER = "tool-filter"
    NO_TOOL_FILTER = "no-tool-filter"
    NO_KV_METADATA = "no-kv-metadata"
    ECHO_KV_METADATA = "echo-kv-metadata"
    # One message of text over an empty state, structured messages in the state, or text in the
    # prompt. The second is reported to cost the service's own prompt, and so subagents.
    HISTORY_PREPENDED = "history-prepended"
    HISTORY_AS_ROOTS = "history-as-roots"
    FLAT_HISTORY = "flat-history"
    # A rule in the request context, or text ahead of the user's.
    SYSTEM_AS_RULE = "system-as-rule"
    SYSTEM_AS_PREFIX = "system-as-prefix"
    REUSE_CHECKPOINTS = "reuse-checkpoints"
    ALWAYS_REBUILD = "always-rebuild"
    TOOLS_IN_REQUEST = "tools-in-request"
    TOOLS_IN_CONTEXT = "tools-in-context"
    TOOLS_IN_BOTH = "tools-in-both"
    STEER_BY_INJECTION = "steer-by-injection"
    STEER_AS_MESSAGE = "steer-as-message"
    SHELL_START = "shell-start"
    NO_SHELL_START = "no-shell-start"


# The first side of each has the best evidence, and is the default.
DISPUTES: dict[str, tuple[Quirk, ...]] = {
    "host": (Quirk.HOST_FROM_CONFIG, Quirk.HOST_ALTERNATE, Quirk.HOST_FIXED),
    "model": (Quirk.MODEL_BY_CATALOGUE, Quirk.MODEL_BY_NAME, Quirk.MODEL_BY_ID),
    "tool filter": (Quirk.TOOL_FILTER, Quirk.NO_TOOL_FILTER),
    "blobs": (Quirk.NO_KV_METADATA, Quirk.ECHO_KV_METADATA),
    "system prompt": (Quirk.SYSTEM_AS_RULE, Quirk.SYSTEM_AS_PREFIX),
    "history": (Quirk.HISTORY_PREPENDED, Quirk.HISTORY_AS_ROOTS, Quirk.FLAT_HISTORY),
    "checkpoints": (Quirk.REUSE_CHECKPOINTS, Quirk.ALWAYS_REBUILD),
    "tools": (Quirk.TOOLS_IN_REQUEST, Quirk.TOOLS_IN_CONTEXT, Quirk.TOOLS_IN_BOTH),
    "steering": (Quirk.STEER_BY_INJECTION, Quirk.STEER_AS_MESSAGE),
    "shell": (Quirk.SHELL_START, Quirk.NO_SHELL_START),
}

# Exactly one side of each dispute.
Quirks = frozenset[Quirk]

PROBE_ADVICE = "`caret-bridge doctor --probe` finds out if this account needs another form of run."


def settled(preferred: Iterable[Quirk]) -> Quirks:
    """Return a side of each dispute: the first that is in `preferred`, or else its default."""
    ranked = list(preferred)
    return frozenset(
        next((quirk for quirk in ranked if quirk in sides), sides[0]) for sides in DISPUTES.values()
    )
