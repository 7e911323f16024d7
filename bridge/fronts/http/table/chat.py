"""The fields of OpenAI's Chat Completions, and those that other providers have added to it."""

from bridge.fronts.http.table import common
from bridge.fronts.shared.rules import Kinds, attachment, holding, honoured, ignored, refused

_OLD_FORM = "Use `tools`, `tool_choice` and `tool_calls`"
_PARTS = Kinds(
    holding("text", honoured("text"))
    | holding("refusal", honoured("refusal"))
    | holding(
        "image_url",
        holding("image_url", honoured("url", common.IMAGE) | ignored("detail", common.STYLE)),
    )
    | holding("file", holding("file", common.FILE_DATA))
    | attachment("input_audio"),
    common=common.CACHE_MARKS,
)
_CALLS = Kinds(
    holding(
        "function",
        holding("function", honoured("name arguments") | ignored("parsed_arguments", common.LABEL)),
    )
    | holding("custom", holding("custom", honoured("name input"))),
    common=honoured("id")
    | ignored("index", common.LABEL)
    | ignored("cache_control", common.CACHING)
    | ignored("extra_content provider_specific_fields", common.PAST_THINKING),
    default="function",
)
_SPEAKER = honoured("name", "It goes ahead of the message's text")
_MESSAGES = Kinds(
    honoured("system developer", common.SYSTEM, _SPEAKER)
    | holding("user", _SPEAKER)
    | holding(
        "assistant",
        _SPEAKER
        | honoured("refusal")
        | holding("tool_calls", _CALLS)
        | ignored("annotations parsed", common.LABEL)
        | ignored(
            "reasoning_content reasoning reasoning_details reasoning_text reasoning_opaque "
            "thinking_blocks provider_specific_fields",
            common.PAST_THINKING,
        )
        | refused("audio", common.NO_SUCH)
        | holding("function_call", honoured("name arguments")),
    )
    | holding("tool", honoured("tool_call_id") | ignored("name", common.LABEL))
    | holding("function", ignored("name", common.LABEL)),
    common=holding("content", _PARTS) | ignored("cache_control", common.CACHING),
    key="role",
)
_FORMATS = Kinds(holding("text", {}) | holding("grammar", holding("grammar", common.GRAMMAR)))
_TOOLS = Kinds(
    holding("function", holding("function", common.FUNCTION))
    | holding(
        "custom", holding("custom", honoured("name description") | holding("format", _FORMATS))
    ),
    common=ignored("cache_control", common.CACHING),
    default="function",
)
_CHOICES = Kinds(
    holding("function", holding("function", honoured("name")))
    | holding("custom", holding("custom", honoured("name")))
    | holding("allowed_tools", holding("allowed_tools", honoured("mode tools")))
)
_ANSWER_FORMATS = Kinds(
    common.FORMATS | holding("json_schema", holding("json_schema", common.SCHEMA)), default="text"
)
_SEARCH = ignored("search_context_size", common.STYLE) | holding(
    "user_location", ignored("type", common.LABEL) | holding("approximate", common.PLACE)
)

REQUEST = (
    common.OPENAI_REQUEST
    | holding("messages", _MESSAGES)
    | holding("tools", _TOOLS)
    | honoured("tool_choice", common.CHOICE, _CHOICES)
    | honoured("max_completion_tokens max_tokens", common.LIMIT)
    | honoured("stop", common.STOPS)
    | honoured("reasoning_effort", common.EFFORT)
    | holding("reasoning", common.REASONING)
    | holding("response_format", _ANSWER_FORMATS)
    | ignored("store", common.ACCOUNT)
    | holding(
        "stream_options",
        honoured("include_usage") | ignored("include_obfuscation", common.DELIVERY),
    )
    | ignored("seed frequency_penalty presence_penalty", common.SAMPLING)
    | ignored("top_k min_p repetition_penalty", common.SAMPLING)
    | ignored("thinking enable_thinking", common.THINKING)
    | ignored("verbosity", common.STYLE)
    | ignored("prediction", common.DELIVERY)
    | refused("n", "Send one request for each answer", unless=(1,))
    | refused("logprobs", common.NO_SUCH, unless=(False,))
    | refused("logit_bias", common.NO_SUCH, unless=({},))
    | refused("modalities", common.NO_SUCH, unless=("text",))
    | refused("audio", common.NO_SUCH)
    | refused("functions function_call", _OLD_FORM)
    | honoured("web_search_options", common.SEARCH, _SEARCH)
)
