"""No program is ever taken from the current folder, which may be an untrusted workspace."""

import os
from unittest.mock import Mock

import pytest

from bridge.system import cmd_exe, process


@pytest.fixture(autouse=True)
def planted(tmp_path, monkeypatch):
    for name in ("true", "planted", "rg.exe", "tools/rg.exe"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("#!/bin/sh\necho planted\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", ".::/usr/bin:/bin")


@pytest.mark.parametrize("command", [["true"], "env true"], ids=["program", "shell"])
async def test_a_relative_folder_on_path_is_not_searched(tmp_path, command):
    environment = process.child_environment() if isinstance(command, str) else os.environ
    ran = await process.captured(command, tmp_path, environment, limit=99)
    assert (ran.code, ran.stdout) == (0, b"")


async def test_a_program_that_is_only_there_is_not_found_unless_its_path_is_given(tmp_path):
    with pytest.raises(FileNotFoundError):
        await process.captured(["planted"], tmp_path, os.environ, limit=99)
    assert (await process.captured(["./planted"], tmp_path, {}, limit=99)).stdout == b"planted\n"


def test_on_windows_a_name_gets_its_ending_from_path_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "sys", Mock(platform="win32"))
    monkeypatch.setattr(process, "cmd_exe", cmd_exe, raising=False)
    found = process.programs_named("rg", {"PATH": f".:{tmp_path}/tools"})
    assert list(found) == [f"{tmp_path}/tools/rg.exe"]
