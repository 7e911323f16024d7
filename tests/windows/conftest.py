from tests.builtin_tools.conftest import agent, new_agent, workspace  # noqa: F401 - fixtures
