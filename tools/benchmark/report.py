"""Samples to a Markdown table and a chart."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape

_UNITS = {"ms": 1e3, "µs": 1e6, "MiB": 2**-20}


@dataclass
class Row:
    title: str
    unit: str
    # The highest ratio to the peer that we aim at, by front.
    targets: dict[str, float]
    samples: dict[str, list[float]] = field(default_factory=dict)

    def ratios(self, front: str) -> list[float]:
        pairs = zip(self.samples[front], self.samples["peer"], strict=True)
        return [ours / theirs for ours, theirs in pairs]

    def value(self, name: str) -> str:
        value = statistics.median(self.samples[name]) * _UNITS[self.unit]
        return f"{value:,.{int(value < 100)}f} {self.unit}"


def spread(ratios: Sequence[float]) -> str:
    low, middle, high = min(ratios), statistics.median(ratios), max(ratios)
    digits = 3 if middle < 0.2 else 2
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def verdict(ratios: Sequence[float], target: float) -> str:
    return f"{target:g}: {'met' if statistics.median(ratios) <= target else '**missed**'}"


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def comparison(rows: Sequence[Row]) -> str:
    def cells(row: Row) -> list[str]:
        fronts = [(row.value(front), spread(row.ratios(front))) for front in ("http", "stdio")]
        verdicts = [
            f"{'' if front == 'http' else 'stdio '}{verdict(row.ratios(front), target)}"
            for front, target in row.targets.items()
        ]
        return [row.title, row.value("peer"), *fronts[0], *fronts[1], "; ".join(verdicts)]

    head = ["Measure", "Peer", "HTTP", "Ratio", "stdio", "Ratio", "Target ratio"]
    return table(head, [cells(row) for row in rows])


def chart(rows: Sequence[Row]) -> str:
    """Each ratio as a dot on a log scale, with its spread as a line."""
    left, width, top, step = 290, 440, 56, 30
    bottom = top + step * len(rows)
    colours = {"http": "#0b6bcb", "stdio": "#c2570c"}

    def x(ratio: float) -> float:
        return round(left + width * (math.log10(max(ratio, 0.005)) + 2.3) / 2.8, 1)

    def text(at: float, y: float, words: str, anchor: str = "middle", fill: str = "#222") -> str:
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}" fill="{fill}">{escape(words)}</text>'

    def line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
        return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="{colour}"/>'

    parts = [text(12, 24, "Cost as a share of the peer's (left is better)", "start")]
    for index, (name, colour) in enumerate(colours.items()):
        parts.append(text(left + 150 + 90 * index, 24, f"● {name}", "start", colour))
    for tick in (0.01, 0.03, 0.1, 0.3, 1, 3):
        parts.append(line(x(tick), top - 14, x(tick), bottom - 10, "#444" if tick == 1 else "#ddd"))
        parts.append(text(x(tick), bottom + 8, "peer" if tick == 1 else f"{tick:g}"))
    for index, row in enumerate(rows):
        parts.append(text(left - 10, top + step * index + 4, row.title, "end"))
        for offset, (front, colour) in zip((-4, 4), colours.items(), strict=True):
            ratios, y = row.ratios(front), top + step * index + offset
            parts.append(line(x(min(ratios)), y, x(max(ratios)), y, colour))
            middle = x(statistics.median(ratios))
            parts.append(f'<circle cx="{middle}" cy="{y}" r="4" fill="{colour}"/>')
    size = f'width="{left + width + 30}" height="{bottom + 24}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
