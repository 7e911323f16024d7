from bridge.pb import common_pb2 as _common_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PathArgs(_message.Message):
    __slots__ = ("path",)
    PATH_FIELD_NUMBER: _ClassVar[int]
    path: str
    def __init__(self, path: _Optional[str] = ...) -> None: ...

class ReadArgs(_message.Message):
    __slots__ = ("path", "tool_call_id", "offset", "limit")
    PATH_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    path: str
    tool_call_id: str
    offset: int
    limit: int
    def __init__(self, path: _Optional[str] = ..., tool_call_id: _Optional[str] = ..., offset: _Optional[int] = ..., limit: _Optional[int] = ...) -> None: ...

class ReadResult(_message.Message):
    __slots__ = ("success", "error", "rejected", "file_not_found")
    class Success(_message.Message):
        __slots__ = ("path", "content", "data", "total_lines", "file_size", "truncated", "range_applied")
        PATH_FIELD_NUMBER: _ClassVar[int]
        CONTENT_FIELD_NUMBER: _ClassVar[int]
        DATA_FIELD_NUMBER: _ClassVar[int]
        TOTAL_LINES_FIELD_NUMBER: _ClassVar[int]
        FILE_SIZE_FIELD_NUMBER: _ClassVar[int]
        TRUNCATED_FIELD_NUMBER: _ClassVar[int]
        RANGE_APPLIED_FIELD_NUMBER: _ClassVar[int]
        path: str
        content: str
        data: bytes
        total_lines: int
        file_size: int
        truncated: bool
        range_applied: bool
        def __init__(self, path: _Optional[str] = ..., content: _Optional[str] = ..., data: _Optional[bytes] = ..., total_lines: _Optional[int] = ..., file_size: _Optional[int] = ..., truncated: _Optional[bool] = ..., range_applied: _Optional[bool] = ...) -> None: ...
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    FILE_NOT_FOUND_FIELD_NUMBER: _ClassVar[int]
    success: ReadResult.Success
    error: _common_pb2.PathReason
    rejected: _common_pb2.PathReason
    file_not_found: PathArgs
    def __init__(self, success: _Optional[_Union[ReadResult.Success, _Mapping]] = ..., error: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ..., rejected: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ..., file_not_found: _Optional[_Union[PathArgs, _Mapping]] = ...) -> None: ...

class WriteArgs(_message.Message):
    __slots__ = ("path", "file_text", "tool_call_id", "return_file_content_after_write", "file_bytes")
    PATH_FIELD_NUMBER: _ClassVar[int]
    FILE_TEXT_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_ID_FIELD_NUMBER: _ClassVar[int]
    RETURN_FILE_CONTENT_AFTER_WRITE_FIELD_NUMBER: _ClassVar[int]
    FILE_BYTES_FIELD_NUMBER: _ClassVar[int]
    path: str
    file_text: str
    tool_call_id: str
    return_file_content_after_write: bool
    file_bytes: bytes
    def __init__(self, path: _Optional[str] = ..., file_text: _Optional[str] = ..., tool_call_id: _Optional[str] = ..., return_file_content_after_write: _Optional[bool] = ..., file_bytes: _Optional[bytes] = ...) -> None: ...

class WriteResult(_message.Message):
    __slots__ = ("success", "error", "rejected")
    class Success(_message.Message):
        __slots__ = ("path", "lines_created", "file_size", "file_content_after_write")
        PATH_FIELD_NUMBER: _ClassVar[int]
        LINES_CREATED_FIELD_NUMBER: _ClassVar[int]
        FILE_SIZE_FIELD_NUMBER: _ClassVar[int]
        FILE_CONTENT_AFTER_WRITE_FIELD_NUMBER: _ClassVar[int]
        path: str
        lines_created: int
        file_size: int
        file_content_after_write: str
        def __init__(self, path: _Optional[str] = ..., lines_created: _Optional[int] = ..., file_size: _Optional[int] = ..., file_content_after_write: _Optional[str] = ...) -> None: ...
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    success: WriteResult.Success
    error: _common_pb2.PathReason
    rejected: _common_pb2.PathReason
    def __init__(self, success: _Optional[_Union[WriteResult.Success, _Mapping]] = ..., error: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ..., rejected: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ...) -> None: ...

class DeleteResult(_message.Message):
    __slots__ = ("success", "file_not_found", "rejected", "error")
    class Success(_message.Message):
        __slots__ = ("path", "deleted_file", "file_size")
        PATH_FIELD_NUMBER: _ClassVar[int]
        DELETED_FILE_FIELD_NUMBER: _ClassVar[int]
        FILE_SIZE_FIELD_NUMBER: _ClassVar[int]
        path: str
        deleted_file: str
        file_size: int
        def __init__(self, path: _Optional[str] = ..., deleted_file: _Optional[str] = ..., file_size: _Optional[int] = ...) -> None: ...
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    FILE_NOT_FOUND_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    success: DeleteResult.Success
    file_not_found: PathArgs
    rejected: _common_pb2.PathReason
    error: _common_pb2.PathReason
    def __init__(self, success: _Optional[_Union[DeleteResult.Success, _Mapping]] = ..., file_not_found: _Optional[_Union[PathArgs, _Mapping]] = ..., rejected: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ..., error: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ...) -> None: ...

class LsArgs(_message.Message):
    __slots__ = ("path", "ignore")
    PATH_FIELD_NUMBER: _ClassVar[int]
    IGNORE_FIELD_NUMBER: _ClassVar[int]
    path: str
    ignore: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, path: _Optional[str] = ..., ignore: _Optional[_Iterable[str]] = ...) -> None: ...

class Folder(_message.Message):
    __slots__ = ("abs_path", "children_dirs", "children_files", "children_were_processed", "num_files")
    class File(_message.Message):
        __slots__ = ("name",)
        NAME_FIELD_NUMBER: _ClassVar[int]
        name: str
        def __init__(self, name: _Optional[str] = ...) -> None: ...
    ABS_PATH_FIELD_NUMBER: _ClassVar[int]
    CHILDREN_DIRS_FIELD_NUMBER: _ClassVar[int]
    CHILDREN_FILES_FIELD_NUMBER: _ClassVar[int]
    CHILDREN_WERE_PROCESSED_FIELD_NUMBER: _ClassVar[int]
    NUM_FILES_FIELD_NUMBER: _ClassVar[int]
    abs_path: str
    children_dirs: _containers.RepeatedCompositeFieldContainer[Folder]
    children_files: _containers.RepeatedCompositeFieldContainer[Folder.File]
    children_were_processed: bool
    num_files: int
    def __init__(self, abs_path: _Optional[str] = ..., children_dirs: _Optional[_Iterable[_Union[Folder, _Mapping]]] = ..., children_files: _Optional[_Iterable[_Union[Folder.File, _Mapping]]] = ..., children_were_processed: _Optional[bool] = ..., num_files: _Optional[int] = ...) -> None: ...

class LsResult(_message.Message):
    __slots__ = ("success", "error", "rejected")
    class Success(_message.Message):
        __slots__ = ("directory_tree_root",)
        DIRECTORY_TREE_ROOT_FIELD_NUMBER: _ClassVar[int]
        directory_tree_root: Folder
        def __init__(self, directory_tree_root: _Optional[_Union[Folder, _Mapping]] = ...) -> None: ...
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    success: LsResult.Success
    error: _common_pb2.PathReason
    rejected: _common_pb2.PathReason
    def __init__(self, success: _Optional[_Union[LsResult.Success, _Mapping]] = ..., error: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ..., rejected: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ...) -> None: ...

class GrepArgs(_message.Message):
    __slots__ = ("pattern", "path", "glob", "output_mode", "context_before", "context_after", "context", "case_insensitive", "type", "head_limit", "multiline", "sort", "sort_ascending", "offset")
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    GLOB_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_MODE_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_BEFORE_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_AFTER_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    CASE_INSENSITIVE_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    HEAD_LIMIT_FIELD_NUMBER: _ClassVar[int]
    MULTILINE_FIELD_NUMBER: _ClassVar[int]
    SORT_FIELD_NUMBER: _ClassVar[int]
    SORT_ASCENDING_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    pattern: str
    path: str
    glob: str
    output_mode: str
    context_before: int
    context_after: int
    context: int
    case_insensitive: bool
    type: str
    head_limit: int
    multiline: bool
    sort: str
    sort_ascending: bool
    offset: int
    def __init__(self, pattern: _Optional[str] = ..., path: _Optional[str] = ..., glob: _Optional[str] = ..., output_mode: _Optional[str] = ..., context_before: _Optional[int] = ..., context_after: _Optional[int] = ..., context: _Optional[int] = ..., case_insensitive: _Optional[bool] = ..., type: _Optional[str] = ..., head_limit: _Optional[int] = ..., multiline: _Optional[bool] = ..., sort: _Optional[str] = ..., sort_ascending: _Optional[bool] = ..., offset: _Optional[int] = ...) -> None: ...

class GrepFindings(_message.Message):
    __slots__ = ("count", "files", "content")
    class Counts(_message.Message):
        __slots__ = ("counts", "total_files", "total_matches", "client_truncated", "head_limit_applied", "offset_applied")
        class File(_message.Message):
            __slots__ = ("file", "count")
            FILE_FIELD_NUMBER: _ClassVar[int]
            COUNT_FIELD_NUMBER: _ClassVar[int]
            file: str
            count: int
            def __init__(self, file: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...
        COUNTS_FIELD_NUMBER: _ClassVar[int]
        TOTAL_FILES_FIELD_NUMBER: _ClassVar[int]
        TOTAL_MATCHES_FIELD_NUMBER: _ClassVar[int]
        CLIENT_TRUNCATED_FIELD_NUMBER: _ClassVar[int]
        HEAD_LIMIT_APPLIED_FIELD_NUMBER: _ClassVar[int]
        OFFSET_APPLIED_FIELD_NUMBER: _ClassVar[int]
        counts: _containers.RepeatedCompositeFieldContainer[GrepFindings.Counts.File]
        total_files: int
        total_matches: int
        client_truncated: bool
        head_limit_applied: int
        offset_applied: int
        def __init__(self, counts: _Optional[_Iterable[_Union[GrepFindings.Counts.File, _Mapping]]] = ..., total_files: _Optional[int] = ..., total_matches: _Optional[int] = ..., client_truncated: _Optional[bool] = ..., head_limit_applied: _Optional[int] = ..., offset_applied: _Optional[int] = ...) -> None: ...
    class Files(_message.Message):
        __slots__ = ("files", "total_files", "client_truncated", "head_limit_applied", "offset_applied")
        FILES_FIELD_NUMBER: _ClassVar[int]
        TOTAL_FILES_FIELD_NUMBER: _ClassVar[int]
        CLIENT_TRUNCATED_FIELD_NUMBER: _ClassVar[int]
        HEAD_LIMIT_APPLIED_FIELD_NUMBER: _ClassVar[int]
        OFFSET_APPLIED_FIELD_NUMBER: _ClassVar[int]
        files: _containers.RepeatedScalarFieldContainer[str]
        total_files: int
        client_truncated: bool
        head_limit_applied: int
        offset_applied: int
        def __init__(self, files: _Optional[_Iterable[str]] = ..., total_files: _Optional[int] = ..., client_truncated: _Optional[bool] = ..., head_limit_applied: _Optional[int] = ..., offset_applied: _Optional[int] = ...) -> None: ...
    class Content(_message.Message):
        __slots__ = ("matches", "total_lines", "total_matched_lines", "client_truncated", "head_limit_applied", "offset_applied")
        class Line(_message.Message):
            __slots__ = ("line_number", "content", "content_truncated", "is_context_line")
            LINE_NUMBER_FIELD_NUMBER: _ClassVar[int]
            CONTENT_FIELD_NUMBER: _ClassVar[int]
            CONTENT_TRUNCATED_FIELD_NUMBER: _ClassVar[int]
            IS_CONTEXT_LINE_FIELD_NUMBER: _ClassVar[int]
            line_number: int
            content: str
            content_truncated: bool
            is_context_line: bool
            def __init__(self, line_number: _Optional[int] = ..., content: _Optional[str] = ..., content_truncated: _Optional[bool] = ..., is_context_line: _Optional[bool] = ...) -> None: ...
        class File(_message.Message):
            __slots__ = ("file", "matches")
            FILE_FIELD_NUMBER: _ClassVar[int]
            MATCHES_FIELD_NUMBER: _ClassVar[int]
            file: str
            matches: _containers.RepeatedCompositeFieldContainer[GrepFindings.Content.Line]
            def __init__(self, file: _Optional[str] = ..., matches: _Optional[_Iterable[_Union[GrepFindings.Content.Line, _Mapping]]] = ...) -> None: ...
        MATCHES_FIELD_NUMBER: _ClassVar[int]
        TOTAL_LINES_FIELD_NUMBER: _ClassVar[int]
        TOTAL_MATCHED_LINES_FIELD_NUMBER: _ClassVar[int]
        CLIENT_TRUNCATED_FIELD_NUMBER: _ClassVar[int]
        HEAD_LIMIT_APPLIED_FIELD_NUMBER: _ClassVar[int]
        OFFSET_APPLIED_FIELD_NUMBER: _ClassVar[int]
        matches: _containers.RepeatedCompositeFieldContainer[GrepFindings.Content.File]
        total_lines: int
        total_matched_lines: int
        client_truncated: bool
        head_limit_applied: int
        offset_applied: int
        def __init__(self, matches: _Optional[_Iterable[_Union[GrepFindings.Content.File, _Mapping]]] = ..., total_lines: _Optional[int] = ..., total_matched_lines: _Optional[int] = ..., client_truncated: _Optional[bool] = ..., head_limit_applied: _Optional[int] = ..., offset_applied: _Optional[int] = ...) -> None: ...
    COUNT_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    count: GrepFindings.Counts
    files: GrepFindings.Files
    content: GrepFindings.Content
    def __init__(self, count: _Optional[_Union[GrepFindings.Counts, _Mapping]] = ..., files: _Optional[_Union[GrepFindings.Files, _Mapping]] = ..., content: _Optional[_Union[GrepFindings.Content, _Mapping]] = ...) -> None: ...

class GrepResult(_message.Message):
    __slots__ = ("success", "error")
    class Success(_message.Message):
        __slots__ = ("pattern", "path", "output_mode", "workspace_results")
        class WorkspaceResultsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: GrepFindings
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[GrepFindings, _Mapping]] = ...) -> None: ...
        PATTERN_FIELD_NUMBER: _ClassVar[int]
        PATH_FIELD_NUMBER: _ClassVar[int]
        OUTPUT_MODE_FIELD_NUMBER: _ClassVar[int]
        WORKSPACE_RESULTS_FIELD_NUMBER: _ClassVar[int]
        pattern: str
        path: str
        output_mode: str
        workspace_results: _containers.MessageMap[str, GrepFindings]
        def __init__(self, pattern: _Optional[str] = ..., path: _Optional[str] = ..., output_mode: _Optional[str] = ..., workspace_results: _Optional[_Mapping[str, GrepFindings]] = ...) -> None: ...
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    success: GrepResult.Success
    error: _common_pb2.Reason
    def __init__(self, success: _Optional[_Union[GrepResult.Success, _Mapping]] = ..., error: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...

class Diagnostic(_message.Message):
    __slots__ = ("severity", "range", "message", "source", "code")
    class Position(_message.Message):
        __slots__ = ("line", "column")
        LINE_FIELD_NUMBER: _ClassVar[int]
        COLUMN_FIELD_NUMBER: _ClassVar[int]
        line: int
        column: int
        def __init__(self, line: _Optional[int] = ..., column: _Optional[int] = ...) -> None: ...
    class Range(_message.Message):
        __slots__ = ("start", "end")
        START_FIELD_NUMBER: _ClassVar[int]
        END_FIELD_NUMBER: _ClassVar[int]
        start: Diagnostic.Position
        end: Diagnostic.Position
        def __init__(self, start: _Optional[_Union[Diagnostic.Position, _Mapping]] = ..., end: _Optional[_Union[Diagnostic.Position, _Mapping]] = ...) -> None: ...
    SEVERITY_FIELD_NUMBER: _ClassVar[int]
    RANGE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    severity: int
    range: Diagnostic.Range
    message: str
    source: str
    code: str
    def __init__(self, severity: _Optional[int] = ..., range: _Optional[_Union[Diagnostic.Range, _Mapping]] = ..., message: _Optional[str] = ..., source: _Optional[str] = ..., code: _Optional[str] = ...) -> None: ...

class DiagnosticsResult(_message.Message):
    __slots__ = ("success", "error", "rejected")
    class Success(_message.Message):
        __slots__ = ("path", "diagnostics", "total_diagnostics")
        PATH_FIELD_NUMBER: _ClassVar[int]
        DIAGNOSTICS_FIELD_NUMBER: _ClassVar[int]
        TOTAL_DIAGNOSTICS_FIELD_NUMBER: _ClassVar[int]
        path: str
        diagnostics: _containers.RepeatedCompositeFieldContainer[Diagnostic]
        total_diagnostics: int
        def __init__(self, path: _Optional[str] = ..., diagnostics: _Optional[_Iterable[_Union[Diagnostic, _Mapping]]] = ..., total_diagnostics: _Optional[int] = ...) -> None: ...
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    success: DiagnosticsResult.Success
    error: _common_pb2.PathReason
    rejected: _common_pb2.PathReason
    def __init__(self, success: _Optional[_Union[DiagnosticsResult.Success, _Mapping]] = ..., error: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ..., rejected: _Optional[_Union[_common_pb2.PathReason, _Mapping]] = ...) -> None: ...

class PiReadArgs(_message.Message):
    __slots__ = ("path", "offset", "limit")
    PATH_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    path: str
    offset: int
    limit: int
    def __init__(self, path: _Optional[str] = ..., offset: _Optional[int] = ..., limit: _Optional[int] = ...) -> None: ...

class PiEditArgs(_message.Message):
    __slots__ = ("path", "edits")
    class Replacement(_message.Message):
        __slots__ = ("old_text", "new_text")
        OLD_TEXT_FIELD_NUMBER: _ClassVar[int]
        NEW_TEXT_FIELD_NUMBER: _ClassVar[int]
        old_text: str
        new_text: str
        def __init__(self, old_text: _Optional[str] = ..., new_text: _Optional[str] = ...) -> None: ...
    PATH_FIELD_NUMBER: _ClassVar[int]
    EDITS_FIELD_NUMBER: _ClassVar[int]
    path: str
    edits: _containers.RepeatedCompositeFieldContainer[PiEditArgs.Replacement]
    def __init__(self, path: _Optional[str] = ..., edits: _Optional[_Iterable[_Union[PiEditArgs.Replacement, _Mapping]]] = ...) -> None: ...

class PiWriteArgs(_message.Message):
    __slots__ = ("path", "content")
    PATH_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    path: str
    content: str
    def __init__(self, path: _Optional[str] = ..., content: _Optional[str] = ...) -> None: ...

class PiGrepArgs(_message.Message):
    __slots__ = ("pattern", "path", "glob", "ignore_case", "literal", "context", "limit")
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    GLOB_FIELD_NUMBER: _ClassVar[int]
    IGNORE_CASE_FIELD_NUMBER: _ClassVar[int]
    LITERAL_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    pattern: str
    path: str
    glob: str
    ignore_case: bool
    literal: bool
    context: int
    limit: int
    def __init__(self, pattern: _Optional[str] = ..., path: _Optional[str] = ..., glob: _Optional[str] = ..., ignore_case: _Optional[bool] = ..., literal: _Optional[bool] = ..., context: _Optional[int] = ..., limit: _Optional[int] = ...) -> None: ...

class PiFindArgs(_message.Message):
    __slots__ = ("pattern", "path", "limit")
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    pattern: str
    path: str
    limit: int
    def __init__(self, pattern: _Optional[str] = ..., path: _Optional[str] = ..., limit: _Optional[int] = ...) -> None: ...

class PiLsArgs(_message.Message):
    __slots__ = ("path", "limit")
    PATH_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    path: str
    limit: int
    def __init__(self, path: _Optional[str] = ..., limit: _Optional[int] = ...) -> None: ...

class PiResult(_message.Message):
    __slots__ = ("success", "error", "rejected")
    class Truncation(_message.Message):
        __slots__ = ("truncated",)
        TRUNCATED_FIELD_NUMBER: _ClassVar[int]
        truncated: bool
        def __init__(self, truncated: _Optional[bool] = ...) -> None: ...
    class Success(_message.Message):
        __slots__ = ("output", "truncation")
        OUTPUT_FIELD_NUMBER: _ClassVar[int]
        TRUNCATION_FIELD_NUMBER: _ClassVar[int]
        output: str
        truncation: PiResult.Truncation
        def __init__(self, output: _Optional[str] = ..., truncation: _Optional[_Union[PiResult.Truncation, _Mapping]] = ...) -> None: ...
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    success: PiResult.Success
    error: _common_pb2.Reason
    rejected: _common_pb2.Reason
    def __init__(self, success: _Optional[_Union[PiResult.Success, _Mapping]] = ..., error: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ..., rejected: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...

class PiEditResult(_message.Message):
    __slots__ = ("success", "error", "rejected")
    class Success(_message.Message):
        __slots__ = ("output", "diff", "patch")
        OUTPUT_FIELD_NUMBER: _ClassVar[int]
        DIFF_FIELD_NUMBER: _ClassVar[int]
        PATCH_FIELD_NUMBER: _ClassVar[int]
        output: str
        diff: str
        patch: str
        def __init__(self, output: _Optional[str] = ..., diff: _Optional[str] = ..., patch: _Optional[str] = ...) -> None: ...
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    success: PiEditResult.Success
    error: _common_pb2.Reason
    rejected: _common_pb2.Reason
    def __init__(self, success: _Optional[_Union[PiEditResult.Success, _Mapping]] = ..., error: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ..., rejected: _Optional[_Union[_common_pb2.Reason, _Mapping]] = ...) -> None: ...
