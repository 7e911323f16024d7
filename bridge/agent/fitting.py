"""Brings a transcript within the service's replay limits, and loses the least first.

Folding old steps into one root loses nothing. Then go images, the middles of long tool results
and arguments, the middle of a message that would crowd out the rest, and the oldest messages.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from attrs import evolve

from bridge.agent.roots import Step, encode, folded, parts_of, roots_of
from bridge.model.content import AssistantMessage, Content, ImagePart, TextPart, images_of, text_of

# Steps are folded so many at a time, which keeps the roots the same for some turns.
_FOLD_BLOCK = 16
# No text is cut to fewer characters than this.
_SHORTEST_CUT = 1000
_NO_IMAGE = TextPart("[An image was left out here.]")

_Cutter = Callable[[Step, int], Step]


def cut(text: str, length: int) -> str:
    mark = f"\n[{len(text) - length} characters were left out here.]\n"
    if len(text) <= length + len(mark):
        return text
    return text[: length - length // 2] + mark + text[len(text) - length // 2 :]


def _cut_content(content: Content, length: int) -> Content:
    text = text_of(content)
    shorter = cut(text, length)
    return content if shorter == text else (TextPart(shorter), *images_of(content))


def _cut_strings(value: Any, length: int) -> Any:
    if isinstance(value, dict):
        return {key: _cut_strings(item, length) for key, item in value.items()}
    if isinstance(value, list):
        return [_cut_strings(item, length) for item in value]
    return cut(value, length) if isinstance(value, str) else value


def _cut_tools(step: Step, length: int) -> Step:
    if not isinstance(step.message, AssistantMessage):
        return step
    calls = [
        evolve(call, arguments=_cut_strings(call.arguments, length))
        for call in step.message.tool_calls
    ]
    results = [evolve(one, content=_cut_content(one.content, length)) for one in step.results]
    return Step(evolve(step.message, tool_calls=tuple(calls)), tuple(results))


def _cut_all(step: Step, length: int) -> Step:
    step = _cut_tools(step, length)
    content = _cut_content(step.message.content, length)
    return Step(evolve(step.message, content=content), step.results)


def _without(step: Step, image: ImagePart) -> Step:
    def rest(content: Content) -> Content:
        return tuple(_NO_IMAGE if part is image else part for part in content)

    results = tuple(evolve(one, content=rest(one.content)) for one in step.results)
    return Step(evolve(step.message, content=rest(step.message.content)), results)


class Fitting:
    """Of `steps`, the first `dropped` are left out, and the rest before `fold` are folded."""

    def __init__(self, steps: Sequence[Step], *, roots: int, room: int) -> None:
        self.steps = list(steps)
        self.dropped = 0
        self._room = room
        self._images = 0
        self._shortened: dict[int, str] = {}
        self._drop_hopeless_images()
        self.fold = self._fold_needed(roots)
        self._costs = [self._cost(index, step) for index, step in enumerate(self.steps)]
        self._excess = sum(self._costs) - room
        self._drop_images()
        self._shorten_old_tools()
        self._fold_if_that_is_enough()
        self._shorten_giants()
        self._drop_oldest()

    @property
    def losses(self) -> list[str]:
        """What is missing, in words."""
        counts = Counter(what for index, what in self._shortened.items() if index >= self.dropped)
        messages = sum(1 + len(step.results) for step in self.steps[: self.dropped])
        losses = [
            (self._images, "{} image{}"),
            (counts["tools"], "the middle of long tool results or arguments in {} step{}"),
            (counts["text"], "the middle of {} long message{}"),
            (messages, "the oldest {} message{}"),
        ]
        return [words.format(count, "s" * (count > 1)) for count, words in losses if count]

    def _fold_needed(self, roots: int) -> int:
        counts = [len(roots_of(step)) for step in self.steps]
        fold, total = 0, sum(counts)
        while total > roots:
            total -= counts[fold]
            fold += 1
        return max(fold, min(fold + -fold % _FOLD_BLOCK, len(counts) - _FOLD_BLOCK))

    def _cost(self, index: int, step: Step) -> int:
        if index < self.fold:
            return len(encode(parts_of(folded(step)))) - len("[")
        return sum(map(len, roots_of(step)))

    def _replace(self, index: int, step: Step) -> None:
        cost = self._cost(index, step)
        self._excess += cost - self._costs[index]
        self.steps[index], self._costs[index] = step, cost

    def _drop_hopeless_images(self) -> None:
        for index, step in enumerate(self.steps):
            for image in step.images:
                if len(image.data) * 4 // 3 > self._room:
                    self.steps[index] = _without(self.steps[index], image)
                    self._images += 1

    def _drop_images(self) -> None:
        for index, step in enumerate(self.steps):
            for image in step.images:
                if self._excess > 0:
                    self._replace(index, _without(self.steps[index], image))
                    self._images += 1

    def _shorten(self, index: int, cutter: _Cutter, target: int, what: str) -> None:
        """Cut no more than it takes to cost `target`, or as far as is allowed."""
        step = self.steps[index]

        def cost(length: int) -> int:
            return self._cost(index, cutter(step, length))

        length = _SHORTEST_CUT
        if cost(length) < target:
            lengths = range(length, max(target, length + 1), 64)
            length = lengths[bisect_right(lengths, target, key=cost) - 1]
        if (shorter := cutter(step, length)) != step:
            self._replace(index, shorter)
            self._shortened[index] = what

    def _shorten_old_tools(self) -> None:
        for index, step in enumerate(self.steps[:-1]):
            if self._excess > 0 and step.results:
                self._shorten(index, _cut_tools, self._costs[index] - self._excess, "tools")

    def _fold_if_that_is_enough(self) -> None:
        if self._excess > 0:
            before, self.fold = self.fold, max(self.fold, len(self.steps) - 1)
            costs = [self._cost(index, step) for index, step in enumerate(self.steps)]
            if sum(costs) <= self._room:
                self._costs, self._excess = costs, sum(costs) - self._room
            else:
                self.fold = before

    def _shorten_giants(self) -> None:
        share = self._room // 2
        for index, step in enumerate(self.steps):
            if self._excess > 0 and self._costs[index] > share:
                target = max(share, self._costs[index] - self._excess)
                self._shorten(index, _cut_all, target, "tools" if step.results else "text")

    def _drop_oldest(self) -> None:
        while self._excess > 0:
            index = self.dropped
            if (target := self._costs[index] - self._excess) > _SHORTEST_CUT:
                self._shorten(index, _cut_all, target, "text")
            if self._excess > 0:
                self._excess -= self._costs[index]
                self.dropped += 1
