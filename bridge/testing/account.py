"""What an account or a model refuses, through no fault of the client's."""

import fnmatch
import re

from bridge.testing.call import Call
from bridge.testing.rules import RefusalError
from bridge.testing.tool_schemas import has_combinator

_EFFORT_SUFFIX = re.compile(r"-(none|minimal|low|medium|high|xhigh|max)(-fast)?$")


def check_model(call: Call) -> None:
    service, model = call.service, call.request.model
    has_effort = bool(call.record.params.keys() & {"effort", "reasoning"})
    unknown = service.models is not None and not any(
        fnmatch.fnmatchcase(model, pattern) for pattern in service.models
    )
    wrong_form = (service.model_form == "listed" and has_effort) or (
        service.model_form == "base" and _EFFORT_SUFFIX.search(model)
    )
    if unknown or wrong_form:
        raise RefusalError("not_found", f"Model not found: {model}")


def check_schemas(call: Call) -> None:
    tools = call.request.tools.values()
    if call.service.refuse_combinators and any(has_combinator(t.input_schema) for t in tools):
        # As reported from the service, the error names neither the tool nor the keyword.
        raise RefusalError("resource_exhausted", "Error")
