"""The reasons and the rules that the APIs share, and the rules for headers and queries."""

from bridge.fronts.http.caller import SIDE_KINDS
from bridge.fronts.shared.rules import attachment, honoured, ignored, refused

# How a field is honoured.
SYSTEM = (
    "As the system prompt. One that comes after the conversation has begun stays in its place, as "
    "user text in `<system>` tags. One that stands alone is the prompt"
)
LIMIT = "By the bridge, and [loosely](serve.md#the-token-limit)"
STOPS = "By the bridge, which cuts the text and cancels the run. At most 16, of 256 characters"
EFFORT = "As the model's effort, [unless its id sets one](serve.md#the-model)"
CHOICE = (
    "The tools are narrowed to those named, and a required call is [checked](serve.md#guarantees)"
)
STRICT = "The arguments are [checked](serve.md#guarantees)"
SERIAL = "Calls can be handed out one a response"
DESCRIBED = "Added to the tool's description"
IMAGE = "In base64 or as a data URL. Any other is an [attachment](serve.md#attachments)"
RETOLD = "Another provider ran it. The model reads it as JSON, less what is encrypted"
FILE = "A PDF, an image or a text file: see [attachments](serve.md#attachments)"
JSON = "The answer is [checked JSON](serve.md#guarantees)"
SEARCH = "By [the service's search](serve.md#web-search)"
COMPACTION = "By [a summary](serve.md#compaction)"

# Why a field may be ignored.
SAMPLING = "The service samples as it sees fit"
CACHING = "The service manages its own cache"
LABEL = "A label or a record, which no model reads"
ACCOUNT = "About the vendor's billing, capacity or storage"
DELIVERY = "It changes only how, or how soon, the answer arrives"
STYLE = "A hint about length or detail"
THINKING = "The model's id and effort decide how it reasons, and what it shows of that"
PAST_THINKING = "Past reasoning is not sent to the model again"
ALL_OFFERED = "Every tool is offered from the start"
WHOLE_HISTORY = "The history goes whole, or the request fails as too long"

# What to do about a refusal.
NO_SUCH = "The service has nothing like it"
NO_FILTER = "The service's search takes no filter"
NOT_STORED = "The bridge does not store it, so send the whole history"
NO_HOSTED = "Offer a tool that the client runs"

_APART = "To [keep conversations apart](serve-loops.md#conversations-and-usage)"
# Only these are checked. Proxies and HTTP libraries add others, which no API gives a meaning.
HEADERS = (
    honoured("authorization x-api-key host origin", "[Checked](serve.md#safety)")
    | honoured("content-encoding", "A compressed body gets 415")
    | honoured("anthropic-version", only=("2023-06-01", "2026-10-21"))
    | honoured("user-agent x-opencode-session-id", "They tell opencode and Codex from the rest")
    | honoured("x-session-id session-id x-session-affinity x-codex-turn-metadata", _APART)
    | honoured("x-caret-bridge-kind", _APART, only=SIDE_KINDS)
    | ignored("anthropic-beta openai-beta", "The field that uses the feature decides")
    | ignored("content-type accept", "A body is JSON, and `stream` decides the answer's form")
    | ignored(
        "openai-organization openai-project anthropic-workspace-id anthropic-user-profile-id",
        ACCOUNT,
    )
    | ignored("idempotency-key", "Neither API defines it: a repeated request is a new turn")
)
QUERY = (
    honoured("limit after_id before_id", "On `/v1/models`. Without `limit`, the list is one page")
    | refused("lifecycle lifecycle[]", "Every listed model is active", unless=("active",))
    | ignored("beta api-version client_version", LABEL)
)

# What Chat Completions and Responses share.
FAST_TIERS = ("priority", "fast")
WEB_TOOLS = (
    "web_search",
    "web_search_2025_08_26",
    "web_search_preview",
    "web_search_preview_2025_03_11",
)
PLACE = honoured("city region country timezone", "Told to the model") | ignored("type", LABEL)
SCHEMA = (
    honoured("schema description", JSON)
    | ignored("name", LABEL)
    | ignored("strict", "Every JSON answer is checked")
)
FORMATS = honoured("text", inside={}) | honoured("json_object", JSON, {})
FILE_DATA = honoured("file_data filename", FILE) | attachment("file_id")
GRAMMAR = honoured("definition", "A regular expression is [checked](serve.md#guarantees)") | (
    honoured("syntax", only=("regex",), spares_codex=True)
)
FUNCTION = honoured("name description parameters") | honoured("strict", STRICT)
CACHE_MARKS = ignored("prompt_cache_breakpoint cache_control", CACHING)
REASONING = (
    honoured("effort", EFFORT)
    | ignored("summary generate_summary", THINKING)
    | ignored("context", PAST_THINKING)
    | refused("mode", NO_SUCH, unless=("standard",))
    | refused("experimental", NO_SUCH, unless=({},))
)
OPENAI_REQUEST = (
    honoured("model stream")
    | honoured("parallel_tool_calls", SERIAL)
    | honoured(
        "service_tier",
        "`priority` and `fast` ask for the model's [fast tier](serve.md#the-model)",
        only=("auto", "default", "flex", "scale", *FAST_TIERS),
    )
    | honoured(
        "prompt_cache_options",
        inside=ignored("mode ttl comparison_response_id", CACHING)
        | refused("prewarm", NO_SUCH, unless=(False,)),
    )
    | ignored("temperature top_p", SAMPLING)
    | ignored("prompt_cache_key prompt_cache_retention", CACHING)
    | ignored("metadata user safety_identifier", LABEL)
    | refused("top_logprobs", NO_SUCH, unless=(0,))
    | refused("moderation", NO_SUCH)
)
