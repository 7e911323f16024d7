"""The fields of OpenAI's Responses, and those that Codex adds."""

from bridge.fronts.http.table import common
from bridge.fronts.shared.rules import Kinds, attachment, holding, honoured, ignored, refused

RETOLD_ITEMS = honoured(
    "web_search_call image_generation_call file_search_call code_interpreter_call mcp_call "
    "mcp_approval_request mcp_approval_response",
    common.RETOLD,
)
_PAST = "As a past call or its result, in JSON"
FOREIGN_CALLS = honoured(
    "local_shell_call shell_call apply_patch_call computer_call clock_call multi_agent_call "
    "video_metadata_call video_read_call program",
    _PAST,
)
FOREIGN_RESULTS = honoured(" ".join(f"{call}_output" for call in FOREIGN_CALLS), _PAST)

_WEB_TOOLS = " ".join(common.WEB_TOOLS)
_WEB_OPTIONS = (
    holding("user_location", common.PLACE)
    | holding("filters", refused("allowed_domains", common.NO_FILTER, spares_codex=True))
    | ignored("search_context_size image_settings", common.STYLE)
    | refused("external_web_access", "The search is live", unless=(True,), spares_codex=True)
    | refused("search_content_types", "It finds only text", unless=("text",), spares_codex=True)
)
_ANSWER_FORMATS = Kinds(common.FORMATS | holding("json_schema", common.SCHEMA), default="text")
_WAITS = ignored("async", "Every call waits for its result")
_CALLABLE = (
    _WAITS
    | ignored("defer_loading", common.ALL_OFFERED)
    | refused("allowed_callers", "The model calls every tool directly", unless=("direct",))
)
_FORMATS = Kinds(holding("text", {}) | holding("grammar", common.GRAMMAR))
_PLAIN_TOOLS = holding(
    "function", common.FUNCTION | honoured("output_schema", common.DESCRIBED) | _CALLABLE
) | holding("custom", honoured("name description") | holding("format", _FORMATS) | _CALLABLE)
_TOOLS = Kinds(
    _PLAIN_TOOLS
    | honoured(
        "namespace",
        "The model sees its tools as `NAMESPACE__NAME`",
        honoured("name")
        | honoured("description", common.DESCRIBED)
        | holding("tools", Kinds(_PLAIN_TOOLS)),
    )
    | honoured(
        "tool_search",
        "If the client runs it. The server has nothing to find, as it offers every tool at once",
        honoured("description execution parameters"),
    )
    | honoured(_WEB_TOOLS, common.SEARCH, _WEB_OPTIONS)
    | refused("image_generation", common.NO_HOSTED, spares_codex=True)
)
_CHOICES = Kinds(
    holding("function custom", honoured("name namespace"))
    | holding("allowed_tools", honoured("mode tools"))
    | holding(_WEB_TOOLS, {})
)

_PARTS = Kinds(
    holding(
        "input_text output_text text",
        honoured("text") | ignored("annotations logprobs parsed", common.LABEL),
    )
    | holding("refusal", honoured("refusal"))
    | holding(
        "input_image",
        honoured("image_url", common.IMAGE)
        | attachment("file_id")
        | ignored("detail", common.STYLE),
    )
    | holding(
        "input_file", common.FILE_DATA | attachment("file_url") | ignored("detail", common.STYLE)
    )
    | holding("encrypted_content", honoured("encrypted_content", "If it is plain text"))
    | attachment("input_audio"),
    common=common.CACHE_MARKS,
)
_CALL = honoured("call_id name namespace") | _WAITS | ignored("caller", common.LABEL)
_RESULT = (
    honoured("call_id")
    | holding("output", _PARTS)
    | honoured("status", "A result that is not `completed` reaches the model as a failure")
    | honoured("name namespace", "They name the sender of a result that has no call")
    | ignored("caller", common.LABEL)
)
_STORED = "From [memory](serve.md#stored-responses)"
_FOUND = "Its tools are offered from then on, which rebuilds the turn"
_SEARCH = honoured("call_id") | ignored("execution", common.LABEL)
_ITEMS = Kinds(
    holding(
        "message",
        honoured("role", f"`system` and `developer`: {common.SYSTEM[0].lower()}{common.SYSTEM[1:]}")
        | holding("content", _PARTS)
        | ignored("phase", common.LABEL),
    )
    | holding(
        "function_call",
        _CALL
        | honoured("arguments")
        | ignored("parsed_arguments encrypted_function_args", common.LABEL),
    )
    | holding("custom_tool_call", _CALL | honoured("input"))
    | holding("function_call_output custom_tool_call_output", _RESULT)
    | holding("tool_search_call", _SEARCH | honoured("arguments"))
    | honoured("tool_search_output", _FOUND, _SEARCH | holding("tools", _TOOLS))
    | honoured("additional_tools", _FOUND, holding("tools", _TOOLS) | ignored("role", common.LABEL))
    | holding(
        "configuration_update",
        holding("reasoning", common.REASONING)
        | holding("text", holding("format", _ANSWER_FORMATS))
        | refused("tools", "Change the request's own `tools`", unless=({},)),
    )
    | holding("current_time_reminder", honoured("current_time", "As a system message"))
    | honoured(
        "agent_message",
        "As a user's message that names both agents",
        honoured("author recipient") | holding("content", _PARTS),
    )
    | RETOLD_ITEMS
    | FOREIGN_CALLS
    | FOREIGN_RESULTS
    | ignored("reasoning reasoning_deadline", common.PAST_THINKING)
    | ignored("mcp_list_tools", common.LABEL)
    | honoured("item_reference", _STORED, {})
    | honoured("compaction", common.COMPACTION, honoured("encrypted_content"))
    | honoured("compaction_trigger", common.COMPACTION, {}),
    common=ignored(
        "id status agent created_by internal_chat_message_metadata_passthrough", common.LABEL
    ),
    default="message",
)
_INCLUDED = (
    "reasoning.encrypted_content",
    "message.input_image.image_url",
    "file_search_call.results",
    "web_search_call.results",
    "web_search_call.action.sources",
    "computer_call_output.output.image_url",
    "code_interpreter_call.outputs",
)

REQUEST = (
    common.OPENAI_REQUEST
    | holding("input", _ITEMS)
    | honoured("instructions", "As the system prompt")
    | holding("tools", _TOOLS)
    | honoured("tool_choice", common.CHOICE, _CHOICES)
    | honoured("max_output_tokens", common.LIMIT)
    | holding("reasoning", common.REASONING)
    | holding("text", holding("format", _ANSWER_FORMATS) | ignored("verbosity", common.STYLE))
    | holding(
        "stream_options",
        ignored("include_obfuscation include_usage reasoning_summary_delivery", common.DELIVERY),
    )
    | ignored("include", "An answer has all of these that there are", only=_INCLUDED)
    | honoured("max_tool_calls", common.SEARCH)
    | honoured("store previous_response_id", _STORED)
    | ignored("truncation", common.WHOLE_HISTORY)
    | ignored("image personality", common.STYLE)
    | ignored("client_metadata", common.LABEL)
    | ignored("access_programs storage_routing", common.ACCOUNT)
    | refused("conversation prompt", common.NOT_STORED)
    | refused("background", common.NOT_STORED, unless=(False,))
    | refused("background_options", common.NOT_STORED)
    | holding(
        "multi_agent",
        refused("enabled", common.NO_SUCH, unless=(False,))
        | refused("max_concurrent_subagents", common.NO_SUCH),
    )
    | honoured(
        "context_management",
        common.COMPACTION,
        Kinds(holding("compaction", honoured("compact_threshold", common.COMPACTION))),
    )
)
COMPACT = REQUEST | refused("stream", "This route has no stream", unless=(False,))
