"""Has the client read, write and run, where it offers to: only it sees unsaved buffers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import trio

from bridge.fronts.acp.rpc import RpcCode, RpcError
from bridge.fronts.acp.session import AcpSession
from bridge.fronts.shared.fields import Field
from bridge.model.editor import Editor
from bridge.model.failure import FailureError
from bridge.model.limits import KIB
from bridge.model.outcomes import Exited, ToolError, signed_code
from bridge.system.awake import move_on_after_awake

# The time for an answer that needs no person and runs no command.
_ANSWER_SECONDS = 60
_OUTPUT_BYTES = 256 * KIB


@contextmanager
def _as_tool_error(verb: str) -> Iterator[None]:
    try:
        yield
    except (RpcError, FailureError) as error:
        raise ToolError(f"The editor could not {verb}: {error}") from None


class ClientEditor:
    """Carries out one run's reads, writes and commands in the client. The run's job keeps it."""

    def __init__(self, session: AcpSession, on_terminal: Callable[[str, str], None]) -> None:
        """`on_terminal` gets a call's id, and then its terminal's."""
        self._session = session
        self._on_terminal = on_terminal

    def offered(self) -> Editor:
        offers = self._session.offers
        has_terminal = offers.terminal and self._session.defaults.client_terminal
        return Editor(
            read_text=self._read if offers.reads else None,
            shares=self._shares if offers.reads else None,
            write_text=self._write if offers.writes else None,
            run_command=self._run if has_terminal else None,
        )

    async def _ask(
        self, method: str, if_late: Callable[[Field], None] | None = None, **params: object
    ) -> Field:
        params["sessionId"] = self._session.id
        with trio.move_on_after(_ANSWER_SECONDS):
            return await self._session.peer.ask(method, params, if_late)
        raise ToolError(f"The editor did not answer {method} within {_ANSWER_SECONDS} s.")

    async def _read(self, path: str) -> str | None:
        with _as_tool_error("read the file"):
            try:
                return (await self._ask("fs/read_text_file", path=path))["content"].read(str)
            except RpcError as error:
                # Any other refusal stands, since it can be how the client keeps a file private.
                if error.code != RpcCode.NOT_FOUND:
                    raise
                return None

    async def _shares(self, path: str) -> bool:
        """Whether the client would give this file. ACP lists no private files, so we ask."""
        try:
            await self._ask("fs/read_text_file", path=path, line=1, limit=1)
        except RpcError as error:
            return error.code == RpcCode.NOT_FOUND
        return True

    async def _write(self, path: str, text: str) -> None:
        with _as_tool_error("write the file"):
            await self._ask("fs/write_text_file", path=path, content=text)

    def _release(self, created: Field, *, running: bool = True) -> None:
        params = {"sessionId": self._session.id, "terminalId": created["terminalId"].read(str)}
        if running:
            self._session.peer.tell("terminal/kill", params)
        self._session.peer.tell("terminal/release", params)

    async def _run(
        self,
        *,
        call: str,
        command: list[str],
        cwd: str,
        variables: Mapping[str, str],
        seconds: float,
    ) -> Exited:
        running = True
        with _as_tool_error("run the command"):
            created = await self._ask(
                "terminal/create",
                self._release,
                command=command[0],
                args=command[1:],
                cwd=cwd,
                env=[{"name": name, "value": value} for name, value in variables.items()],
                outputByteLimit=_OUTPUT_BYTES,
            )
            terminal = created["terminalId"].read(str)
            named = {"sessionId": self._session.id, "terminalId": terminal}
            try:
                self._on_terminal(call, terminal)
                status = Field(None)
                async with move_on_after_awake(seconds) as waiting:
                    status = await self._session.peer.ask("terminal/wait_for_exit", named)
                # The spec's recipe for a timeout: a killed terminal still gives its output.
                if waiting.cancelled_caught:
                    await self._ask("terminal/kill", terminalId=terminal)
                running = False
                output = await self._ask("terminal/output", terminalId=terminal)
            finally:
                self._release(created, running=running)
            text = output["output"].read(str)
            is_cut = output["truncated"].read(bool, False) or len(text) > _OUTPUT_BYTES
            return Exited(
                ("[The start of the output is cut.]\n" if is_cut else "") + text[-_OUTPUT_BYTES:],
                code=signed_code(status["exitCode"].read(int, -1)),
                signal=status["signal"].read(str, ""),
                truncated=is_cut,
                timed_out=waiting.cancelled_caught,
                seconds=seconds if waiting.cancelled_caught else 0,
            )
