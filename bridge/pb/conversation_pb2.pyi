from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ConversationState(_message.Message):
    __slots__ = ("root_prompt_messages_json", "pending_tool_calls", "token_details", "turns")
    class TokenDetails(_message.Message):
        __slots__ = ("used_tokens", "max_tokens")
        USED_TOKENS_FIELD_NUMBER: _ClassVar[int]
        MAX_TOKENS_FIELD_NUMBER: _ClassVar[int]
        used_tokens: int
        max_tokens: int
        def __init__(self, used_tokens: _Optional[int] = ..., max_tokens: _Optional[int] = ...) -> None: ...
    ROOT_PROMPT_MESSAGES_JSON_FIELD_NUMBER: _ClassVar[int]
    PENDING_TOOL_CALLS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_DETAILS_FIELD_NUMBER: _ClassVar[int]
    TURNS_FIELD_NUMBER: _ClassVar[int]
    root_prompt_messages_json: _containers.RepeatedScalarFieldContainer[bytes]
    pending_tool_calls: _containers.RepeatedScalarFieldContainer[bytes]
    token_details: ConversationState.TokenDetails
    turns: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, root_prompt_messages_json: _Optional[_Iterable[bytes]] = ..., pending_tool_calls: _Optional[_Iterable[bytes]] = ..., token_details: _Optional[_Union[ConversationState.TokenDetails, _Mapping]] = ..., turns: _Optional[_Iterable[bytes]] = ...) -> None: ...

class ConversationTurn(_message.Message):
    __slots__ = ("agent_conversation_turn",)
    class AgentTurn(_message.Message):
        __slots__ = ("user_message", "steps")
        USER_MESSAGE_FIELD_NUMBER: _ClassVar[int]
        STEPS_FIELD_NUMBER: _ClassVar[int]
        user_message: bytes
        steps: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, user_message: _Optional[bytes] = ..., steps: _Optional[_Iterable[bytes]] = ...) -> None: ...
    AGENT_CONVERSATION_TURN_FIELD_NUMBER: _ClassVar[int]
    agent_conversation_turn: ConversationTurn.AgentTurn
    def __init__(self, agent_conversation_turn: _Optional[_Union[ConversationTurn.AgentTurn, _Mapping]] = ...) -> None: ...

class ConversationStep(_message.Message):
    __slots__ = ("assistant_message",)
    class AssistantMessage(_message.Message):
        __slots__ = ("text",)
        TEXT_FIELD_NUMBER: _ClassVar[int]
        text: str
        def __init__(self, text: _Optional[str] = ...) -> None: ...
    ASSISTANT_MESSAGE_FIELD_NUMBER: _ClassVar[int]
    assistant_message: ConversationStep.AssistantMessage
    def __init__(self, assistant_message: _Optional[_Union[ConversationStep.AssistantMessage, _Mapping]] = ...) -> None: ...

class UserMessage(_message.Message):
    __slots__ = ("text", "message_id", "selected_context", "mode")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_ID_FIELD_NUMBER: _ClassVar[int]
    SELECTED_CONTEXT_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    text: str
    message_id: str
    selected_context: SelectedContext
    mode: int
    def __init__(self, text: _Optional[str] = ..., message_id: _Optional[str] = ..., selected_context: _Optional[_Union[SelectedContext, _Mapping]] = ..., mode: _Optional[int] = ...) -> None: ...

class SelectedContext(_message.Message):
    __slots__ = ("selected_images", "selected_documents")
    class Image(_message.Message):
        __slots__ = ("uuid", "mime_type", "data")
        UUID_FIELD_NUMBER: _ClassVar[int]
        MIME_TYPE_FIELD_NUMBER: _ClassVar[int]
        DATA_FIELD_NUMBER: _ClassVar[int]
        uuid: str
        mime_type: str
        data: bytes
        def __init__(self, uuid: _Optional[str] = ..., mime_type: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...
    class Document(_message.Message):
        __slots__ = ("uuid", "filename", "mime_type", "data")
        UUID_FIELD_NUMBER: _ClassVar[int]
        FILENAME_FIELD_NUMBER: _ClassVar[int]
        MIME_TYPE_FIELD_NUMBER: _ClassVar[int]
        DATA_FIELD_NUMBER: _ClassVar[int]
        uuid: str
        filename: str
        mime_type: str
        data: bytes
        def __init__(self, uuid: _Optional[str] = ..., filename: _Optional[str] = ..., mime_type: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...
    SELECTED_IMAGES_FIELD_NUMBER: _ClassVar[int]
    SELECTED_DOCUMENTS_FIELD_NUMBER: _ClassVar[int]
    selected_images: _containers.RepeatedCompositeFieldContainer[SelectedContext.Image]
    selected_documents: _containers.RepeatedCompositeFieldContainer[SelectedContext.Document]
    def __init__(self, selected_images: _Optional[_Iterable[_Union[SelectedContext.Image, _Mapping]]] = ..., selected_documents: _Optional[_Iterable[_Union[SelectedContext.Document, _Mapping]]] = ...) -> None: ...

class KvServerMessage(_message.Message):
    __slots__ = ("id", "get_blob_args", "set_blob_args", "span_context")
    class GetBlobArgs(_message.Message):
        __slots__ = ("blob_id",)
        BLOB_ID_FIELD_NUMBER: _ClassVar[int]
        blob_id: bytes
        def __init__(self, blob_id: _Optional[bytes] = ...) -> None: ...
    class SetBlobArgs(_message.Message):
        __slots__ = ("blob_id", "blob_data")
        BLOB_ID_FIELD_NUMBER: _ClassVar[int]
        BLOB_DATA_FIELD_NUMBER: _ClassVar[int]
        blob_id: bytes
        blob_data: bytes
        def __init__(self, blob_id: _Optional[bytes] = ..., blob_data: _Optional[bytes] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    GET_BLOB_ARGS_FIELD_NUMBER: _ClassVar[int]
    SET_BLOB_ARGS_FIELD_NUMBER: _ClassVar[int]
    SPAN_CONTEXT_FIELD_NUMBER: _ClassVar[int]
    id: int
    get_blob_args: KvServerMessage.GetBlobArgs
    set_blob_args: KvServerMessage.SetBlobArgs
    span_context: bytes
    def __init__(self, id: _Optional[int] = ..., get_blob_args: _Optional[_Union[KvServerMessage.GetBlobArgs, _Mapping]] = ..., set_blob_args: _Optional[_Union[KvServerMessage.SetBlobArgs, _Mapping]] = ..., span_context: _Optional[bytes] = ...) -> None: ...

class KvClientMessage(_message.Message):
    __slots__ = ("id", "get_blob_result", "set_blob_result", "span_context")
    class GetBlobResult(_message.Message):
        __slots__ = ("blob_data",)
        BLOB_DATA_FIELD_NUMBER: _ClassVar[int]
        blob_data: bytes
        def __init__(self, blob_data: _Optional[bytes] = ...) -> None: ...
    class SetBlobResult(_message.Message):
        __slots__ = ("error",)
        class Error(_message.Message):
            __slots__ = ("message",)
            MESSAGE_FIELD_NUMBER: _ClassVar[int]
            message: str
            def __init__(self, message: _Optional[str] = ...) -> None: ...
        ERROR_FIELD_NUMBER: _ClassVar[int]
        error: KvClientMessage.SetBlobResult.Error
        def __init__(self, error: _Optional[_Union[KvClientMessage.SetBlobResult.Error, _Mapping]] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    GET_BLOB_RESULT_FIELD_NUMBER: _ClassVar[int]
    SET_BLOB_RESULT_FIELD_NUMBER: _ClassVar[int]
    SPAN_CONTEXT_FIELD_NUMBER: _ClassVar[int]
    id: int
    get_blob_result: KvClientMessage.GetBlobResult
    set_blob_result: KvClientMessage.SetBlobResult
    span_context: bytes
    def __init__(self, id: _Optional[int] = ..., get_blob_result: _Optional[_Union[KvClientMessage.GetBlobResult, _Mapping]] = ..., set_blob_result: _Optional[_Union[KvClientMessage.SetBlobResult, _Mapping]] = ..., span_context: _Optional[bytes] = ...) -> None: ...
