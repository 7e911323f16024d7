"""Keep .venv/ in step with requirements.lock, with nothing but the standard library."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = SCRIPTS / "python"
LOCK = ROOT / "requirements.lock"


def run(*command: str | Path) -> None:
    """Run a command at the project's root, and exit with its status if it fails."""
    status = subprocess.run(command, cwd=ROOT, check=False).returncode
    if status:
        sys.exit(status)


def prepare(*, development: bool) -> None:
    """Install the bridge in .venv/, with the test and lint tools if asked, unless it is there."""
    if sys.version_info < (3, 11):  # noqa: UP036 - this file is what an older Python meets first
        sys.exit("caret-bridge needs Python 3.11 or later.")
    inputs = bytes(ROOT) + LOCK.read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    digest = hashlib.sha256(inputs).hexdigest()
    stamp = VENV / ("development.stamp" if development else "runtime.stamp")
    # A development install has everything that a runtime install has.
    if any(it.exists() and it.read_text() == digest for it in (stamp, VENV / "development.stamp")):
        return
    print("Installing into .venv/ ...", file=sys.stderr, flush=True)
    if not (VENV / "pyvenv.cfg").exists() or not any(SCRIPTS.glob("pip*")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    run(*pip, "--requirement" if development else "--constraint", LOCK, "--editable", ROOT)
    stamp.write_text(digest)


if __name__ == "__main__":
    prepare(development=True)
