from tests.builtin_tools.conftest import agent, equipped, new_agent, workspace  # noqa: F401 - fixtures
