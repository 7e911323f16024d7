"""Seeded and quick by default. `tools/fuzz.py` sets FUZZ_SCALE for a long, random search."""

import os

from hypothesis import HealthCheck, Phase, settings

_SCALE = int(os.environ.get("FUZZ_SCALE", 0))


def budget(examples, **more):
    return settings(
        max_examples=examples * (_SCALE or 1),
        derandomize=not _SCALE,
        # Shrinking a whole simulation takes minutes, so only the long search does it.
        phases=[Phase.explicit, Phase.generate, *([Phase.shrink] if _SCALE else [])],
        database=None,
        deadline=None,
        print_blob=True,
        suppress_health_check=list(HealthCheck),
        **more,
    )
