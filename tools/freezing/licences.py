"""Copies the licence of everything in the built folder. A part with none stops the build."""

import json
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

_IS_LICENCE = re.compile(r"licen[cs]e|copying|copyright|notice|authors|sboms", re.IGNORECASE)
_PYTHON = f"Python-{platform.python_version()}"
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_NOTE = f"""\
Each folder here holds the licence of one part of this program.

PyInstaller's licence has an exception for the start-up code that it adds, so the GPL does not
apply to this program. The notices of the code that Python itself incorporates are at
https://docs.python.org/{sysconfig.get_python_version()}/license.html.
"""
# A part's name, and its licence files.
Part = tuple[str, list[Path]]


def _lines(*command: str | Path) -> list[str]:
    """Return what a command prints, or nothing if it fails or is not installed."""
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.run(
            command, capture_output=True, text=True, check=True
        ).stdout.splitlines()
    return []


def _of_package(package: metadata.Distribution) -> Part:
    files = [file for file in package.files or () if file.parts[0].endswith(".dist-info")]
    found = [Path(file.locate()) for file in files if _IS_LICENCE.search("/".join(file.parts[1:]))]
    return f"{package.name}-{package.version}", found


def _from_debian(library: Path) -> Part | None:
    # The database has a library under /lib or under /usr/lib, and one is a link to the other.
    pattern = "*" + str(library.resolve()).removeprefix("/usr")
    for line in _lines("dpkg-query", "--search", pattern):
        name = line.partition(":")[0]
        if (file := Path("/usr/share/doc", name, "copyright")).is_file():
            cited = re.findall(r"/usr/share/common-licenses/[\w.-]*\w", file.read_text("utf-8"))
            return name, [file, *filter(Path.is_file, map(Path, sorted(set(cited))))]
    return None


def _from_rpm(library: Path) -> Part | None:
    for name in _lines("rpm", "--query", "--queryformat", "%{NAME}\n", "--file", library):
        return name, list(filter(Path.is_file, map(Path, _lines("rpm", "-qL", name))))
    return None


def _from_conda(library: Path) -> Part | None:
    for record in Path(sys.base_prefix, "conda-meta").glob("*.json"):
        package = json.loads(record.read_bytes())
        if library in (Path(sys.base_prefix, name) for name in package.get("files", ())):
            folder = Path(package.get("extracted_package_dir", ""), "info", "licenses")
            return package["name"], sorted(filter(Path.is_file, folder.rglob("*")))
    return None


def _of_python() -> Part:
    files = [_STANDARD_LIBRARY / "LICENSE.txt", Path(sys.base_prefix, "LICENSE.txt")]
    # Only Debian's file has the notices of the code that Python incorporates, such as Expat.
    files.append(Path(f"/usr/share/doc/python{sysconfig.get_python_version()}/copyright"))
    return _PYTHON, list(filter(Path.is_file, files))


def _of_library(library: Path) -> Part:
    if library.is_relative_to(_STANDARD_LIBRARY) or library.name.startswith("libpython"):
        return _PYTHON, []
    if part := _from_conda(library) or _from_debian(library) or _from_rpm(library):
        return part
    # On Windows and macOS, Python's installer brings libraries of its own.
    if sys.platform != "linux" and library.is_relative_to(sys.base_prefix):
        return _PYTHON, []
    return str(library), []


def write_licences(folder: Path, sources: Iterable[Path], libraries: Iterable[Path]) -> None:
    """Fill `folder`, given the files from which the modules, data and libraries were taken."""
    owners = {
        Path(file.locate()).resolve(): package
        for package in metadata.distributions()
        for file in package.files or ()
    }
    libraries = list(libraries)
    packages = {owners.get(path.resolve()) for path in [*sources, *libraries]}
    parts = dict(_of_library(path) for path in libraries if path.resolve() not in owners)
    parts.update(map(_of_package, filter(None, [*packages, metadata.distribution("pyinstaller")])))
    parts.update([_of_python()])
    if missing := sorted(name for name, files in parts.items() if not files):
        sys.exit(f"No licence was found for {', '.join(missing)}, so it cannot be shipped.")
    for name, files in parts.items():
        (folder / name).mkdir(parents=True)
        for number, file in enumerate(files):
            copy = folder / name / file.name
            shutil.copyfile(
                file, copy.with_name(f"{number}-{file.name}") if copy.exists() else copy
            )
    (folder / "README.txt").write_text(_NOTE, encoding="utf-8")
