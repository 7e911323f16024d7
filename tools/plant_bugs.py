"""Plant lifecycle bugs, one at a time, in a temporary copy, and show that a test catches each."""

import argparse
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

from environment import ROOT
from plantings import PLANTINGS, Planting

_TESTS_FAILED = 1


def _copy_project(folder: Path) -> Path:
    """Gives a Python whose `bridge`, and whose caret-bridge command, are those of the copy."""
    for name in ("bridge", "tests", "tools"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("node_modules"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    home = folder / ".venv"
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    (packages / "copy.pth").write_text(f"{folder}\n{sysconfig.get_path('purelib')}\n")
    python, command = home / "bin" / "python", home / "bin" / "caret-bridge"
    command.write_text(f"#!{python}\nfrom bridge.cli.main import main\nraise SystemExit(main())\n")
    command.chmod(0o755)
    return python


def _pytest(python: Path, folder: Path, tests: list[str]) -> subprocess.CompletedProcess[str]:
    command = [python, "-m", "pytest", "-qx", "--tb=no", "-rfE", "-p", "no:cacheprovider", *tests]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def _catcher(python: Path, folder: Path, planting: Planting) -> str | None:
    """The first test that fails with the bug in place."""
    file = folder / planting.file
    original = file.read_text()
    _replace(file, original.replace(planting.right, planting.wrong))
    try:
        result = _pytest(python, folder, [planting.test])
    finally:
        _replace(file, original)
    if result.returncode not in (0, _TESTS_FAILED):
        sys.exit(f"With {planting.name!r}, pytest could not run:\n{result.stdout}{result.stderr}")
    found = re.search(r"^(?:FAILED|ERROR) \S+?::(.+?)(?: - .*)?$", result.stdout, re.MULTILINE)
    return found[1] if found else None


def _replace(file: Path, source: str) -> None:
    file.write_text(source)
    # Python takes a cached file of the same size and second for current.
    for cached in (file.parent / "__pycache__").glob(f"{file.stem}.*"):
        cached.unlink()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="?", default="", help="only the bugs with this in the name")
    words = parser.parse_args().words
    chosen = [planting for planting in PLANTINGS if words in planting.name]
    if not chosen:
        parser.error(f"no bug has {words!r} in its name")
    if problems := [problem for planting in chosen if (problem := planting.misfit(ROOT))]:
        sys.exit("\n".join(problems))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        python = _copy_project(folder)
        clean = _pytest(python, folder, sorted({planting.test for planting in chosen}))
        if clean.returncode:
            sys.exit(f"The tests must pass with nothing planted:\n{clean.stdout}{clean.stderr}")
        caught = 0
        for planting in chosen:
            catcher = _catcher(python, folder, planting)
            caught += bool(catcher)
            print(f"{planting.name:<44} {catcher or 'NOT CAUGHT'}", flush=True)
    print(f"{caught} of {len(chosen)} caught")
    return caught < len(chosen)


if __name__ == "__main__":
    sys.exit(main())
