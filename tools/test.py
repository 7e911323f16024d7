"""Run the tests. Other arguments go to pytest."""

import argparse
import shutil
import sys

from environment import PYTHON, ROOT, prepare, run

NODE_PACKAGES = ROOT / "tests" / "outside"


def install_outside_programs() -> None:
    npm = shutil.which("npm")
    if npm is None:
        sys.exit("--all needs Node.js 20 or later, with npm, on PATH.")
    stamp = NODE_PACKAGES / "node_modules" / "lock.stamp"
    lock = (NODE_PACKAGES / "package-lock.json").read_bytes()
    if not stamp.exists() or stamp.read_bytes() != lock:
        run(npm, "ci", "--prefix", NODE_PACKAGES, "--ignore-scripts", "--no-audit", "--no-fund")
        # The one install script that is needed: it picks the binary that fits this machine.
        run("node", NODE_PACKAGES / "node_modules" / "opencode-ai" / "postinstall.mjs")
        stamp.write_bytes(lock)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--all", action="store_true", help="Also install and run what needs outside programs"
    )
    arguments, for_pytest = parser.parse_known_args()
    prepare(development=True)
    if arguments.all:
        install_outside_programs()
    tier = [] if arguments.all else ["-m", "not outside"]
    # Most tests wait on other processes, so more workers than cores pay.
    run(PYTHON, "-m", "pytest", "--numprocesses=3", "--dist=worksteal", *tier, *for_pytest)


if __name__ == "__main__":
    main()
