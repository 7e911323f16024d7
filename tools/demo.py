"""Show a streamed turn with a tool call, against the embedded fake. It is a whole host, too."""

import json
import subprocess
import sys

from environment import SCRIPTS, prepare

WEATHER = {
    "name": "weather",
    "description": "The weather in a city now",
    "input_schema": {
        "type": "object",
        "properties": {"city": {"type": "string", "examples": ["Oslo"]}},
        "required": ["city"],
    },
}


def main() -> int:
    prepare(development=False)
    command = [SCRIPTS / "caret-bridge", "--fake"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bridge:

        def send(**message: object) -> None:
            line = json.dumps(message, separators=(",", ":"))
            print(">", line, flush=True)
            bridge.stdin.write(line.encode() + b"\n")
            bridge.stdin.flush()

        for line in bridge.stdout:
            print("<", line.decode(), end="", flush=True)
            event = json.loads(line)
            if event["type"] == "ready":
                send(type="run", id=1, prompt="Weather in Oslo?", tools=[WEATHER])
            elif event["type"] == "tool_call":
                send(type="tool_result", id=1, call=event["call"], content="3 C, snow")
            elif event["type"] == "end":
                send(type="shutdown")
                return 0 if event["status"] == "completed" else 1
    return 1


if __name__ == "__main__":
    sys.exit(main())
