"""Stop sequences, which the service does not know, applied to the text on its way out."""

from collections.abc import Sequence


class StopFilter:
    def __init__(self, sequences: Sequence[str]) -> None:
        self._sequences = sequences
        self._held = ""
        self.found: str | None = None

    def feed(self, text: str) -> str:
        """The text that is sure to come before any stop sequence."""
        if not self._sequences:
            return text
        text = self.flush() + text
        if hits := [(text.find(stop), stop) for stop in self._sequences if stop in text]:
            # The first to be complete, as where the text comes in smaller deltas.
            start, self.found = min(hits, key=lambda hit: (hit[0] + len(hit[1]), hit[0]))
            return text[:start]
        for start in range(max(len(text) - max(map(len, self._sequences)), 0), len(text)):
            if any(stop.startswith(text[start:]) for stop in self._sequences):
                self._held = text[start:]
                return text[:start]
        return text

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held
