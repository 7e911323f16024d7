"""Installs the other clients outside the repository, and gives the commands that drive them."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import platformdirs

from tools.benchmark import peer

_OH_MY_PI = {
    "type": "module",
    "private": True,
    "dependencies": {"@oh-my-pi/pi-ai": "18.2.11"},
    "overrides": {"@oh-my-pi/pi-natives": "18.2.10", "@oh-my-pi/pi-utils": "18.2.9"},
}


def _driven(driver: str, folder: Path) -> list[Path | str]:
    bun, *flags, _ = peer.install()
    return [bun, *flags, shutil.copy(Path(__file__).with_name(driver), folder)]


def opencode_cursor_oauth() -> list[Path | str]:
    return _driven("opencode_cursor_oauth.mjs", Path(peer.install()[-1]).parent)


def oh_my_pi() -> list[Path | str]:
    folder = platformdirs.user_cache_path("caret-bridge") / "oh-my-pi-18.2.11"
    if not (ready := folder / "ready").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "package.json").write_text(json.dumps(_OH_MY_PI))
        install = ["npm", "install", "--ignore-scripts", "--omit=optional", "--silent"]
        subprocess.run(install, cwd=folder, check=True)
        # Its native library is left out, since the Cursor provider calls none of it.
        natives = folder / "node_modules/@oh-my-pi/pi-natives/native/index.js"
        names = re.findall(r"(?m)^export const (\w+)", natives.read_text())
        natives.write_text("".join(f"export const {name} = {{}};\n" for name in names))
        ready.touch()
    return _driven("oh_my_pi.mjs", folder)
