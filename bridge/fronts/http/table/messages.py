"""The fields of Anthropic's Messages, those of its betas, and those that Claude Code adds."""

from bridge.fronts.http.table import common
from bridge.fronts.shared.rules import Kinds, attachment, holding, honoured, ignored, refused

RETOLD_BLOCKS = honoured(
    "server_tool_use web_search_tool_result web_fetch_tool_result code_execution_tool_result "
    "bash_code_execution_tool_result text_editor_code_execution_tool_result "
    "tool_search_tool_result advisor_tool_result mcp_tool_use mcp_tool_result",
    common.RETOLD,
)

_CACHED = ignored("cache_control", common.CACHING)
_DIRECT = refused("allowed_callers", "The model calls every tool directly", unless=("direct",))
SEARCH_TOOLS = honoured(
    "web_search_20250305 web_search_20260209 web_search_20260318",
    common.SEARCH,
    honoured("name", only=("web_search",))
    | honoured("max_uses", common.SEARCH)
    | holding("user_location", common.PLACE)
    | refused("allowed_domains blocked_domains", common.NO_FILTER)
    | ignored("response_inclusion strict", common.STYLE)
    | ignored("defer_loading", common.ALL_OFFERED)
    | _CACHED
    | _DIRECT,
)
_NO_CITATIONS = holding("citations", refused("enabled", common.NO_SUCH, unless=(False,)))
_TEXT = holding("text", honoured("text") | ignored("citations parsed_output", common.LABEL))
_TEXTS = Kinds(_TEXT, common=_CACHED)
_IMAGE = holding(
    "image",
    holding(
        "source",
        Kinds(holding("base64", honoured("data media_type")) | attachment("url file")),
    )
    | holding(
        "transformations",
        refused("oversized_image", "The service may scale an image", unless=("downsize",)),
    ),
)
_DOCUMENT_SOURCES = Kinds(
    holding("text", honoured("data") | ignored("media_type", common.LABEL))
    | holding("content", holding("content", Kinds(_TEXT | _IMAGE, common=_CACHED)))
    | honoured("base64", common.FILE, honoured("data media_type"))
    | attachment("url file")
)
_PARTS = (
    _TEXT
    | _IMAGE
    | holding(
        "document",
        honoured("title context") | holding("source", _DOCUMENT_SOURCES) | _NO_CITATIONS,
    )
    | honoured(
        "search_result",
        "As text",
        honoured("title source") | holding("content", _TEXTS) | _NO_CITATIONS,
    )
    | honoured("tool_reference", "As text", honoured("tool_name"))
)
_TOOLS = Kinds(
    holding(
        "custom",
        honoured("name description input_schema")
        | honoured("strict", common.STRICT)
        | honoured("input_examples", common.DESCRIBED)
        | _CACHED
        | ignored("defer_loading", common.ALL_OFFERED)
        | ignored("eager_input_streaming", common.DELIVERY)
        | _DIRECT,
    )
    | SEARCH_TOOLS,
    default="custom",
)
_CHANGED_TOOLS = Kinds(
    holding("tool_reference", honoured("name"))
    | holding("tool_definition", holding("definition", _TOOLS))
    | refused("mcp_tool_reference mcp_toolset_reference", common.NO_HOSTED)
)
_TOOL_CHANGES = honoured(
    "tool_addition tool_removal",
    "The tools are changed from then on. A new one rebuilds the turn",
    holding("tool", _CHANGED_TOOLS),
)
_BLOCKS = Kinds(
    _PARTS
    | holding("tool_use", honoured("id name input") | ignored("caller toolset_name", common.LABEL))
    | holding(
        "tool_result",
        honoured("tool_use_id is_error")
        | holding("content", Kinds(_PARTS, common=_CACHED))
        | honoured("status", only=("completed", "failed"))
        | ignored("toolset_name", common.LABEL),
    )
    | RETOLD_BLOCKS
    | ignored("thinking redacted_thinking", common.PAST_THINKING)
    | ignored("mcp_tool_listing fallback", common.LABEL)
    | attachment("container_upload")
    | honoured(
        "compaction",
        common.COMPACTION,
        honoured("content")
        | holding("tool_changes", Kinds(_TOOL_CHANGES, common=_CACHED))
        | ignored("encrypted_content signature", common.LABEL),
    )
    | _TOOL_CHANGES,
    common=_CACHED,
)
_EFFORT = honoured("effort", common.EFFORT)
_MESSAGES = Kinds(
    holding("user assistant", {})
    | honoured(
        "system",
        common.SYSTEM,
        holding("output_config", _EFFORT)
        | honoured("clear_at", only=("never", "next_user_message")),
    ),
    common=holding("content", _BLOCKS),
    key="role",
)
_CHOICES = Kinds(
    holding("auto any none", {}) | holding("tool", honoured("name")),
    common=honoured("disable_parallel_tool_use", common.SERIAL),
    default="auto",
)
_THINKING = Kinds(
    holding("enabled adaptive between_tools", {}) | honoured("disabled", "Reasoning is hidden", {}),
    common=honoured("display", "`omitted` hides reasoning")
    | ignored("budget_tokens", common.THINKING)
    | ignored("block_binding", common.PAST_THINKING),
)
_EDITS = Kinds(
    ignored("clear_tool_uses_20250919", common.WHOLE_HISTORY)
    | ignored("clear_thinking_20251015", common.PAST_THINKING)
    | honoured(
        "compact_20260112",
        common.COMPACTION,
        honoured("instructions pause_after_compaction")
        | holding("trigger", Kinds(holding("input_tokens", honoured("value")))),
    )
)
_FORMAT = Kinds(holding("json_schema", honoured("schema", common.JSON)))

REQUEST = (
    honoured("model stream")
    | holding("messages", _MESSAGES)
    | honoured("system", "As the system prompt, less Claude Code's billing line", _TEXTS)
    | holding("tools", _TOOLS)
    | honoured("tool_choice", common.CHOICE, _CHOICES)
    | honoured("max_tokens", common.LIMIT)
    | honoured("stop_sequences", common.STOPS)
    | holding("thinking", _THINKING)
    | honoured(
        "speed",
        "`fast` asks for the model's [fast tier](serve.md#the-model)",
        only=("standard", "fast"),
    )
    | holding(
        "output_config",
        _EFFORT | holding("format", _FORMAT) | refused("task_budget", common.NO_SUCH),
    )
    | holding("context_management", holding("edits", _EDITS))
    | holding(
        "billing_policy",
        ignored("type", common.LABEL) | refused("bill_to", common.NO_SUCH, unless=("self",)),
    )
    | holding("resumption", Kinds(holding("disabled", {}) | refused("enabled", common.NOT_STORED)))
    | ignored("temperature top_p top_k", common.SAMPLING)
    | _CACHED
    | ignored("diagnostics", common.CACHING)
    | ignored("metadata", common.LABEL)
    | ignored("service_tier fallback_credit_token", common.ACCOUNT)
    | ignored("fallbacks", "No other model is tried: a refusal comes back as an error")
    | ignored("server_timeout_minutes", "`--run-timeout` bounds a run")
    | refused("safeguards", "The bridge cannot check a command, so use another permission mode")
    | refused("thread", common.NOT_STORED)
    | honoured(
        "compaction", common.COMPACTION, Kinds(holding("summarize", honoured("instructions")))
    )
    | holding("output_format", _FORMAT)
    | refused("mcp_servers container", common.NO_HOSTED)
    | refused("inference_geo", common.NO_SUCH, unless=("global",))
)
