"""The terms on which a command runs: its sandbox, its environment, and what it may ask for."""

from attrs import frozen

_EDITORS = (
    "EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "HGEDITOR", "JJ_EDITOR",
    "KUBE_EDITOR", "SVN_EDITOR", "npm_config_editor",
)  # fmt: skip
# Nobody is there to press a key. `true`, as an editor, accepts the text that it is given.
UNATTENDED = {"PAGER": "cat", "GIT_PAGER": "cat", "GIT_TERMINAL_PROMPT": "0"}
UNATTENDED |= dict.fromkeys(_EDITORS, "true")
# Vim, run by name, waits even with no input. It reads this where it finds no vimrc.
UNATTENDED["EXINIT"] = "if !has('nvim') | set noswapfile | exe 'au VimEnter * cquit' | endif"


@frozen(kw_only=True)
class Needs:
    """What the model says that a command needs. Only the user can grant it."""

    no_sandbox: bool = False
    network: bool = False
    writable: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()


class NoSandboxError(Exception):
    """No sandbox starts."""

    def __init__(self, causes: str) -> None:
        super().__init__(f"{causes} With no sandbox, each command is asked about as unconfined.")
        self.causes = causes
