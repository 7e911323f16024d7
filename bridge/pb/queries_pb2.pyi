from bridge.pb import common_pb2 as _common_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class InteractionQuery(_message.Message):
    __slots__ = ("id", "web_search", "ask_question", "switch_mode", "exa_search", "exa_fetch", "create_plan", "setup_vm_environment", "web_fetch")
    ID_FIELD_NUMBER: _ClassVar[int]
    WEB_SEARCH_FIELD_NUMBER: _ClassVar[int]
    ASK_QUESTION_FIELD_NUMBER: _ClassVar[int]
    SWITCH_MODE_FIELD_NUMBER: _ClassVar[int]
    EXA_SEARCH_FIELD_NUMBER: _ClassVar[int]
    EXA_FETCH_FIELD_NUMBER: _ClassVar[int]
    CREATE_PLAN_FIELD_NUMBER: _ClassVar[int]
    SETUP_VM_ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    WEB_FETCH_FIELD_NUMBER: _ClassVar[int]
    id: int
    web_search: _common_pb2.Empty
    ask_question: _common_pb2.Empty
    switch_mode: _common_pb2.Empty
    exa_search: _common_pb2.Empty
    exa_fetch: _common_pb2.Empty
    create_plan: _common_pb2.Empty
    setup_vm_environment: _common_pb2.Empty
    web_fetch: _common_pb2.Empty
    def __init__(self, id: _Optional[int] = ..., web_search: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., ask_question: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., switch_mode: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., exa_search: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., exa_fetch: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., create_plan: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., setup_vm_environment: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., web_fetch: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ...) -> None: ...

class InteractionResponse(_message.Message):
    __slots__ = ("id", "web_search", "ask_question", "switch_mode", "exa_search", "exa_fetch", "create_plan", "web_fetch")
    ID_FIELD_NUMBER: _ClassVar[int]
    WEB_SEARCH_FIELD_NUMBER: _ClassVar[int]
    ASK_QUESTION_FIELD_NUMBER: _ClassVar[int]
    SWITCH_MODE_FIELD_NUMBER: _ClassVar[int]
    EXA_SEARCH_FIELD_NUMBER: _ClassVar[int]
    EXA_FETCH_FIELD_NUMBER: _ClassVar[int]
    CREATE_PLAN_FIELD_NUMBER: _ClassVar[int]
    WEB_FETCH_FIELD_NUMBER: _ClassVar[int]
    id: int
    web_search: Verdict
    ask_question: QuestionResponse
    switch_mode: Verdict
    exa_search: Verdict
    exa_fetch: Verdict
    create_plan: PlanResponse
    web_fetch: Verdict
    def __init__(self, id: _Optional[int] = ..., web_search: _Optional[_Union[Verdict, _Mapping]] = ..., ask_question: _Optional[_Union[QuestionResponse, _Mapping]] = ..., switch_mode: _Optional[_Union[Verdict, _Mapping]] = ..., exa_search: _Optional[_Union[Verdict, _Mapping]] = ..., exa_fetch: _Optional[_Union[Verdict, _Mapping]] = ..., create_plan: _Optional[_Union[PlanResponse, _Mapping]] = ..., web_fetch: _Optional[_Union[Verdict, _Mapping]] = ...) -> None: ...

class Verdict(_message.Message):
    __slots__ = ("approved", "rejected")
    APPROVED_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    approved: _common_pb2.Empty
    rejected: _common_pb2.Reason
    def __init__(self, approved: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., rejected: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...

class QuestionResponse(_message.Message):
    __slots__ = ("result",)
    class Result(_message.Message):
        __slots__ = ("rejected",)
        REJECTED_FIELD_NUMBER: _ClassVar[int]
        rejected: _common_pb2.Reason
        def __init__(self, rejected: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...
    RESULT_FIELD_NUMBER: _ClassVar[int]
    result: QuestionResponse.Result
    def __init__(self, result: _Optional[_Union[QuestionResponse.Result, _Mapping]] = ...) -> None: ...

class PlanResponse(_message.Message):
    __slots__ = ("result",)
    class Result(_message.Message):
        __slots__ = ("error",)
        ERROR_FIELD_NUMBER: _ClassVar[int]
        error: _common_pb2.Reason
        def __init__(self, error: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...
    RESULT_FIELD_NUMBER: _ClassVar[int]
    result: PlanResponse.Result
    def __init__(self, result: _Optional[_Union[PlanResponse.Result, _Mapping]] = ...) -> None: ...
