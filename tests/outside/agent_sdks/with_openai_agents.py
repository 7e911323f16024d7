"""Prints the typed answers of tool loops. The argument maps each way to its prompt."""

import asyncio
import json
import sys

from agents import Agent, Runner, function_tool
from pydantic import BaseModel


class Found(BaseModel):
    found: str
    count: int


@function_tool
def lookup(key: str) -> str:
    """Looks a key up."""
    return key.upper()


async def main():
    agent = Agent(name="Finder", model="auto", tools=[lookup], output_type=Found)
    for name, prompt in json.loads(sys.argv[1]).items():
        if name == "stream":
            result = Runner.run_streamed(agent, prompt)
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(agent, prompt, auto_previous_response_id=name == "stored")
        print(json.dumps({"name": name, "answer": result.final_output.model_dump()}))


asyncio.run(main())
