"""What the cloud and SDK runtimes do with each field of a run. The local one honours them all.

Their checks and the manual's table come from here.
"""

CLOUD_HONOURS = (
    "prompt",
    "output_schema",
    "model",
    "model_params",
    "fallback_models",
    "timeout",
    "conversation",
    "preempt",
    "mode",
    "mcp_servers",
    "subagents",
    "runtime",
    "cloud",
)
_OWN_TOOLS = "The agent has its own tools, on its own machine."
# Each refused field, with what to do instead.
CLOUD_REFUSES = {
    "system": "Put it in the prompt.",
    "tools": "Offer them through mcp_servers.",
    "history": "Use conversation or cloud.agent.",
    "after_turn": "A cloud agent cannot go back. Start a new conversation.",
    "workspace": "Use cloud.repos.",
    "environment": "See cloud.environment.",
    "builtin_tools": _OWN_TOOLS,
    "allowed_tools": _OWN_TOOLS,
    "disallowed_tools": _OWN_TOOLS,
    "sandbox": _OWN_TOOLS,
    "buffers": _OWN_TOOLS,
    "track_changes": _OWN_TOOLS,
}
# The SDK runtime honours every field. These are the value and the setting that it refuses.
SDK_REFUSES = {
    "builtin_tools.web": (
        '"ask" is not possible on the SDK runtime, where Cursor\'s web tools never ask. Use '
        '"allow" or "host", or set builtin_tools.fetch to "ask".'
    ),
    "--record": "The SDK runtime has no frames of the service to record. Leave it out.",
}
