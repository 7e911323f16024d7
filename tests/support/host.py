"""A host for the tests and tools: it drives the real command, and checks every line it gets."""

import json
import os
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from tests.support.line_schema import check_line
from tests.support.result_schema import check_result

WINDOWS = sys.platform == "win32"
COMMAND = str(Path(sys.executable).with_name("caret-bridge.exe" if WINDOWS else "caret-bridge"))
TOKEN = "test-token-0123456789"
# Wide, since CI machines are busy. No passing test waits this long.
PATIENCE = 60
# Nothing listens there, so a test that sets no endpoint still stays on loopback.
NOWHERE = "http://127.0.0.1:9"


def clean_environment(home, **variables):
    """A throw-away home, and none of the developer's credentials, proxies or settings."""
    kept = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    defaults = {
        "HOME": str(home),
        "XDG_CONFIG_HOME": str(Path(home) / ".config"),
        "CARET_BRIDGE_STATE_DIR": str(Path(home) / "state"),
        "CARET_BRIDGE_ENDPOINT": NOWHERE,
        "CARET_BRIDGE_CLOUD_ENDPOINT": NOWHERE,
        # So that the real program is never found, which would call the real service.
        "CURSOR_SDK_BRIDGE_BIN": str(Path(home) / "no-sdk-bridge"),
        "CARET_BRIDGE_RETRY_DELAY": "0.01",
        # On a busy machine the usual second could pass before the fake ends its stream.
        "CARET_BRIDGE_END_GRACE": "6",
        "CURSOR_ACCESS_TOKEN": TOKEN,
    }
    if WINDOWS:
        defaults |= {"USERPROFILE": home, "TEMP": os.environ["TEMP"]}
        folders = ("APPDATA", "LOCALAPPDATA", "WIN_PD_OVERRIDE_LOCAL_APPDATA")
        defaults |= dict.fromkeys(folders, defaults["XDG_CONFIG_HOME"])
    merged = kept | defaults | variables
    return {name: str(value) for name, value in merged.items() if value is not None}


def _check(line):
    check_line(json.loads(line))


# Validation is slow, and most short lines come again in other tests.
_check_once = lru_cache(maxsize=10_000)(_check)


def parse_line(line):
    assert line.isascii(), line[:200]
    assert line.endswith(b"}\n"), line[-200:]
    (_check if len(line) > 1000 else _check_once)(line)
    return json.loads(line)


class Transcript(list):
    """The events of one request, the last of which is its end."""

    def of_type(self, kind):
        return [event for event in self if event["type"] == kind]

    @property
    def end(self):
        assert self.of_type("end") == self[-1:]
        return self[-1]

    @property
    def outcome(self):
        """`completed`, `cancelled`, or the error's code."""
        return self.end["error"]["code"] if "error" in self.end else self.end["status"]

    @property
    def text(self):
        return "".join(event["text"] for event in self.of_type("text"))

    @property
    def thinking(self):
        return "".join(event["text"] for event in self.of_type("thinking"))

    @property
    def notices(self):
        return [event["code"] for event in self.of_type("notice")]


class Piped:
    """A process of the command, whose lines a thread collects."""

    def __init__(self, arguments, environment, command=(COMMAND,), **popen_options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(
            [*command, *map(str, arguments)], env=environment, **(pipes | popen_options)
        )
        # Clear it to play a host that has stopped reading.
        self.reading = threading.Event()
        self.reading.set()
        self._lines = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        while self.reading.wait() and (line := self.process.stdout.readline()):
            self._lines.put(line)
        self._lines.put(b"")

    def next_line(self):
        if line := self._lines.get(timeout=PATIENCE):
            return line
        self._lines.put(b"")
        raise EOFError(f"the bridge exited: {self.process.stderr and self.process.stderr.read()}")

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def wait(self):
        return self.process.wait(PATIENCE)

    def close(self):
        """End its input, wait for its exit, and give what it wrote on stderr."""
        self.reading.set()
        with suppress(OSError):
            self.process.stdin.close()
        try:
            self.wait()
        finally:
            self.process.kill()
        self._reader.join(PATIENCE)
        self.process.stdout.close()
        if self.process.stderr is None or self.process.stderr.closed:
            return b""
        with self.process.stderr as stderr:
            return stderr.read()


class Host(Piped):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._skipped = []
        self._next_id = 0
        self._kinds = {}
        self.ready = self.next_event()

    def send(self, kind, request_id=None, **fields):
        named = {} if request_id is None else {"id": request_id}
        self.write(json.dumps({"type": kind, **named, **fields}).encode() + b"\n")

    def next_event(self, wanted=lambda event: True):
        """The first event that is wanted. Others stay, in order, for later calls."""
        for index, event in enumerate(self._skipped):
            if wanted(event):
                return self._skipped.pop(index)
        while not wanted(event := parse_line(self.next_line())):
            self._skipped.append(event)
        if event["type"] == "end":
            check_result(self._kinds.pop(event["id"], None), event)
        return event

    def put_back(self, event):
        self._skipped.insert(0, event)

    def expect(self, kind, request_id=None):
        """The next event of this type. Fails at once if the request ends without one."""
        event = self.next_event(
            lambda event: (
                event["type"] in (kind, "end") and event.get("id") == request_id
                if request_id is not None
                else event["type"] == kind
            )
        )
        assert event["type"] == kind, event
        return event

    def finish(self, request_id, on_call=None):
        """The request's remaining events. `on_call(event)` gives a tool's content."""
        events = Transcript()
        while not events or events[-1]["type"] != "end":
            event = self.next_event(lambda event: event.get("id") == request_id)
            events.append(event)
            if event["type"] == "tool_call" and on_call:
                self.send("tool_result", request_id, call=event["call"], content=on_call(event))
        return events

    def start(self, kind="run", **fields):
        self._next_id += 1
        self._kinds[f"r{self._next_id}"] = kind
        self.send(kind, f"r{self._next_id}", **fields)
        return f"r{self._next_id}"

    def request(self, kind, **fields):
        return self.finish(self.start(kind, **fields))

    def run(self, prompt="hi", on_call=None, **fields):
        return self.finish(self.start("run", prompt=prompt, **fields), on_call)

    def stats(self):
        return self.request("stats").end["result"]

    def rest(self):
        """Every event up to the process's exit that no other call has taken."""
        events = []
        with suppress(EOFError):
            while True:
                events.append(self.next_event())
        return events

    def close(self):
        """Shut the bridge down, and give what it wrote on stderr."""
        self.reading.set()
        with suppress(OSError, ValueError):
            self.send("shutdown")
        return super().close()
