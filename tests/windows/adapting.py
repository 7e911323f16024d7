"""The pytest plugin that fits the other folders' tests to Windows, or skips them with a reason."""

from functools import partialmethod
from pathlib import Path

import pytest

_NO_SIGNALS = "Windows cannot signal another process"
_NO_FIFOS = "Windows has no FIFOs"
_NO_SH = "its command is for a POSIX shell"
_NO_LINKS = "Wine makes no symbolic links"
_NO_GIT = "Wine has no Git"
# By a part of the test's id.
_SKIPPED = {
    # It would be skipped in the middle of a run, which would stay open.
    "test_what_changes_during_a_permission_is_not_overwritten[linked]": _NO_LINKS,
    "test_a_buffer_that_is_or_gets_saved_is_no_conflict": _NO_SH,
    "test_without_a_terminal_the_output_is_the_calls_content": _NO_SH,
    "test_a_flag_keeps_commands_out_of_the_clients_terminal": _NO_SH,
    "test_the_end_of_input_or_a_signal_cancels_the_prompt[143]": _NO_SIGNALS,
    "test_a_client_that_does_not_read_holds_the_service_back": _NO_SIGNALS,
    "test_a_command_runs_in_the_clients_terminal": "cmd.exe gets a file: see test_windows.py",
    "test_flags_change_what_is_asked_and_denied_servers": _NO_FIFOS,
    "test_the_directory_carries_over": "cmd.exe does not report its last folder",
    "test_the_clients_terminal_is_no_way_round_the_sandbox": "Windows has no sandbox",
    "test_bad_calls_are_errors_that_the_model_can_read": _NO_FIFOS,
    "test_hooks_are_asked_about_in_a_worktree": _NO_GIT,
    "test_a_diff_turns_the_old_file_into_the_new": _NO_GIT,
    "test_a_configured_server_is_prewarmed": _NO_SIGNALS,
}


def _link(path, *_, **__):
    # pytest itself links to its latest temporary folder.
    if not path.name.endswith("current"):
        pytest.skip(_NO_LINKS)


@pytest.fixture(autouse=True)
def _as_on_posix(monkeypatch):
    monkeypatch.setattr(Path, "write_text", partialmethod(Path.write_text, newline=""))
    monkeypatch.setattr(Path, "symlink_to", _link)


def pytest_collection_modifyitems(items):
    for item in items:
        for part, reason in _SKIPPED.items():
            if part in item.nodeid:
                item.add_marker(pytest.mark.skip(reason=reason))
