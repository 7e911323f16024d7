"""opencode retries an error whose body holds certain words or digits."""

import json

import pytest

from bridge.fronts.http.caller import Client
from bridge.fronts.http.dialects.chat import CHAT
from bridge.fronts.http.dialects.messages import MESSAGES
from bridge.fronts.http.dialects.responses import responses_dialect
from bridge.fronts.http.errors import problem_of
from bridge.fronts.http.stored import ResponseStore
from bridge.model.failure import Code, Failure

ID = "a503429b-2561-4bfd-ab24-3ea2687eb47e"


@pytest.mark.parametrize("dialect", [CHAT, MESSAGES, responses_dialect(ResponseStore())])
def test_a_random_id_cannot_make_opencode_retry_a_final_failure(dialect):
    failure = Failure(Code.QUOTA_EXCEEDED, "Used up.", request_id=ID)
    problem = problem_of(failure, Client.OPENCODE, dialect.quota_status)
    assert "503" not in json.dumps(dialect.error_body(problem))
    assert problem.headers["request-id"] == ID
