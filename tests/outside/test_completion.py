"""Tab, pressed in the real shells."""

import os
from pathlib import Path

import pytest

from tests.support.host import COMMAND, clean_environment
from tests.support.terminal import at_a_terminal

pytestmark = pytest.mark.outside

# How each starts, loads the script, and then gets a stand-in that prints the completed line.
_STAND_IN = """caret-bridge() { if [ "$1" = completion ]; then command caret-bridge "$@"; \
else echo "GOT"":$*:""END"; fi; }"""
SHELLS = {
    "bash --norc": f'eval "$(caret-bridge completion bash)"; {_STAND_IN}',
    "zsh -f": "autoload compinit; compinit -uD; "
    f'eval "$(caret-bridge completion zsh)"; {_STAND_IN}',
    "fish --no-config": "caret-bridge completion fish | source; function caret-bridge; "
    'if test "$argv[1]" = completion; command caret-bridge $argv; '
    'else; echo "GOT"":$argv:""END"; end; end',
}
COMPLETED = {
    "conv": "conversations",
    "--fake -m ask conversations exp": "--fake -m ask conversations export",
    "ask --conti": "ask --continue",
    "ask --mode=pl": "ask --mode=plan",
    "ask --allow read,wr": "ask --allow read,write",
    "ask -c --file my": "ask -c --file my notes.txt",
    "ask --workspace=": "ask --workspace=source",
    "launch cod": "launch codex",
    "models --allow-h": "models --allow-h",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_values_and_paths(shell, tmp_path):
    (folder := tmp_path / "work").mkdir()
    (folder / "source").mkdir()
    (folder / "my notes.txt").touch()
    path = f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"
    environment = clean_environment(tmp_path, PATH=path, TERM="dumb")
    with at_a_terminal(*shell.split(), env=environment, cwd=folder) as terminal:
        terminal.type(f'{SHELLS[shell]}; echo "LOA""DED"\n')
        terminal.until("LOADED")
        for typed, wanted in COMPLETED.items():
            terminal.type(f"caret-bridge {typed}\t\n")
            terminal.until("GOT:")
            assert terminal.until(":END").removesuffix(":END").rstrip("/") == wanted
