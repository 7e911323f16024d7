"""Prints the typed answers of tool loops. The argument maps each way to its prompt."""

import json
import sys

from pydantic import BaseModel
from pydantic_ai import Agent, NativeOutput


class Found(BaseModel):
    found: str
    count: int


def lookup(key: str) -> str:
    """Looks a key up."""
    return key.upper()


for name, prompt in json.loads(sys.argv[1]).items():
    model, _, way = name.partition(" ")
    output = NativeOutput(Found) if way == "native" else Found
    result = Agent(model, tools=[lookup], output_type=output).run_sync(prompt)
    print(json.dumps({"name": name, "answer": result.output.model_dump()}))
