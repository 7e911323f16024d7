"""The README's first commands install only what is missing, so they work again offline."""

import pytest

from tools import environment


@pytest.mark.parametrize(
    ("first", "second", "installs"),
    [(True, True, 1), (True, False, 1), (False, False, 1), (False, True, 2)],
)
def test_an_install_is_repeated_only_to_add_the_development_tools(
    monkeypatch, tmp_path, first, second, installs
):
    commands = []
    monkeypatch.setattr(environment, "VENV", tmp_path)
    monkeypatch.setattr(environment.venv, "create", lambda *_, **__: None)
    monkeypatch.setattr(environment, "run", lambda *command: commands.append(command))
    environment.prepare(development=first)
    environment.prepare(development=second)
    assert len(commands) == installs
