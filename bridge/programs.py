"""The one way to start a program of our own, whether the bridge is installed or a built folder.

A built folder has no Python to call: its command takes `--own-program NAME` instead. Installed,
Python runs this file as a script. It imports only the standard library.
"""

import sys
from pathlib import Path
from typing import Literal

# Whether this is the folder that tools/build.py makes.
IS_BUILT: bool = getattr(sys, "frozen", False)
FLAG = "--own-program"
Name = Literal["search", "landlock", "keeper", "fake-sdk"]
_MODULES = {
    "search": "bridge.builtin_tools.search.plain_search",
    "landlock": "bridge.builtin_tools.sandbox.landlock",
    "keeper": "bridge.testing.conform.keeper",
    "fake-sdk": "bridge.testing.sdk.__main__",
}
# These start sooner without site-packages, which they do not need.
_STANDARD_LIBRARY_ONLY = ("landlock", "keeper")


def own_program(name: Name) -> list[str]:
    """Return the command that starts a program. It needs no variable, and works in any folder."""
    if IS_BUILT:
        return [sys.executable, FLAG, name]
    # Isolated, so that no module of the workspace's is imported.
    flags = ["-I", "-S"] if name in _STANDARD_LIBRARY_ONLY else ["-I"]
    return [sys.executable, *flags, __file__, name]


def command_folder() -> str:
    """Return the folder that holds the `caret-bridge` command."""
    import sysconfig

    return str(Path(sys.executable).parent) if IS_BUILT else sysconfig.get_path("scripts")


def run_own_program() -> None:
    """Become the program that the first argument names, with the remaining arguments."""
    import runpy

    if len(sys.argv) < 2 or sys.argv[1] not in _MODULES:
        sys.exit(f"caret-bridge: {FLAG} is for the bridge's own use.")
    runpy.run_module(_MODULES[sys.argv.pop(1)], run_name="__main__")


if __name__ == "__main__":
    # The flags above can leave this package off the path, as after `pip install --user`.
    sys.path.append(str(Path(__file__).parent.parent))
    run_own_program()
