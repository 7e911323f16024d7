from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ErrorDetails(_message.Message):
    __slots__ = ("error", "details")
    class Explanation(_message.Message):
        __slots__ = ("title", "detail")
        TITLE_FIELD_NUMBER: _ClassVar[int]
        DETAIL_FIELD_NUMBER: _ClassVar[int]
        title: str
        detail: str
        def __init__(self, title: _Optional[str] = ..., detail: _Optional[str] = ...) -> None: ...
    ERROR_FIELD_NUMBER: _ClassVar[int]
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    error: int
    details: ErrorDetails.Explanation
    def __init__(self, error: _Optional[int] = ..., details: _Optional[_Union[ErrorDetails.Explanation, _Mapping]] = ...) -> None: ...
