"""Installs opencodex, outside the repository."""

import json
import subprocess
import tarfile
import tempfile
from pathlib import Path

import platformdirs

_VERSION = "2.63.0"
# The package is unpacked and not installed: its adapter needs only these of its dependencies.
_NEEDS = {"@bufbuild/protobuf": "2.17.0", "@modelcontextprotocol/sdk": "1.30.0", "zod": "4.4.3"}


def install() -> Path:
    folder = platformdirs.user_cache_path("caret-bridge") / f"opencodex-{_VERSION}"
    if not (ready := folder / "ready").exists():
        folder.mkdir(parents=True, exist_ok=True)
        quiet = {"check": True, "stdout": subprocess.DEVNULL}
        with tempfile.TemporaryDirectory() as packed:
            pack = ["npm", "pack", "--silent", f"@bitkyc08/opencodex@{_VERSION}"]
            subprocess.run(pack, cwd=packed, **quiet)
            with tarfile.open(next(Path(packed).glob("*.tgz"))) as archive:
                archive.extractall(folder, filter="data")
        (folder / "package.json").write_text(json.dumps({"private": True, "dependencies": _NEEDS}))
        subprocess.run(["npm", "install", "--ignore-scripts", "--silent"], cwd=folder, **quiet)
        ready.touch()
    return folder
