"""Run the tests. Other arguments go to pytest."""

import argparse
import os
import shutil
import sys

from environment import LOCK, PYTHON, ROOT, VENV, prepare, run
from wine import LOOPBACK_ONLY, WINE

NODE_PACKAGES = ROOT / "tests" / "outside"
SDK_PINS = ROOT / "tests" / "outside" / "sdk-program.txt"
SDK_VENV = VENV / "sdk-program"
# tests/conftest.py makes a group of each folder.
BY_FOLDER = ["--dist=loadgroup"]
# Each program that the outside tier runs, and its Debian packages.
PROGRAMS = {
    "bwrap": "bubblewrap",
    "emacs": "emacs-nox",
    "fish": "fish",
    "git": "git",
    "go": "golang-go",
    "ip": "iproute2",
    "npm": "nodejs npm",
    "nvim": "neovim",
    "objdump": "binutils",
    "rg": "ripgrep",
    "vim": "vim",
    "zsh": "zsh",
    str(WINE): "wine64",
}


def install_system_programs() -> None:
    missing = " ".join(found for name, found in PROGRAMS.items() if not shutil.which(name))
    if not missing:
        return
    if not shutil.which("apt-get") or os.geteuid():
        sys.exit(f"--all needs these packages, by their Debian names: {missing}")
    os.environ["DEBIAN_FRONTEND"] = "noninteractive"
    run("apt-get", "update", "-qq")
    run("apt-get", "install", "-qq", "-y", "--no-install-recommends", *missing.split())


def install_node_packages() -> None:
    npm = shutil.which("npm") or "npm"
    stamp = NODE_PACKAGES / "node_modules" / "lock.stamp"
    lock = (NODE_PACKAGES / "package-lock.json").read_bytes()
    if not stamp.exists() or stamp.read_bytes() != lock:
        run(npm, "ci", "--prefix", NODE_PACKAGES, "--ignore-scripts", "--no-audit", "--no-fund")
        stamp.write_bytes(lock)


def install_sdk_program() -> None:
    stamp, pins = SDK_VENV / "pins.stamp", SDK_PINS.read_bytes() + bytes(SDK_VENV)
    if not stamp.exists() or stamp.read_bytes() != pins:
        run(PYTHON, "-m", "venv", "--clear", "--without-pip", SDK_VENV)
        pip = [PYTHON, "-m", "pip", "--python", SDK_VENV, "install", "--quiet"]
        run(*pip, "--constraint", LOCK, "--requirement", SDK_PINS)
        stamp.write_bytes(pins)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--all",
        action="store_true",
        help="Also run the extended tests, and install and run what needs outside programs",
    )
    arguments, for_pytest = parser.parse_known_args()
    prepare(development=True)
    # Without its cache, each worker rewrites the asserts of every test file on every run.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Most tests wait on other processes, so more workers than cores pay.
    pytest = [PYTHON, "-m", "pytest", "--numprocesses=3", "--dist=worksteal", *for_pytest]
    if not arguments.all:
        # Given paths or -k, the tests may all be in one folder, so any worker may take any.
        by_folder = () if for_pytest else BY_FOLDER
        run(*pytest, *by_folder, "--quick", "-m", "not outside")
        return
    install_system_programs()
    install_node_packages()
    install_sdk_program()
    if for_pytest:
        run(*pytest)
        return
    # The first tier has third-party clients too: the SDKs. The second isolates its own, since
    # some of its tests need the package index.
    run(*LOOPBACK_ONLY, *pytest, *BY_FOLDER, "-m", "not outside")
    run(*pytest, "-m", "outside")
    run(PYTHON, ROOT / "tools" / "wine.py")


if __name__ == "__main__":
    main()
