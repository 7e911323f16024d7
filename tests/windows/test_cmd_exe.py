"""What cmd.exe is given. Wine's cmd.exe reads some of it otherwise than Windows does."""

import pytest

from bridge.system.cmd_exe import as_batch, program_line


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        ("npm ci && npm test 2>&1", "call npm ci && call npm test 2>&1"),
        ("git status & echo a & rem b", None),
        ('echo "a & npm" ^& npm', None),
        (":label\nD:\n)", None),
        ("if exist a (npm a) else npm b", "if exist a (call npm a) else call npm b"),
        ('if not "%OS%"=="a b" start.cmd', 'if not "%OS%"=="a b" call start.cmd'),
        ("git log --format=%h%n%s a%20%os%", "git log --format=%%h%%n%%s a%%20%os%"),
        ("set x=1\necho %x% %x:1=2% %VIRTUAL_ENV%", None),
        ("for %f in (*) do npm %~nf_a 5%", "for %%f in (*) do call npm %%~nf_a 5%%%%"),
        ("for %%f in (*) do echo %%f", None),
        ('npm i "a@^1"', 'call npm i "a@%%CARET_BRIDGE_TEXT_0%%1"'),
        ("echo é é", "echo %CARET_BRIDGE_TEXT_0% %CARET_BRIDGE_TEXT_0%"),
    ],
)
def test_a_batch_file_means_what_was_typed(typed, written):
    script, _ = as_batch(typed, ["OS"], lambda word: word == "git")
    assert script.decode().split("\r\n") == ["@echo off", *(written or typed).split("\n"), ""]


def test_the_arguments_of_a_batch_program_stay_text():
    line = program_line(["C:/a b/npx.CMD", "-y", "", 'a"&b', "%OS%", "c d\\"])
    assert line.endswith(r'/c ""C:\a b\npx.CMD" -y "" "a""&b" "%%cd:~,%OS%%cd:~,%" "c d\\""')
    with pytest.raises(ValueError, match="several lines"):
        program_line(["npx.cmd", "a\nb"])
