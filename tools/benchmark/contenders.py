"""The backend, and the programs that are measured. Each speaks the bridge's JSON lines."""

import itertools
import json
import subprocess
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import trio
import trustme

from tests.support.host import clean_environment

_TOOL_RESULT = "One line of a file.\n" * 100


class Backend:
    def __init__(self, folder: Path) -> None:
        authority, pem = trustme.CA(), folder / "server.pem"
        self.ca_file = folder / "ca.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem)
        command = ["node", Path(__file__).with_name("backend.mjs"), pem]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        plain, secure = map(int, self._process.stdout.readline().split())
        self.urls = {False: f"http://127.0.0.1:{plain}", True: f"https://localhost:{secure}"}
        self.folder = folder

    def release(self) -> None:
        self._process.stdin.write(b"\n")
        self._process.stdin.flush()

    def close(self) -> None:
        self._process.communicate()


@dataclass
class Answer:
    """One request, and what has come of it so far."""

    count: int = 1
    size: int = 6
    interval_ms: int = 0
    hold: bool = False
    # Tool calls, among which the deltas are spread.
    calls: int = 0
    # More fields for the run.
    extra: dict = field(default_factory=dict)
    first_token_at: float = 0
    whole: trio.Event = field(default_factory=trio.Event)
    _pieces: list[str] = field(default_factory=list)
    _length: int = 0

    @property
    def prompt(self) -> str:
        shape = self.count, self.size, self.interval_ms, int(self.hold), self.calls
        # A peer may take equal openings for one conversation.
        return f"{uuid.uuid4()} BENCH {' '.join(map(str, shape))}"

    def add(self, text: str) -> None:
        if text:
            self.first_token_at = self.first_token_at or time.perf_counter()
            self._pieces.append(text)
            self._length += len(text)
        if self._length >= self.count * self.size:
            self.whole.set()

    def check(self) -> None:
        repeats = self.size // 6 + 1
        deltas = ((f"{n % 100_000:05}." * repeats)[: self.size] for n in range(self.count))
        # A client may part the text at a tool call.
        if "".join(self._pieces).replace("\n", "") != "".join(deltas):
            raise AssertionError(f"got {self._length} of {self.count * self.size} bytes, or others")


class _Lines:
    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def feed(self, data: bytes) -> Iterator[bytes]:
        *ends, rest = data.split(b"\n")
        for end in ends:
            yield b"".join([*self._pieces, end])
            self._pieces = []
        self._pieces.append(rest)


class Contender:
    def __init__(self, command: Sequence[object], backend: Backend, *, tls: bool) -> None:
        home = backend.folder / str(uuid.uuid4())
        home.mkdir()
        environment = clean_environment(
            home,
            CARET_BRIDGE_ENDPOINT=backend.urls[tls],
            CURSOR_API_URL=backend.urls[tls],
            SSL_CERT_FILE=backend.ca_file,
            NODE_EXTRA_CA_CERTS=backend.ca_file,
            # An installed peer would have its transpiled sources at hand.
            BUN_RUNTIME_TRANSPILER_CACHE_PATH=backend.folder / "bun",
        )
        self._popen = subprocess.Popen(
            list(map(str, command)), env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert json.loads(self._popen.stdout.readline())["type"] == "ready"
        self._ids = itertools.count()
        self._open: dict[int, tuple[Answer, trio.Event]] = {}

    def cpu_seconds(self) -> float:
        """Of all the process's threads. The clock's id is what clock_getcpuclockid(3) gives."""
        return time.clock_gettime(~self._popen.pid << 3 | 2)

    def rss_bytes(self) -> int:
        return psutil.Process(self._popen.pid).memory_info().rss

    def close(self) -> None:
        self._popen.kill()
        self._popen.communicate()

    def _send(self, **line: object) -> None:
        self._popen.stdin.write(json.dumps(line).encode() + b"\n")
        self._popen.stdin.flush()

    async def ask(self, answer: Answer) -> None:
        request_id, ended = next(self._ids), trio.Event()
        self._open[request_id] = answer, ended
        self._send(type="run", id=request_id, prompt=answer.prompt, **answer.extra)
        await ended.wait()

    async def serve(self) -> None:
        """Runs for as long as requests are made."""
        lines, stdout = _Lines(), self._popen.stdout
        while True:
            await trio.lowlevel.wait_readable(stdout)
            data = stdout.read1(2**20)
            assert data, "the process has gone"
            for event in map(json.loads, lines.feed(data)):
                match event:
                    case {"type": "text", "id": run}:
                        self._open[run][0].add(event["text"])
                    case {"type": "tool_call", "id": run, "call": call}:
                        self._send(type="tool_result", id=run, call=call, content=_TOOL_RESULT)
                    case {"type": "end", "id": run, "status": "completed"}:
                        self._open.pop(run)[1].set()
                    case _:
                        assert event["type"] == "started", event
