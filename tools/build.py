"""Build DIR/caret-bridge/, a folder that runs with no Python on systems like this one."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from environment import LOCK, ROOT, SCRIPTS

RECIPE = ROOT / "tools" / "freezing"
NAME = "caret-bridge"
# Names all that a build has made, so that the next one knows what it may replace.
LISTING = Path("_internal", "files.txt")


def contents(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*")}


def check_replaceable(target: Path) -> None:
    """Exit unless `target` is missing, or holds only what an earlier build made."""
    if not os.path.lexists(target):
        return
    advice = "Move it, or choose another --out."
    if target.is_symlink() or not target.is_dir():
        sys.exit(f"{target} is in the way, and no build made it. {advice}")
    listing = target / LISTING
    made = listing.read_text("utf-8", "replace").splitlines() if listing.is_file() else []
    if foreign := contents(target).difference(made):
        sys.exit(f"{target} holds {min(foreign)}, which no build made. {advice}")


def freeze(work: Path) -> Path:
    """Build in `work`, from a new environment, so that nothing else installed can get in."""
    variables = {name: text for name, text in os.environ.items() if not name.startswith("PYTHON")}
    variables["PYINSTALLER_CONFIG_DIR"] = str(work / "cache")

    def run(step: str, *arguments: str | Path) -> None:
        print(f"{step} ...", file=sys.stderr, flush=True)
        command = [work / "venv" / SCRIPTS.name / "python", "-B", "-m", *arguments]
        if subprocess.run(command, cwd=work, env=variables, stdout=subprocess.DEVNULL).returncode:
            sys.exit(f"{step} failed. Nothing was replaced.")

    venv.create(work / "venv", symlinks=os.name != "nt")
    run("Installing pip", "ensurepip")
    pip = ["pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
    pins = ["--constraint", LOCK, "--requirement", RECIPE / "requirements.txt"]
    # A built folder cannot be given an extra later. That of the SDK is Cursor's, and stays out.
    run("Installing the bridge and PyInstaller", *pip, *pins, f"{ROOT}[tls]")
    run("Freezing", "PyInstaller", "--log-level=WARN", RECIPE / f"{NAME}.spec")
    built = work / "dist" / NAME
    names = sorted({*contents(built), LISTING.as_posix()})
    (built / LISTING).write_text("".join(f"{name}\n" for name in names), encoding="utf-8")
    return built


def build(out: Path) -> Path:
    target = out / NAME
    check_replaceable(target)
    if sys.platform == "linux" and not all(map(shutil.which, ("objdump", "objcopy", "strip"))):
        sys.exit("The build needs binutils. Install the package of that name.")
    out.mkdir(parents=True, exist_ok=True)
    # The second is on the target's disk, so that the new folder appears whole or not at all.
    with (
        tempfile.TemporaryDirectory(prefix=f"{NAME}-build-") as work,
        tempfile.TemporaryDirectory(prefix=f".{NAME}-", dir=out) as beside,
    ):
        new = Path(shutil.move(freeze(Path(work)), beside))
        check_replaceable(target)
        if target.exists():
            target.rename(Path(beside, "old"))
        new.rename(target)
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="Made if missing")
    out = parser.parse_args().out.absolute()
    if sys.version_info < (3, 11):  # noqa: UP036 - an older Python can start this file
        sys.exit("caret-bridge needs Python 3.11 or later.")
    try:
        target = build(out)
    except OSError as error:
        sys.exit(f"The build failed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    size = sum(path.lstat().st_size for path in target.rglob("*"))
    print(f"Built {target / NAME}{'.exe' * (os.name == 'nt')}, in a folder of {size / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
