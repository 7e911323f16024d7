"""Run tests/fuzz/ long, on fresh random examples. Other arguments go to pytest."""

import argparse
import os

from environment import PYTHON, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--scale", type=int, default=50, help="times as many examples as in CI")
    arguments, for_pytest = parser.parse_known_args()
    os.environ["FUZZ_SCALE"] = str(arguments.scale)
    run(PYTHON, "-m", "pytest", "tests/fuzz", "--timeout=0", "--durations=0", *for_pytest)


if __name__ == "__main__":
    main()
