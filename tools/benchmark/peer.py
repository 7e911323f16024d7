"""Installs the peer, outside the repository."""

import subprocess
import tarfile
import tempfile
from pathlib import Path

import platformdirs

VERSION = "0.2.0"
# The package is unpacked and not installed: its proxy needs only these of its dependencies.
_NEEDS = ["bun@1.5.0", "@bufbuild/protobuf@2.17.0", "zod@3.25.76"]
_STARTER = """import { startProxy } from "./package/dist/proxy.js";
console.log(await startProxy(async () => "fake-token", [{ id: "m", name: "m" }]));
"""


def install() -> list[Path | str]:
    """The command that starts it. It prints its port."""
    folder = platformdirs.user_cache_path("caret-bridge") / f"peer-{VERSION}"
    starter = folder / "start.mjs"
    if not starter.exists():
        folder.mkdir(parents=True, exist_ok=True)
        quiet = {"check": True, "stdout": subprocess.DEVNULL}
        with tempfile.TemporaryDirectory() as packed:
            pack = ["npm", "pack", "--silent", f"opencode-cursor-oauth@{VERSION}"]
            subprocess.run(pack, cwd=packed, **quiet)
            with tarfile.open(next(Path(packed).glob("*.tgz"))) as archive:
                archive.extractall(folder, filter="data")
        (folder / "package.json").write_text('{"type": "module", "private": true}')
        subprocess.run(["npm", "install", "--no-audit", "--no-fund", *_NEEDS], cwd=folder, **quiet)
        starter.write_text(_STARTER)
    return [folder / "node_modules" / ".bin" / "bun", "--no-install", starter]
