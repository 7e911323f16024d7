"""Samples to a Markdown table."""

import statistics
from collections.abc import Mapping, Sequence

OURS, FASTEST_PEER = "caret-bridge", "oh-my-pi"
_UNITS = {"ms": 1e3, "µs": 1e6, "MiB": 2**-20}


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def figure(samples: Sequence[float], unit: str) -> str:
    if not samples:
        return ""
    value = statistics.median(samples) * _UNITS[unit]
    return f"{value:,.{int(value < 20)}f}"


def ratio(samples: Mapping[str, Sequence[float]]) -> str:
    """Ours to the peer's, taken within each round. Bold where we lose."""
    pairs = zip(samples[OURS], samples[FASTEST_PEER], strict=True)
    middle = statistics.median(ours / theirs for ours, theirs in pairs)
    return f"**{middle:.2f}**" if round(middle, 2) > 1 else f"{middle:.2f}"
