"""Turns a run's usage into that of each response. Clients compact by it, so it is never a sum."""

from bridge.fronts.http.pieces import Tokens
from bridge.model.events import Usage


class Meter:
    def __init__(self) -> None:
        self._reported_output = 0
        self._steps = 0
        # The service's last figure for the context, and our estimate at that time.
        self._measured = self._estimated_then = 0

    def observe(self, usage: Usage | None, estimated_input: int) -> None:
        if usage and usage.context_tokens and usage.context_tokens != self._measured:
            self._measured, self._estimated_then = usage.context_tokens, estimated_input

    def step(self, usage: Usage | None, estimated_input: int, estimated_output: int) -> Tokens:
        self.observe(usage, estimated_input)
        usage = usage or Usage()
        # Between checkpoints the tool results still make the context grow.
        context = self._measured + max(estimated_input - self._estimated_then, 0)
        counted = (usage.output_tokens or 0) - self._reported_output
        output = counted if counted > 0 else estimated_output
        self._reported_output += output
        self._steps += 1
        # These two are totals of the whole run, and say nothing about one step of several.
        if self._steps > 1:
            return Tokens(context, output)
        cached, reasoning = usage.cache_read_tokens or 0, usage.reasoning_tokens or 0
        return Tokens(context, output, min(cached, context), min(reasoning, output))
