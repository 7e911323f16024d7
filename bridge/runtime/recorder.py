"""Saves a run's frames as a scenario that the fake replays."""

from pathlib import Path

from bridge.model.requests import Run
from bridge.transport.call import Call


class Recorder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def watch(self, call: Call, run: Run, token: str) -> Call:
        raise NotImplementedError
