"""Generate bridge/pb/ from proto/. With --check, fail if what is there differs."""

import argparse
import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = "bridge/pb"


def read_generated(root: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in (root / PACKAGE).glob("*_pb2.py*")}


def generate() -> dict[str, bytes]:
    sources = sorted(f"{PACKAGE}/{path.name}" for path in (ROOT / "proto").glob("*.proto"))
    with tempfile.TemporaryDirectory() as out:
        # proto/ is mounted at the package's path, so that generated imports are absolute.
        flags = [f"-I{PACKAGE}={ROOT / 'proto'}", f"--python_out={out}", f"--pyi_out={out}"]
        if protoc.main(["protoc", *flags, *sources]):
            sys.exit("protoc failed")
        return read_generated(Path(out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    wanted, present = generate(), read_generated(ROOT)
    stale = sorted(name for name in wanted | present if wanted.get(name) != present.get(name))
    if check and stale:
        sys.exit(f"{', '.join(stale)}: out of date. Run tools/generate_pb.py.")
    for name in stale:
        if name in wanted:
            (ROOT / PACKAGE / name).write_bytes(wanted[name])
        else:
            (ROOT / PACKAGE / name).unlink()


if __name__ == "__main__":
    main()
