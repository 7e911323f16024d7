"""Finds the folder in which a client works, and keeps the scenarios out of a user's own."""

import re
from contextlib import suppress
from pathlib import Path

import attrs

from bridge.pb.run_pb2 import AgentServerMessage
from bridge.testing.call import RunCall

_CHANGES_FILES = re.compile(r"write|edit|delete|shell|bash")


@attrs.define
class Workspaces:
    """Of one trial. `folder` holds the command's working folder, and its temporary files."""

    folder: Path
    # The user's own folder that the client named, if a call was held back for that.
    spared: Path | None = None

    def _named(self, runs: list[RunCall]) -> Path | None:
        named = (run.record.environment.get("workspace_paths") or () for run in runs)
        path = next((each for paths in named for each in paths), self.folder / "workspace")
        with suppress(OSError, TypeError, ValueError, RuntimeError):
            return Path(path).resolve(strict=True)
        return None

    def to_check(self, runs: list[RunCall]) -> Path | None:
        """Return the client's workspace, unless it is gone or other runs may share it."""
        found = self._named(runs)
        return found if found and found.is_relative_to(self.folder) else None

    def may_ask(self, run: RunCall, message: AgentServerMessage) -> bool:
        if not _CHANGES_FILES.search(message.exec_server_message.WhichOneof("message") or ""):
            return True
        if (found := self._named([run])) and not found.is_relative_to(self.folder):
            with suppress(OSError):
                if any(not each.name.startswith("conform-") for each in found.iterdir()):
                    self.spared = found
        return self.spared is None
