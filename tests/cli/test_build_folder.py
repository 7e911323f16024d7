"""What a build must leave alone, and what the code must avoid so that a build works."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.calls import lay_out

ROOT = Path(__file__).parent.parent.parent
EARLIER = {"caret-bridge/_internal/files.txt": "_internal\n_internal/files.txt\n"}


@pytest.mark.skipif(sys.platform != "linux", reason="the build has only been run on Linux")
@pytest.mark.parametrize(
    "files",
    [
        {"caret-bridge": "a file"},
        {"caret-bridge/README.md": "a clone"},
        {**EARLIER, "caret-bridge/_internal/mine.txt": "added since"},
    ],
)
def test_a_build_refuses_to_replace_what_it_did_not_make(tmp_path, files):
    lay_out(tmp_path, files)
    command = [sys.executable, ROOT / "tools/build.py", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "no build made" in done.stderr) == (1, True)
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_only_one_module_starts_python_or_looks_beside_the_source():
    needs_python = re.compile(r"\[\*?sys\.executable|\(sys\.executable,|__file__|sysconfig")
    sources = (ROOT / "bridge").rglob("*.py")
    found = [path.name for path in sources if needs_python.search(path.read_text("utf-8"))]
    assert found == ["programs.py"]
