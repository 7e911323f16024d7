"""Behaviours on which the open-source clients disagree. Each default has the best evidence."""

from enum import StrEnum


class Quirk(StrEnum):
    TOOLS_IN_REQUEST = "tools-in-request"
    TOOLS_IN_CONTEXT = "tools-in-context"
    SYSTEM_AS_PREFIX = "system-as-prefix"
    FLAT_HISTORY = "flat-history"
    ALWAYS_REBUILD = "always-rebuild"
    ECHO_KV_METADATA = "echo-kv-metadata"
    END_AFTER_KV = "end-after-kv"
