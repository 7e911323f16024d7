"""Runs the real programs on the reference hosts, as their users would."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.host import COMMAND, PATIENCE, clean_environment

HOSTS = Path(__file__).parents[2] / "hosts"
SOURCE = "first line\nsecond é line\nthird line\n"
ENDLESS = ["handshake", {"do": "text", "text": "Working"}, "heartbeats"]
ANSWER_IN_THINKING = [
    "handshake",
    {"do": "thinking", "text": "Let me look."},
    "tools",
    {"do": "thinking", "text": "It is four.", "chunk": 4},
]


def environment_for(fake, home, **variables):
    path = os.pathsep.join([str(Path(COMMAND).parent), os.environ["PATH"]])
    defaults = {"PATH": path, "LANG": "C.UTF-8", "CARET_BRIDGE_ENDPOINT": fake.url}
    return clean_environment(home, **(defaults | variables))


def path_of_dying_bridge(home):
    """A PATH on which `caret-bridge` is dying_bridge.py."""
    (folder := home / "bin").mkdir()
    source = Path(__file__).with_name("dying_bridge.py").read_text()
    (folder / "caret-bridge").write_text(f"#!{sys.executable}\n{source}")
    (folder / "caret-bridge").chmod(0o755)
    return os.pathsep.join([str(folder), os.environ["PATH"]])


def plant_bridge(folder, place):
    """A `caret-bridge` in this folder, which says where it is and fails."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "caret-bridge").write_text(f"#!/bin/sh\necho I am {place} >&2; exit 1")
    (folder / "caret-bridge").chmod(0o755)


@contextmanager
def running(command, fake, home, **variables):
    """The host's process, in a workspace that holds notes.txt. Stderr is part of its stdout."""
    workspace = home / "project"
    workspace.mkdir(exist_ok=True)
    (workspace / "notes.txt").write_text(SOURCE, encoding="utf-8")
    with subprocess.Popen(
        command,
        cwd=workspace,
        env=environment_for(fake, home, **variables),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        # SIGPIPE stays ignored, as Emacs has it unless it is in batch mode.
        restore_signals=False,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def is_running(process):
    # An orphan stays a zombie in a container whose first process reaps nothing.
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def survivors(processes):
    """Those that are still there after a long wait. They are then killed."""
    for _ in range(PATIENCE * 10):
        if not (left := [process for process in processes if is_running(process)]):
            break
        psutil.wait_procs(left, timeout=0.1)
    for process in left:
        process.kill()
    return left


class Editor:
    """A script of a user's actions. `ACTIONS` has each in the editor's own language.

    The editor opens notes.txt, plays the script, and saves the chat buffer as chat.txt.
    """

    def __init__(self, home):
        self.home = home

    def command(self, *actions):
        lines = [self.PRELUDE]
        for action in (*actions, "save_chat"):
            name, *arguments = [action] if isinstance(action, str) else action
            quoted = [json.dumps(argument, ensure_ascii=False) for argument in arguments]
            lines.append(self.ACTIONS[name].format(*quoted))
        (self.home / self.SCRIPT).write_text("\n".join(lines), encoding="utf-8")
        return self.COMMAND

    def play(self, fake, *actions, typed="", **variables):
        """The chat buffer's text. `typed` is the user's input to prompts, one answer a line."""
        with running(self.command(*actions), fake, self.home, **variables) as process:
            said, _ = process.communicate(typed, timeout=2 * PATIENCE)
        assert process.returncode == 0, said
        assert "Error" not in said
        assert "caret-bridge: (" not in said
        return (self.home / "chat.txt").read_text(encoding="utf-8")


class Neovim(Editor):
    SCRIPT = "script.lua"
    COMMAND = (
        *("nvim", "--headless", "--clean", "--cmd", f"set runtimepath+={HOSTS / 'neovim'}"),
        *("-c", "lua xpcall(dofile, function(e) print(e) os.exit(1) end, '../script.lua')"),
        *("-c", "qall!", "notes.txt"),
    )
    ALLOW, DENY, ALWAYS = "Allow\n", "Deny\n", "Always\n"
    PRELUDE = f"""
        local function chat()
          return table.concat(vim.fn.getbufline("caret://chat", 1, "$"), "\\n")
        end
        local function await(test) assert(vim.wait({PATIENCE * 1000}, test, 10), chat()) end
        -- A headless Neovim has no keyboard. This is the hook that pickers replace.
        vim.ui.select = function(items, options, on_choice)
          local typed = io.read()
          for _, item in ipairs(items) do
            if (options.format_item or tostring)(item):find(typed, 1, true) then
              return vim.schedule(function() on_choice(item); _G.chosen = true end)
            end
          end
        end
    """
    ACTIONS = {  # noqa: RUF012 - never changed
        "ask": 'vim.cmd("CaretAsk " .. {})',
        "ask_about_line_2": 'vim.cmd("normal! 2GV\\27"); vim.cmd("\'<,\'>CaretAsk " .. {})',
        "type": 'vim.fn.append("$", {})',
        "open": 'vim.cmd("hide edit " .. {})',
        "wait": 'await(function() return not require("caret_bridge").is_running() end)',
        "wait_for": "await(function() return chat():find({}, 1, true) end)",
        "wait_for_file": "await(function() return vim.fn.filereadable({}) == 1 end)",
        "wait_for_buffer": "await(function() return vim.fn.getline(1) == {} end)",
        "cancel": 'vim.cmd("CaretCancel")',
        "new": 'vim.cmd("CaretNew")',
        "resume": 'vim.cmd("CaretResume"); await(function() return chat() ~= "" end)',
        "search": 'vim.cmd("CaretResume " .. {}); await(function() return chat() ~= "" end)',
        "undo": 'vim.cmd("CaretUndo")',
        "retry": 'vim.cmd("CaretRetry " .. {})',
        "rename": 'vim.cmd("CaretRename " .. {})',
        "check_buffer": """local text = table.concat(vim.fn.getbufline("notes.txt", 1, "$"), "\\n")
            assert(text .. "\\n" == {}, text .. chat())""",
        "take_back_typing": 'vim.cmd("edit!")',
        "choose_model": 'vim.cmd("CaretModel"); await(function() return _G.chosen end)',
        "delete_chat": 'vim.cmd("bdelete " .. vim.fn.bufnr("caret://chat"))',
        "set_command": 'require("caret_bridge").setup({{ command = vim.split({}, " ") }})',
        "kill_bridge": "vim.loop.kill(vim.api.nvim_get_proc_children(vim.fn.getpid())[1], 9)",
        "save_chat": 'vim.fn.writefile(vim.fn.getbufline("caret://chat", 1, "$"), "../chat.txt")',
    }


class Emacs(Editor):
    SCRIPT = "script.el"
    COMMAND = ("emacs", "-Q", "--batch", "-L", HOSTS / "emacs", "notes.txt", "-l", "../script.el")
    ALLOW, DENY, ALWAYS = "yes\n", "no\n", "always\n"
    PRELUDE = f""";; -*- lexical-binding: t; coding: utf-8 -*-
        (require 'caret-bridge)
        (transient-mark-mode)
        (defun chat () (with-current-buffer (get-buffer-create "*caret*") (buffer-string)))
        (defmacro await (test)
          `(with-timeout ({PATIENCE} (error "Still waiting: %s" (chat)))
             (while (not ,test) (accept-process-output nil 0.01))))
    """
    ACTIONS = {  # noqa: RUF012 - never changed
        "ask": "(caret-bridge-ask {})",
        "ask_about_line_2": """(goto-char (point-min)) (forward-line) (push-mark nil t t)
            (forward-line) (cl-letf (((symbol-function 'read-string) (lambda (_) {})))
                             (call-interactively #'caret-bridge-ask))""",
        "type": '(goto-char (point-max)) (insert {} "\\n")',
        "open": "(find-file {})",
        "wait": "(await (not caret-bridge--turn))",
        "wait_for": "(await (string-search {} (chat)))",
        "wait_for_file": "(await (file-exists-p {}))",
        "wait_for_buffer": "(await (string-prefix-p {} (buffer-string)))",
        "cancel": "(caret-bridge-cancel)",
        "new": "(caret-bridge-new)",
        "resume": "(call-interactively #'caret-bridge-resume)",
        "search": "(caret-bridge-search {})",
        "undo": """(condition-case refusal (caret-bridge-undo)
                     (user-error (caret-bridge--insert (cadr refusal) 'error)))""",
        "retry": "(caret-bridge-retry {})",
        "rename": "(caret-bridge-rename {})",
        "check_buffer": '(unless (equal (buffer-string) {}) (error "%s" (buffer-string)))',
        "take_back_typing": "(revert-buffer t t t)",
        "choose_model": "(call-interactively #'caret-bridge-choose-model)",
        "delete_chat": '(kill-buffer "*caret*")',
        "set_command": "(setq caret-bridge-command (split-string {}))",
        "kill_bridge": '(signal-process (get-process "caret-bridge") 9)',
        "save_chat": """(let ((coding-system-for-write 'utf-8))
                          (write-region (chat) nil "../chat.txt"))""",
    }
