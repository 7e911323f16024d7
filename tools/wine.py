"""Run tests on Windows Python, under Wine. Arguments go to pytest, in place of the usual choice.

It needs root, Debian's wine64 and micromamba. Python and the libraries are kept in .venv/wine/.
Wine gets a copy of the project, a throw-away prefix and home, and no network but loopback.
"""

import io
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from environment import LOCK, ROOT, SCRIPTS, VENV, prepare, run

WINE = Path("/usr/lib/wine/wine64")
SERVER = WINE.with_name("wineserver64")
# Two levels down, or Python would take .venv/pyvenv.cfg for its own.
WINDOWS = VENV / "wine" / "python"
LOOPBACK_ONLY = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
CPYTHON = "python=3.11.16"
FOR_TESTS = [
    *("agent-client-protocol", "anthropic", "hypothesis", "openai", "psutil", "pytest"),
    *("pytest-timeout", "pytest-trio", "pytest-xdist", "trustme"),
]
CHOSEN = ROOT / "tests" / "windows" / "chosen.txt"


def _forwarding_dll(name: bytes, target: bytes) -> bytes:
    """Return a 64-bit DLL with no code, whose one export is another DLL's."""
    at = 0x1000
    exports = struct.pack("<12x7I", at + 50, 1, 1, 1, at + 40, at + 44, at + 48)
    exports += struct.pack("<IIH", at + 51 + len(name), at + 50, 0) + name + b"\0" + target + b"\0"
    headers = struct.pack("<2s58xI", b"MZ", 64)
    headers += struct.pack("<4sHH12xHH", b"PE", 0x8664, 1, 240, 0x2022)
    headers += struct.pack("<H22xQII8xH6x", 0x20B, 0x7A000000, at, 0x200, 6)
    headers += struct.pack("<II4xHH36xIII120x", 2 * at, 0x200, 3, 0x140, 16, at, len(exports))
    headers += struct.pack("<8s4I12xI", b".edata", len(exports), at, 0x200, 0x200, 0x40000040)
    return headers.ljust(0x200, b"\0") + exports.ljust(0x200, b"\0")


def _suit_wine(site: Path) -> None:
    """Make up for two things that Wine 8 lacks."""
    # Wheels that are built from Rust take their random numbers from here.
    dll = _forwarding_dll(b"ProcessPrng", b"advapi32.SystemFunction036")
    (WINDOWS / "bcryptprimitives.dll").write_bytes(dll)
    probe = site / "trio" / "_core" / "_io_windows.py"
    asked = b"which=WSAIoctls.SIO_BSP_HANDLE_SELECT"
    probe.write_bytes(probe.read_bytes().replace(asked, b"which=WSAIoctls.SIO_BASE_HANDLE"))


def _add_command() -> None:
    """Make caret-bridge.exe as pip does: its launcher, a line that names Python, and a zip."""
    launcher = next(WINDOWS.glob("*/**/pip/_vendor/distlib/t64.exe")).read_bytes()
    with zipfile.ZipFile(script := io.BytesIO(), "w") as archive:
        archive.writestr("__main__.py", "from bridge.cli.main import main\nexit(main())")
    python = b"#!<launcher_dir>\\python.exe\n"
    (WINDOWS / "caret-bridge.exe").write_bytes(launcher + python + script.getvalue())


def install() -> None:
    stamp, pins = WINDOWS / "pins.stamp", LOCK.read_bytes() + Path(__file__).read_bytes()
    if stamp.exists() and stamp.read_bytes() == pins:
        return
    if not shutil.which("micromamba"):
        sys.exit("The tests under Wine need micromamba on PATH, to install Windows Python.")
    shutil.rmtree(WINDOWS, ignore_errors=True)
    source = ["--platform=win-64", "--override-channels", "--channel=conda-forge"]
    run("micromamba", "create", "--quiet", "--yes", "--prefix", WINDOWS, *source, CPYTHON)
    site = WINDOWS / "Lib" / "site-packages"
    target = ["--target", site, "--python-platform=windows", "--python-version=3.11"]
    wanted = ["--constraint", LOCK, "--requirement", "pyproject.toml", *FOR_TESTS]
    # Copies, since a change to a linked file would reach uv's cache.
    how = ["--quiet", "--only-binary=:all:", "--link-mode=copy"]
    run(SCRIPTS / "uv", "pip", "install", *how, *target, *wanted)
    (site / "project.pth").write_text("C:\\project\n")
    _suit_wine(site)
    _add_command()
    # micromamba lays pip out as for Linux, and Windows cannot tell `lib` from `Lib`.
    shutil.rmtree(WINDOWS / "lib", ignore_errors=True)
    stamp.write_bytes(pins)


def under_wine(home: Path, *arguments: str, output: BinaryIO = sys.stdout.buffer) -> int:
    """Run Windows Python in a copy of the project, and return its exit status."""
    project = home / "prefix" / "drive_c" / "project"
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "TMPDIR": str(home),
        "LANG": "C.UTF-8",
        "WINEPREFIX": str(home / "prefix"),
        "WINEDEBUG": "-all",
        # It would offer to download .NET and a browser.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
    }
    left_out = shutil.ignore_patterns("__pycache__", "node_modules")
    for name in ("bridge", "docs", "tests", "tools"):
        shutil.copytree(ROOT / name, project / name, ignore=left_out, dirs_exist_ok=True)
    shutil.copy(ROOT / "pyproject.toml", project)
    # Under Wine, Python's standard streams must be pipes. Ending the prefix's server ends the rest.
    script = f': | "$@" 2>&1; status=$?; {SERVER} --kill; exit $status'
    # Debian's Wine has no preloader. A heap at a random address sometimes takes one that Windows
    # needs, and that process then fails to start.
    python = ["setarch", "--addr-no-randomize", WINE, WINDOWS / "python.exe"]
    command = [*LOOPBACK_ONLY, "sh", "-c", script, "sh", *python, *arguments]
    with subprocess.Popen(command, cwd=project, env=variables, stdout=subprocess.PIPE) as wine:
        while data := wine.stdout.read1():
            output.write(data)
            output.flush()
    return wine.returncode


def _pytest(arguments: list[str], output: BinaryIO) -> int:
    # UTF-8 only for the tests themselves: the bridges that they start keep the usual code page.
    pytest = ["-X", "utf8", "-m", "pytest", "-m", "not outside", "-rfEs"]
    with tempfile.TemporaryDirectory(prefix="wine-", ignore_cleanup_errors=True) as home:
        return under_wine(Path(home), *pytest, *arguments, output=output)


def main() -> int:
    if not WINE.exists():
        sys.exit("The tests under Wine need Debian's package wine64.")
    prepare(development=True)
    install()
    if sys.argv[1:]:
        return _pytest(sys.argv[1:], sys.stdout.buffer)
    # Each paragraph has a Wine of its own. With xdist, each worker would import every file.
    parts = [part.split() for part in CHOSEN.read_text().split("\n\n")]
    outputs = [io.BytesIO() for _ in parts]
    with ThreadPoolExecutor() as pool:
        statuses = list(pool.map(_pytest, parts, outputs))
    sys.stdout.buffer.writelines(output.getvalue() for output in outputs)
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
