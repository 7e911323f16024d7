"""Makes docs/images/neovim.png from four screens of a real Neovim.

It needs nvim, tmux, caret-bridge on PATH, DejaVu Sans Mono, and `pip install pillow pyte`.
"""

import json
import os
import subprocess
import tempfile
import time
from itertools import accumulate
from pathlib import Path

import pyte
from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).resolve().parents[1]
COLUMNS, WIDTH, HEIGHT, GAP = 104, 9, 18, 8
SOURCE = "def mean(values):\n    return sum(values) / len(values)\n"
TYPED = "Go\rdef median(values):\rmiddle = len(values) // 2\rreturn values[middle]"
EDIT = {"old_text": "values[middle]", "new_text": "sorted(values)[middle]"}
CHECK = "python3 -B check.py"
STEPS = [
    "handshake",
    {"do": "text", "text": "(The fake backend, playing a script.)\nThe list is not sorted."},
    {"do": "builtin", "name": "edit", "arguments": {"path": "stats.py", "edits": [EDIT]}},
    {"do": "builtin", "name": "shell", "arguments": {"command": CHECK}},
    {"do": "text", "text": "Now the median of 9, 1 and 5 is 5."},
]
STYLE = """set termguicolors number noswapfile background=dark noruler | hi Comment guifg=#9098a0
hi DiffChange guibg=#26303c | hi DiffText guibg=#2f5f8f | hi LineNr guifg=#606870
hi DiffAdd guibg=#1c4a2c | hi DiffDelete guibg=#4a2024 guifg=NONE | hi Title guifg=#e5c07b
hi FoldColumn guibg=NONE | hi NonText guifg=#404850 | hi Statement guifg=#c678dd
hi VertSplit gui=NONE | hi Question guifg=#98c379 | hi MsgSeparator gui=NONE guibg=#404850"""


def play(home: Path) -> list[str]:
    def tmux(*words: str) -> str:
        command = ["tmux", "-u", "-f", os.devnull, "-S", str(home / "tmux"), *words]
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}
        env |= {"CARET_BRIDGE_FAKE": "1", "CARET_BRIDGE_SCENARIO": str(home / "steps.json")}
        return subprocess.check_output(command, cwd=home / "project", env=env, text=True)

    def press(*keys: str, until: str) -> str:
        tmux("send-keys", *keys)
        for _ in range(600):
            if until in (screen := tmux("capture-pane", "-p")):
                time.sleep(1)
                return tmux("capture-pane", "-peN")
            time.sleep(0.1)
        raise TimeoutError(screen)

    (home / "project").mkdir()
    (home / "project" / "stats.py").write_text(SOURCE)
    (home / "project" / "check.py").write_text("import stats; print(stats.median([9, 1, 5]))")
    (home / "steps.json").write_text(json.dumps(STEPS))
    (home / "style.vim").write_text(f"{STYLE}\nset runtimepath+={ROOT / 'hosts' / 'neovim'}")
    nvim = "nvim", "-i", "NONE", "-u", str(home / "style.vim"), "stats.py"

    def resize(rows: int) -> None:
        tmux("resize-window", "-x", str(COLUMNS), "-y", str(rows))

    tmux("new", "-d", "-x", str(COLUMNS), "-y", "15", *nvim)
    try:
        press("", until="def mean")
        press(TYPED, "Escape", until="[middle]")
        review = press("V2k:CaretAsk Why is this wrong?\r", until="Always allow")
        press("4\r", until="Always allow this command")
        press("4\r", until="modified: stats.py")
        resize(31)
        press(":CaretUndo\r", until="Undid")
        undone = press("C-w", "l", "gg", "C-w", "h", until="## You")
        press("C-w", "l", "G", "C-w", "h", until="Undid")
        resize(16)
        press(":CaretRetry Make it work on unsorted lists\r", until="6     return sorted")
        retried = press("", until="modified: stats.py")
        tmux("respawn-pane", "-k", *nvim)
        resize(6)
        press("", until="def mean")
        return [review, undone, retried, press(":CaretResume unsorted\r", until="Type number")]
    finally:
        tmux("kill-server")


def draw(capture: str) -> Image.Image:
    rows = capture.count("\n")
    screen = pyte.Screen(COLUMNS, rows)
    pyte.Stream(screen).feed(capture.removesuffix("\n").replace("\n", "\r\n"))
    image = Image.new("RGB", (COLUMNS * WIDTH, rows * HEIGHT))
    pen, font = ImageDraw.Draw(image), ImageFont.truetype("DejaVuSansMono.ttf", 15)
    for row in range(rows):
        for column in range(COLUMNS):
            cell, x, y = screen.buffer[row][column], column * WIDTH, row * HEIGHT
            ink = "#dcdfe4" if cell.fg == "default" else f"#{cell.fg}"
            paper = "#16181d" if cell.bg == "default" else f"#{cell.bg}"
            ink, paper = (paper, ink) if cell.reverse else (ink, paper)
            pen.rectangle((x, y, x + WIDTH, y + HEIGHT), paper)
            pen.text((x, y), cell.data, ink, font)
    return image


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        screens = list(map(draw, play(Path(folder))))
    *tops, bottom = accumulate((screen.height + GAP for screen in screens), initial=0)
    picture = Image.new("RGB", (COLUMNS * WIDTH, bottom - GAP), "white")
    for screen, top in zip(screens, tops, strict=True):
        picture.paste(screen, (0, top))
    picture.quantize(64).save(ROOT / "docs" / "images" / "neovim.png", optimize=True)
