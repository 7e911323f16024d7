from bridge.pb import common_pb2 as _common_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PathArgs(_message.Message):
    __slots__ = ("path",)
    PATH_FIELD_NUMBER: _ClassVar[int]
    path: str
    def __init__(self, path: _Optional[str] = ...) -> None: ...

class ReadResult(_message.Message):
    __slots__ = ("error", "rejected")
    ERROR_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    error: _common_pb2.PathReason
    rejected: _common_pb2.PathReason
    def __init__(self, error: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ..., rejected: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ...) -> None: ...

class WriteResult(_message.Message):
    __slots__ = ("rejected",)
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    rejected: _common_pb2.PathReason
    def __init__(self, rejected: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ...) -> None: ...

class DeleteResult(_message.Message):
    __slots__ = ("rejected",)
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    rejected: _common_pb2.PathReason
    def __init__(self, rejected: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ...) -> None: ...

class LsResult(_message.Message):
    __slots__ = ("rejected",)
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    rejected: _common_pb2.PathReason
    def __init__(self, rejected: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ...) -> None: ...

class GrepResult(_message.Message):
    __slots__ = ("error",)
    ERROR_FIELD_NUMBER: _ClassVar[int]
    error: _common_pb2.Reason
    def __init__(self, error: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...

class DiagnosticsResult(_message.Message):
    __slots__ = ("error", "rejected")
    ERROR_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    error: _common_pb2.PathReason
    rejected: _common_pb2.PathReason
    def __init__(self, error: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ..., rejected: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ...) -> None: ...

class PiResult(_message.Message):
    __slots__ = ("error", "rejected")
    ERROR_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    error: _common_pb2.Reason
    rejected: _common_pb2.Reason
    def __init__(self, error: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ..., rejected: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...
