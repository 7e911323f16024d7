"""PyInstaller's recipe. tools/build.py runs it, in an environment that holds only what ships."""

import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

HERE = Path(SPECPATH)
sys.path.append(str(HERE))
from licences import write_licences

# These import their parts by name, where PyInstaller cannot follow. All their modules are taken.
WHOLE = (
    "anyio", "caret-bridge", "filelock", "httpcore2", "httpx2", "mcp", "mcp-types",
    "opentelemetry-api",
)  # fmt: skip
# Without the second, protobuf would silently fall back on its slow parser.
HIDDEN = ("_cffi_backend", "google._upb._message")
# These ask for their own version, or their entry points.
WITH_METADATA = ("httpcore2", "httpx2", "jsonschema", "mcp", "opentelemetry-api", "pydantic")
# Never used, but named by some import. readline is also under the GPL.
UNUSED = (
    "PyInstaller", "_distutils_hack", "_uuid", "anyio.pytest_plugin", "cffi", "curses", "distutils",
    "doctest", "mcp.cli", "packaging", "pdb", "pip", "pkg_resources", "pycparser", "pydantic.mypy",
    "pydoc_data", "readline", "setuptools", "tkinter",
)  # fmt: skip
# Every Linux that can install a wheel has these, and a copy of ours could be older than its own.
OF_THE_SYSTEM = re.compile(r"lib(gcc_s|stdc\+\+|z)\.so")
# Each slows every start, to patch a function that the bridge never calls.
IDLE_HOOKS = ("pyi_rth_inspect", "pyi_rth_multiprocessing", "pyi_rth_pkgutil")


def modules_of(package):
    for file in metadata.files(package):
        name = ".".join(file.with_suffix("").parts).removesuffix(".__init__")
        if file.suffix == ".py" and not any(f"{name}.".startswith(f"{no}.") for no in UNUSED):
            yield name


def data_files():
    for file in metadata.files("caret-bridge"):
        if file.parts[0] == "bridge" and file.suffix not in (".py", ".pyc", ".pyi"):
            yield str(file.locate()), str(file.parent)
    for package in WITH_METADATA:
        for file in metadata.files(package):
            if file.name in ("METADATA", "entry_points.txt"):
                yield str(file.locate()), str(file.parent)


found = Analysis(
    [str(HERE / "entry.py")],
    hiddenimports=[*HIDDEN, *(name for package in WHOLE for name in modules_of(package))],
    datas=list(data_files()),
    excludes=list(UNUSED),
)
binaries = [entry for entry in found.binaries if not OF_THE_SYSTEM.match(entry[0])]
scripts = [entry for entry in found.scripts if entry[0] not in IDLE_HOOKS]
# It would name the folder that the build was made from.
datas = [entry for entry in found.datas if Path(entry[0]).name != "direct_url.json"]
command = EXE(
    [("first", str(HERE / "first.py"), "PYSOURCE")],
    PYZ(found.pure),
    scripts,
    exclude_binaries=True,
    name="caret-bridge",
    upx=False,
)
folder = Path(COLLECT(command, binaries, datas, name="caret-bridge", upx=False).name)

libraries = {name: Path(source) for name, source, kind in binaries if kind != "SYMLINK"}
if sys.platform == "linux":
    # A Python that was built from source carries 30 MB of debugging symbols.
    for name, source in libraries.items():
        if source.is_relative_to(sys.base_prefix) and not source.is_relative_to(sys.prefix):
            subprocess.run(["strip", "--strip-debug", folder / "_internal" / name], check=True)
sources = [Path(source) for _, source, _ in [*found.pure, *datas] if source]
write_licences(folder / "licenses", sources, libraries.values())
