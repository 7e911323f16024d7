from bridge.pb import common_pb2 as _common_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class InteractionQuery(_message.Message):
    __slots__ = ("id", "web_search", "ask_question", "switch_mode", "exa_search", "exa_fetch", "create_plan", "setup_vm_environment", "web_fetch", "pr_management", "mcp_auth", "generate_image", "replace_env", "connect_scm")
    ID_FIELD_NUMBER: _ClassVar[int]
    WEB_SEARCH_FIELD_NUMBER: _ClassVar[int]
    ASK_QUESTION_FIELD_NUMBER: _ClassVar[int]
    SWITCH_MODE_FIELD_NUMBER: _ClassVar[int]
    EXA_SEARCH_FIELD_NUMBER: _ClassVar[int]
    EXA_FETCH_FIELD_NUMBER: _ClassVar[int]
    CREATE_PLAN_FIELD_NUMBER: _ClassVar[int]
    SETUP_VM_ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    WEB_FETCH_FIELD_NUMBER: _ClassVar[int]
    PR_MANAGEMENT_FIELD_NUMBER: _ClassVar[int]
    MCP_AUTH_FIELD_NUMBER: _ClassVar[int]
    GENERATE_IMAGE_FIELD_NUMBER: _ClassVar[int]
    REPLACE_ENV_FIELD_NUMBER: _ClassVar[int]
    CONNECT_SCM_FIELD_NUMBER: _ClassVar[int]
    id: int
    web_search: SearchQuery
    ask_question: QuestionQuery
    switch_mode: ModeQuery
    exa_search: SearchQuery
    exa_fetch: PagesQuery
    create_plan: PlanQuery
    setup_vm_environment: _common_pb2.Empty
    web_fetch: PagesQuery
    pr_management: _common_pb2.Empty
    mcp_auth: _common_pb2.Empty
    generate_image: _common_pb2.Empty
    replace_env: _common_pb2.Empty
    connect_scm: _common_pb2.Empty
    def __init__(self, id: _Optional[int] = ..., web_search: _Optional[_Union[SearchQuery, _Mapping]] = ..., ask_question: _Optional[_Union[QuestionQuery, _Mapping]] = ..., switch_mode: _Optional[_Union[ModeQuery, _Mapping]] = ..., exa_search: _Optional[_Union[SearchQuery, _Mapping]] = ..., exa_fetch: _Optional[_Union[PagesQuery, _Mapping]] = ..., create_plan: _Optional[_Union[PlanQuery, _Mapping]] = ..., setup_vm_environment: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., web_fetch: _Optional[_Union[PagesQuery, _Mapping]] = ..., pr_management: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., mcp_auth: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., generate_image: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., replace_env: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., connect_scm: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ...) -> None: ...

class SearchQuery(_message.Message):
    __slots__ = ("args",)
    class Args(_message.Message):
        __slots__ = ("search_term",)
        SEARCH_TERM_FIELD_NUMBER: _ClassVar[int]
        search_term: str
        def __init__(self, search_term: _Optional[str] = ...) -> None: ...
    ARGS_FIELD_NUMBER: _ClassVar[int]
    args: SearchQuery.Args
    def __init__(self, args: _Optional[_Union[SearchQuery.Args, _Mapping]] = ...) -> None: ...

class PagesQuery(_message.Message):
    __slots__ = ("args",)
    class Args(_message.Message):
        __slots__ = ("url",)
        URL_FIELD_NUMBER: _ClassVar[int]
        url: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, url: _Optional[_Iterable[str]] = ...) -> None: ...
    ARGS_FIELD_NUMBER: _ClassVar[int]
    args: PagesQuery.Args
    def __init__(self, args: _Optional[_Union[PagesQuery.Args, _Mapping]] = ...) -> None: ...

class QuestionQuery(_message.Message):
    __slots__ = ("args",)
    class Option(_message.Message):
        __slots__ = ("id", "label")
        ID_FIELD_NUMBER: _ClassVar[int]
        LABEL_FIELD_NUMBER: _ClassVar[int]
        id: str
        label: str
        def __init__(self, id: _Optional[str] = ..., label: _Optional[str] = ...) -> None: ...
    class Question(_message.Message):
        __slots__ = ("id", "prompt", "options", "allow_multiple")
        ID_FIELD_NUMBER: _ClassVar[int]
        PROMPT_FIELD_NUMBER: _ClassVar[int]
        OPTIONS_FIELD_NUMBER: _ClassVar[int]
        ALLOW_MULTIPLE_FIELD_NUMBER: _ClassVar[int]
        id: str
        prompt: str
        options: _containers.RepeatedCompositeFieldContainer[QuestionQuery.Option]
        allow_multiple: bool
        def __init__(self, id: _Optional[str] = ..., prompt: _Optional[str] = ..., options: _Optional[_Iterable[_Union[QuestionQuery.Option, _Mapping]]] = ..., allow_multiple: _Optional[bool] = ...) -> None: ...
    class Args(_message.Message):
        __slots__ = ("questions",)
        QUESTIONS_FIELD_NUMBER: _ClassVar[int]
        questions: _containers.RepeatedCompositeFieldContainer[QuestionQuery.Question]
        def __init__(self, questions: _Optional[_Iterable[_Union[QuestionQuery.Question, _Mapping]]] = ...) -> None: ...
    ARGS_FIELD_NUMBER: _ClassVar[int]
    args: QuestionQuery.Args
    def __init__(self, args: _Optional[_Union[QuestionQuery.Args, _Mapping]] = ...) -> None: ...

class ModeQuery(_message.Message):
    __slots__ = ("args",)
    class Args(_message.Message):
        __slots__ = ("target_mode_id", "explanation")
        TARGET_MODE_ID_FIELD_NUMBER: _ClassVar[int]
        EXPLANATION_FIELD_NUMBER: _ClassVar[int]
        target_mode_id: str
        explanation: str
        def __init__(self, target_mode_id: _Optional[str] = ..., explanation: _Optional[str] = ...) -> None: ...
    ARGS_FIELD_NUMBER: _ClassVar[int]
    args: ModeQuery.Args
    def __init__(self, args: _Optional[_Union[ModeQuery.Args, _Mapping]] = ...) -> None: ...

class PlanQuery(_message.Message):
    __slots__ = ("args",)
    class Todo(_message.Message):
        __slots__ = ("id", "content")
        ID_FIELD_NUMBER: _ClassVar[int]
        CONTENT_FIELD_NUMBER: _ClassVar[int]
        id: str
        content: str
        def __init__(self, id: _Optional[str] = ..., content: _Optional[str] = ...) -> None: ...
    class Args(_message.Message):
        __slots__ = ("plan", "todos", "overview", "name")
        PLAN_FIELD_NUMBER: _ClassVar[int]
        TODOS_FIELD_NUMBER: _ClassVar[int]
        OVERVIEW_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        plan: str
        todos: _containers.RepeatedCompositeFieldContainer[PlanQuery.Todo]
        overview: str
        name: str
        def __init__(self, plan: _Optional[str] = ..., todos: _Optional[_Iterable[_Union[PlanQuery.Todo, _Mapping]]] = ..., overview: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...
    ARGS_FIELD_NUMBER: _ClassVar[int]
    args: PlanQuery.Args
    def __init__(self, args: _Optional[_Union[PlanQuery.Args, _Mapping]] = ...) -> None: ...

class InteractionResponse(_message.Message):
    __slots__ = ("id", "web_search", "ask_question", "switch_mode", "exa_search", "exa_fetch", "create_plan", "web_fetch", "pr_management", "mcp_auth", "generate_image", "replace_env", "connect_scm")
    ID_FIELD_NUMBER: _ClassVar[int]
    WEB_SEARCH_FIELD_NUMBER: _ClassVar[int]
    ASK_QUESTION_FIELD_NUMBER: _ClassVar[int]
    SWITCH_MODE_FIELD_NUMBER: _ClassVar[int]
    EXA_SEARCH_FIELD_NUMBER: _ClassVar[int]
    EXA_FETCH_FIELD_NUMBER: _ClassVar[int]
    CREATE_PLAN_FIELD_NUMBER: _ClassVar[int]
    WEB_FETCH_FIELD_NUMBER: _ClassVar[int]
    PR_MANAGEMENT_FIELD_NUMBER: _ClassVar[int]
    MCP_AUTH_FIELD_NUMBER: _ClassVar[int]
    GENERATE_IMAGE_FIELD_NUMBER: _ClassVar[int]
    REPLACE_ENV_FIELD_NUMBER: _ClassVar[int]
    CONNECT_SCM_FIELD_NUMBER: _ClassVar[int]
    id: int
    web_search: Verdict
    ask_question: QuestionResponse
    switch_mode: Verdict
    exa_search: Verdict
    exa_fetch: Verdict
    create_plan: PlanResponse
    web_fetch: Verdict
    pr_management: PullRequestVerdict
    mcp_auth: Verdict
    generate_image: Verdict
    replace_env: Verdict
    connect_scm: Verdict
    def __init__(self, id: _Optional[int] = ..., web_search: _Optional[_Union[Verdict, _Mapping]] = ..., ask_question: _Optional[_Union[QuestionResponse, _Mapping]] = ..., switch_mode: _Optional[_Union[Verdict, _Mapping]] = ..., exa_search: _Optional[_Union[Verdict, _Mapping]] = ..., exa_fetch: _Optional[_Union[Verdict, _Mapping]] = ..., create_plan: _Optional[_Union[PlanResponse, _Mapping]] = ..., web_fetch: _Optional[_Union[Verdict, _Mapping]] = ..., pr_management: _Optional[_Union[PullRequestVerdict, _Mapping]] = ..., mcp_auth: _Optional[_Union[Verdict, _Mapping]] = ..., generate_image: _Optional[_Union[Verdict, _Mapping]] = ..., replace_env: _Optional[_Union[Verdict, _Mapping]] = ..., connect_scm: _Optional[_Union[Verdict, _Mapping]] = ...) -> None: ...

class PullRequestVerdict(_message.Message):
    __slots__ = ("rejected",)
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    rejected: _common_pb2.Reason
    def __init__(self, rejected: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...

class Verdict(_message.Message):
    __slots__ = ("approved", "rejected")
    APPROVED_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    approved: _common_pb2.Empty
    rejected: _common_pb2.Reason
    def __init__(self, approved: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., rejected: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...

class QuestionResponse(_message.Message):
    __slots__ = ("result",)
    class Answer(_message.Message):
        __slots__ = ("question_id", "selected_option_ids")
        QUESTION_ID_FIELD_NUMBER: _ClassVar[int]
        SELECTED_OPTION_IDS_FIELD_NUMBER: _ClassVar[int]
        question_id: str
        selected_option_ids: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, question_id: _Optional[str] = ..., selected_option_ids: _Optional[_Iterable[str]] = ...) -> None: ...
    class Success(_message.Message):
        __slots__ = ("answers",)
        ANSWERS_FIELD_NUMBER: _ClassVar[int]
        answers: _containers.RepeatedCompositeFieldContainer[QuestionResponse.Answer]
        def __init__(self, answers: _Optional[_Iterable[_Union[QuestionResponse.Answer, _Mapping]]] = ...) -> None: ...
    class Result(_message.Message):
        __slots__ = ("success", "rejected")
        SUCCESS_FIELD_NUMBER: _ClassVar[int]
        REJECTED_FIELD_NUMBER: _ClassVar[int]
        success: QuestionResponse.Success
        rejected: _common_pb2.Reason
        def __init__(self, success: _Optional[_Union[QuestionResponse.Success, _Mapping]] = ..., rejected: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...
    RESULT_FIELD_NUMBER: _ClassVar[int]
    result: QuestionResponse.Result
    def __init__(self, result: _Optional[_Union[QuestionResponse.Result, _Mapping]] = ...) -> None: ...

class PlanResponse(_message.Message):
    __slots__ = ("result",)
    class Result(_message.Message):
        __slots__ = ("success", "error")
        SUCCESS_FIELD_NUMBER: _ClassVar[int]
        ERROR_FIELD_NUMBER: _ClassVar[int]
        success: _common_pb2.Empty
        error: _common_pb2.Reason
        def __init__(self, success: _Optional[_Union[_common_pb2.Empty, _Mapping]] = ..., error: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...
    RESULT_FIELD_NUMBER: _ClassVar[int]
    result: PlanResponse.Result
    def __init__(self, result: _Optional[_Union[PlanResponse.Result, _Mapping]] = ...) -> None: ...
