"""JSON-RPC's errors, with the codes that ACP adds."""

from enum import IntEnum

from bridge.model.content import JsonObject
from bridge.model.failure import Code, failure_from, first_error
from bridge.model.json_text import to_json


class RpcCode(IntEnum):
    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    CANCELLED = -32800
    AUTH_REQUIRED = -32000
    NOT_FOUND = -32002


_CODES = {
    Code.INVALID_REQUEST: RpcCode.INVALID_PARAMS,
    Code.NOT_FOUND: RpcCode.NOT_FOUND,
    Code.UNAUTHENTICATED: RpcCode.AUTH_REQUIRED,
}


class RpcError(Exception):
    """One of ours that no Failure stands behind, or the client's answer to a request."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def cancelled() -> RpcError:
    return RpcError(RpcCode.CANCELLED, "The request was cancelled.")


def error_object(error: BaseException) -> JsonObject:
    error = first_error(error)
    if isinstance(error, RpcError):
        return {"code": error.code, "message": str(error)}
    failure = failure_from(error)
    code = _CODES.get(failure.code, RpcCode.INTERNAL_ERROR)
    return {"code": code, "message": failure.message, "data": to_json(failure)}
