from bridge.pb import common_pb2 as _common_pb2
from bridge.pb import tools_pb2 as _tools_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RequestContext(_message.Message):
    __slots__ = ("rules", "env", "tools")
    class Rule(_message.Message):
        __slots__ = ("full_path", "content", "type", "source")
        class Type(_message.Message):
            __slots__ = ("always",)
            ALWAYS_FIELD_NUMBER: _ClassVar[int]
            always: _common_pb2.Empty
            def __init__(self, always: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ...) -> None: ...
        FULL_PATH_FIELD_NUMBER: _ClassVar[int]
        CONTENT_FIELD_NUMBER: _ClassVar[int]
        TYPE_FIELD_NUMBER: _ClassVar[int]
        SOURCE_FIELD_NUMBER: _ClassVar[int]
        full_path: str
        content: str
        type: RequestContext.Rule.Type
        source: int
        def __init__(self, full_path: _Optional[str] = ..., content: _Optional[str] = ..., type: _Optional[_Union[RequestContext.Rule.Type, _Mapping]] = ..., source: _Optional[int] = ...) -> None: ...
    class Environment(_message.Message):
        __slots__ = ("os_version", "workspace_paths", "shell")
        OS_VERSION_FIELD_NUMBER: _ClassVar[int]
        WORKSPACE_PATHS_FIELD_NUMBER: _ClassVar[int]
        SHELL_FIELD_NUMBER: _ClassVar[int]
        os_version: str
        workspace_paths: _containers.RepeatedScalarFieldContainer[str]
        shell: str
        def __init__(self, os_version: _Optional[str] = ..., workspace_paths: _Optional[_Iterable[str]] = ..., shell: _Optional[str] = ...) -> None: ...
    RULES_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    rules: _containers.RepeatedCompositeFieldContainer[RequestContext.Rule]
    env: RequestContext.Environment
    tools: _containers.RepeatedCompositeFieldContainer[_tools_pb2.McpToolDefinition]
    def __init__(self, rules: _Optional[_Iterable[_Union[RequestContext.Rule, _Mapping]]] = ..., env: _Optional[_Union[RequestContext.Environment, _Mapping]] = ..., tools: _Optional[_Iterable[_Union[_tools_pb2.McpToolDefinition, _Mapping]]] = ...) -> None: ...

class RequestContextResult(_message.Message):
    __slots__ = ("success",)
    class Success(_message.Message):
        __slots__ = ("request_context",)
        REQUEST_CONTEXT_FIELD_NUMBER: _ClassVar[int]
        request_context: RequestContext
        def __init__(self, request_context: _Optional[_Union[RequestContext, _Mapping]] = ...) -> None: ...
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    success: RequestContextResult.Success
    def __init__(self, success: _Optional[_Union[RequestContextResult.Success, _Mapping]] = ...) -> None: ...
