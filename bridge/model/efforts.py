"""Listed ids spell the effort, and then the fast tier, into the id."""

import re

# "max" here is an effort.
_SUFFIXED = r"(.+?)-(none|minimal|low|medium|high|xhigh|extra-high|max)(-fast)?"


def split_effort(model: str) -> tuple[str, str, bool] | None:
    """The base id, the effort, and whether the tier is fast. None if the id names no effort."""
    found = re.fullmatch(_SUFFIXED, model)
    return (found[1], found[2], bool(found[3])) if found else None
