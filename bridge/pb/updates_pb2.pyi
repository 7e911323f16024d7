from bridge.pb import common_pb2 as _common_pb2
from bridge.pb import conversation_pb2 as _conversation_pb2
from bridge.pb import tools_pb2 as _tools_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class InteractionUpdate(_message.Message):
    __slots__ = ("text_delta", "tool_call_started", "tool_call_completed", "thinking_delta", "thinking_completed", "user_message_appended", "partial_tool_call", "token_delta", "summary", "summary_started", "summary_completed", "shell_output_delta", "heartbeat", "turn_ended", "tool_call_delta", "step_started", "step_completed", "context_injection_state", "tool_requests_listed")
    TEXT_DELTA_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_STARTED_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_COMPLETED_FIELD_NUMBER: _ClassVar[int]
    THINKING_DELTA_FIELD_NUMBER: _ClassVar[int]
    THINKING_COMPLETED_FIELD_NUMBER: _ClassVar[int]
    USER_MESSAGE_APPENDED_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_TOOL_CALL_FIELD_NUMBER: _ClassVar[int]
    TOKEN_DELTA_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_STARTED_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_COMPLETED_FIELD_NUMBER: _ClassVar[int]
    SHELL_OUTPUT_DELTA_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    TURN_ENDED_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_DELTA_FIELD_NUMBER: _ClassVar[int]
    STEP_STARTED_FIELD_NUMBER: _ClassVar[int]
    STEP_COMPLETED_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_INJECTION_STATE_FIELD_NUMBER: _ClassVar[int]
    TOOL_REQUESTS_LISTED_FIELD_NUMBER: _ClassVar[int]
    text_delta: Delta
    tool_call_started: ToolCallUpdate
    tool_call_completed: ToolCallUpdate
    thinking_delta: Delta
    thinking_completed: _common_pb2.Empty
    user_message_appended: UserMessageAppended
    partial_tool_call: ToolCallUpdate
    token_delta: TokenDelta
    summary: _common_pb2.Empty
    summary_started: _common_pb2.Empty
    summary_completed: _common_pb2.Empty
    shell_output_delta: _common_pb2.Empty
    heartbeat: _common_pb2.Empty
    turn_ended: TurnEnded
    tool_call_delta: _common_pb2.Empty
    step_started: _common_pb2.Empty
    step_completed: _common_pb2.Empty
    context_injection_state: InjectionUpdate
    tool_requests_listed: CallsListed
    def __init__(self, text_delta: _Optional[_Union[Delta, _Mapping]] = ..., tool_call_started: _Optional[_Union[ToolCallUpdate, _Mapping]] = ..., tool_call_completed: _Optional[_Union[ToolCallUpdate, _Mapping]] = ..., thinking_delta: _Optional[_Union[Delta, _Mapping]] = ..., thinking_completed: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., user_message_appended: _Optional[_Union[UserMessageAppended, _Mapping]] = ..., partial_tool_call: _Optional[_Union[ToolCallUpdate, _Mapping]] = ..., token_delta: _Optional[_Union[TokenDelta, _Mapping]] = ..., summary: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., summary_started: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., summary_completed: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., shell_output_delta: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., heartbeat: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., turn_ended: _Optional[_Union[TurnEnded, _Mapping]] = ..., tool_call_delta: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., step_started: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., step_completed: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., context_injection_state: _Optional[_Union[InjectionUpdate, _Mapping]] = ..., tool_requests_listed: _Optional[_Union[CallsListed, _Mapping]] = ...) -> None: ...

class CallsListed(_message.Message):
    __slots__ = ("call_count",)
    CALL_COUNT_FIELD_NUMBER: _ClassVar[int]
    call_count: int
    def __init__(self, call_count: _Optional[int] = ...) -> None: ...

class InjectionUpdate(_message.Message):
    __slots__ = ("injection_id", "state")
    class State(_message.Message):
        __slots__ = ("queued", "delivered", "queued_for_next_turn", "cancelled", "rejected")
        QUEUED_FIELD_NUMBER: _ClassVar[int]
        DELIVERED_FIELD_NUMBER: _ClassVar[int]
        QUEUED_FOR_NEXT_TURN_FIELD_NUMBER: _ClassVar[int]
        CANCELLED_FIELD_NUMBER: _ClassVar[int]
        REJECTED_FIELD_NUMBER: _ClassVar[int]
        queued: _common_pb2.Empty
        delivered: _common_pb2.Empty
        queued_for_next_turn: _common_pb2.Empty
        cancelled: _common_pb2.Empty
        rejected: _common_pb2.Reason
        def __init__(self, queued: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., delivered: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., queued_for_next_turn: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., cancelled: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., rejected: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...
    INJECTION_ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    injection_id: str
    state: InjectionUpdate.State
    def __init__(self, injection_id: _Optional[str] = ..., state: _Optional[_Union[InjectionUpdate.State, _Mapping]] = ...) -> None: ...

class Delta(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: bytes
    def __init__(self, text: _Optional[bytes] = ...) -> None: ...

class ToolCallUpdate(_message.Message):
    __slots__ = ("call_id", "tool_call")
    class ToolCall(_message.Message):
        __slots__ = ("mcp_tool_call", "update_todos", "read_todos", "semantic_search", "web_search", "exa_search", "exa_fetch", "generate_image", "reflect", "web_fetch")
        class Mcp(_message.Message):
            __slots__ = ("args",)
            ARGS_FIELD_NUMBER: _ClassVar[int]
            args: _tools_pb2.McpArgs
            def __init__(self, args: _Optional[_Union[_tools_pb2.McpArgs, _Mapping]] = ...) -> None: ...
        class UpdateTodos(_message.Message):
            __slots__ = ("args",)
            class Todo(_message.Message):
                __slots__ = ("id", "content", "status")
                ID_FIELD_NUMBER: _ClassVar[int]
                CONTENT_FIELD_NUMBER: _ClassVar[int]
                STATUS_FIELD_NUMBER: _ClassVar[int]
                id: str
                content: str
                status: int
                def __init__(self, id: _Optional[str] = ..., content: _Optional[str] = ..., status: _Optional[int] = ...) -> None: ...
            class Args(_message.Message):
                __slots__ = ("todos", "merge")
                TODOS_FIELD_NUMBER: _ClassVar[int]
                MERGE_FIELD_NUMBER: _ClassVar[int]
                todos: _containers.RepeatedCompositeFieldContainer[ToolCallUpdate.ToolCall.UpdateTodos.Todo]
                merge: bool
                def __init__(self, todos: _Optional[_Iterable[_Union[ToolCallUpdate.ToolCall.UpdateTodos.Todo, _Mapping]]] = ..., merge: _Optional[bool] = ...) -> None: ...
            ARGS_FIELD_NUMBER: _ClassVar[int]
            args: ToolCallUpdate.ToolCall.UpdateTodos.Args
            def __init__(self, args: _Optional[_Union[ToolCallUpdate.ToolCall.UpdateTodos.Args, _Mapping]] = ...) -> None: ...
        class Search(_message.Message):
            __slots__ = ("args", "result")
            class Args(_message.Message):
                __slots__ = ("search_term",)
                SEARCH_TERM_FIELD_NUMBER: _ClassVar[int]
                search_term: str
                def __init__(self, search_term: _Optional[str] = ...) -> None: ...
            class Reference(_message.Message):
                __slots__ = ("title", "url", "chunk")
                TITLE_FIELD_NUMBER: _ClassVar[int]
                URL_FIELD_NUMBER: _ClassVar[int]
                CHUNK_FIELD_NUMBER: _ClassVar[int]
                title: str
                url: str
                chunk: str
                def __init__(self, title: _Optional[str] = ..., url: _Optional[str] = ..., chunk: _Optional[str] = ...) -> None: ...
            class Success(_message.Message):
                __slots__ = ("references",)
                REFERENCES_FIELD_NUMBER: _ClassVar[int]
                references: _containers.RepeatedCompositeFieldContainer[ToolCallUpdate.ToolCall.Search.Reference]
                def __init__(self, references: _Optional[_Iterable[_Union[ToolCallUpdate.ToolCall.Search.Reference, _Mapping]]] = ...) -> None: ...
            class Result(_message.Message):
                __slots__ = ("success", "error", "rejected")
                SUCCESS_FIELD_NUMBER: _ClassVar[int]
                ERROR_FIELD_NUMBER: _ClassVar[int]
                REJECTED_FIELD_NUMBER: _ClassVar[int]
                success: ToolCallUpdate.ToolCall.Search.Success
                error: _common_pb2.Reason
                rejected: _common_pb2.Reason
                def __init__(self, success: _Optional[_Union[ToolCallUpdate.ToolCall.Search.Success, _Mapping]] = ..., error: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ..., rejected: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...
            ARGS_FIELD_NUMBER: _ClassVar[int]
            RESULT_FIELD_NUMBER: _ClassVar[int]
            args: ToolCallUpdate.ToolCall.Search.Args
            result: ToolCallUpdate.ToolCall.Search.Result
            def __init__(self, args: _Optional[_Union[ToolCallUpdate.ToolCall.Search.Args, _Mapping]] = ..., result: _Optional[_Union[ToolCallUpdate.ToolCall.Search.Result, _Mapping]] = ...) -> None: ...
        MCP_TOOL_CALL_FIELD_NUMBER: _ClassVar[int]
        UPDATE_TODOS_FIELD_NUMBER: _ClassVar[int]
        READ_TODOS_FIELD_NUMBER: _ClassVar[int]
        SEMANTIC_SEARCH_FIELD_NUMBER: _ClassVar[int]
        WEB_SEARCH_FIELD_NUMBER: _ClassVar[int]
        EXA_SEARCH_FIELD_NUMBER: _ClassVar[int]
        EXA_FETCH_FIELD_NUMBER: _ClassVar[int]
        GENERATE_IMAGE_FIELD_NUMBER: _ClassVar[int]
        REFLECT_FIELD_NUMBER: _ClassVar[int]
        WEB_FETCH_FIELD_NUMBER: _ClassVar[int]
        mcp_tool_call: ToolCallUpdate.ToolCall.Mcp
        update_todos: ToolCallUpdate.ToolCall.UpdateTodos
        read_todos: _common_pb2.Empty
        semantic_search: _common_pb2.Empty
        web_search: ToolCallUpdate.ToolCall.Search
        exa_search: ToolCallUpdate.ToolCall.Search
        exa_fetch: _common_pb2.Empty
        generate_image: _common_pb2.Empty
        reflect: _common_pb2.Empty
        web_fetch: _common_pb2.Empty
        def __init__(self, mcp_tool_call: _Optional[_Union[ToolCallUpdate.ToolCall.Mcp, _Mapping]] = ..., update_todos: _Optional[_Union[ToolCallUpdate.ToolCall.UpdateTodos, _Mapping]] = ..., read_todos: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., semantic_search: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., web_search: _Optional[_Union[ToolCallUpdate.ToolCall.Search, _Mapping]] = ..., exa_search: _Optional[_Union[ToolCallUpdate.ToolCall.Search, _Mapping]] = ..., exa_fetch: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., generate_image: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., reflect: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., web_fetch: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ...) -> None: ...
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_FIELD_NUMBER: _ClassVar[int]
    call_id: str
    tool_call: ToolCallUpdate.ToolCall
    def __init__(self, call_id: _Optional[str] = ..., tool_call: _Optional[_Union[ToolCallUpdate.ToolCall, _Mapping]] = ...) -> None: ...

class UserMessageAppended(_message.Message):
    __slots__ = ("user_message",)
    USER_MESSAGE_FIELD_NUMBER: _ClassVar[int]
    user_message: _conversation_pb2.UserMessage
    def __init__(self, user_message: _Optional[_Union[_conversation_pb2.UserMessage, _Mapping]] = ...) -> None: ...

class TokenDelta(_message.Message):
    __slots__ = ("tokens",)
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    tokens: int
    def __init__(self, tokens: _Optional[int] = ...) -> None: ...

class TurnEnded(_message.Message):
    __slots__ = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
    INPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_READ_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_WRITE_TOKENS_FIELD_NUMBER: _ClassVar[int]
    REASONING_TOKENS_FIELD_NUMBER: _ClassVar[int]
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    def __init__(self, input_tokens: _Optional[int] = ..., output_tokens: _Optional[int] = ..., cache_read_tokens: _Optional[int] = ..., cache_write_tokens: _Optional[int] = ..., reasoning_tokens: _Optional[int] = ...) -> None: ...
