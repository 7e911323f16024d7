"""What the programs of one launcher have seen: each appends to one file, which outlives them."""

import itertools
import json
from pathlib import Path
from typing import Any

import filelock

from bridge.testing.report import Ledger, RefusalError, clip

JOURNAL = "journal.jsonl"


def _lock(folder: Path, child: int) -> filelock.BaseFileLock:
    """Return the lock that a program holds while it lives, however it comes to die."""
    return filelock.FileLock(folder / f"child-{child}" / "alive")


class Journal(Ledger):
    """The writing end, for one program. It takes the next number in the launcher's folder."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        for number in itertools.count(1):
            try:
                (folder / f"child-{number}").mkdir()
                break
            except FileExistsError:
                continue
        self.child = number
        self._alive = _lock(folder, self.child)
        self._alive.acquire()
        path = folder / JOURNAL
        self._file = path.open("ab", buffering=0) if path.exists() else None

    def write(self, kind: str, **fields: Any) -> None:
        if self._file:
            entry = [kind, clip(fields) | {"child": self.child}]
            self._file.write(json.dumps(entry).encode() + b"\n")

    def note(self, kind: str, rule: str, message: str, run: int | None = None) -> None:
        self.write(kind, rule=rule, message=message[:500], run=run)

    def violation(self, rule: str, message: str, run: int | None = None) -> RefusalError:
        """Note a broken rule, and return the error with which to fail the call or the run."""
        self.note("violations", rule, message, run)
        return RefusalError("invalid_argument", f"{message} (fake SDK Bridge, rule {rule})")


def _is_alive(folder: Path, child: int) -> bool:
    try:
        with _lock(folder, child).acquire(blocking=False):
            return False
    except filelock.Timeout:
        return True


def read_report(folder: Path) -> dict[str, Any]:
    """Return what the programs of the launcher in `folder` have seen so far.

    `open` counts the programs that live, and their agents and runs that are open. `stored_agents`
    are the ids of those that were created and never deleted.
    """
    kinds = ("children", "requests", "late_callbacks", "violations", "warnings")
    lists: dict[str, list[Any]] = {kind: [] for kind in kinds}
    agents: dict[str, Any] = {}
    runs: dict[tuple[int, int], Any] = {}
    # The last piece is empty, or a line that is being written.
    for line in (folder / JOURNAL).read_bytes().split(b"\n")[:-1]:
        kind, entry = json.loads(line)
        if kind == "agent":
            agents.setdefault(entry["id"], {}).update(entry)
        elif kind == "run":
            runs.setdefault((entry["child"], entry["number"]), {"tool_results": []}).update(entry)
        elif kind == "tool_result":
            runs[entry.pop("child"), entry.pop("run")]["tool_results"].append(entry)
        else:
            lists[kind].append(entry)
    for child in lists["children"]:
        child["alive"] = _is_alive(folder, child["child"])
    alive = {child["child"] for child in lists["children"] if child["alive"]}
    return {
        "open": {
            "children": len(alive),
            "agents": sum(a["state"] == "open" and a["child"] in alive for a in agents.values()),
            "runs": sum(r["status"] == "RUNNING" and r["child"] in alive for r in runs.values()),
        },
        "stored_agents": [name for name, one in agents.items() if one["state"] != "deleted"],
        **lists,
        "agents": list(agents.values()),
        "runs": list(runs.values()),
    }
