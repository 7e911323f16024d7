"""Builds the Settings from three sources: a flag beats a variable, which beats the file.

Each source gives a setting as texts, which the setting's one parser reads. The strongest source
that has a setting gives its whole value. Only the lists that restrict the agent are joined across
sources, so that one more restriction does not lift the others.

A flag that asks for something is refused by a command that would not do it. A variable or a key
is not, since it is set for all commands at once.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import frozen

from bridge.cli.arguments import Flags, UsageError
from bridge.cli.settings_file import read_keys, usual_file
from bridge.model.quirks import DISPUTES
from bridge.model.settings import CLOUD_ASK, GRANTS, Declaration, Settings, declarations

_REPLACED_BY_FAKE = ("endpoint", "agent_endpoint", "cloud_endpoint", "sdk_bridge")
_GIVEN_TWICE = "given twice, with different values. Keep one"
_JOINED = ("ask", "deny", "sandbox_hide")
# With these, the fake's runs would reach the user's real conversations, servers and screen.
_NOT_FOR_FAKE = ("state_dir", "mirror", "mcp_config", "computer_command")


@frozen
class Loaded:
    settings: Settings
    # By the setting's name, the value of each flag that was given, other than an off flag.
    flagged: dict[str, Any]
    # By flag, the file, line and key of each setting that the file decided.
    places: dict[str, str]


def _parse(setting: Declaration, source: str, texts: Sequence[str]) -> Any:
    """Return the value of these texts. `source` is what an error calls them."""
    try:
        parsed = [setting.parse(text) for text in texts]
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from None
    if not setting.repeatable:
        # The last use wins, so that a flag can override an alias. But a prompt would be lost.
        if setting.name == "system" and len(set(parsed)) > 1:
            raise UsageError(f"{source}: {_GIVEN_TWICE}")
        return parsed[-1] if parsed else setting.default
    items, by_name = sum(parsed, ()), dict[str, object]()
    for name, value in (item for item in items if isinstance(item, tuple)):
        if by_name.setdefault(name, value) != value:
            raise UsageError(f"{source}: {name[:80]!r} is {_GIVEN_TWICE}")
    if setting.name == "quirk":
        for sides in DISPUTES.values():
            if len(given := [side for side in sides if side in items]) > 1:
                raise UsageError(f"{source}: {' and '.join(given)} exclude each other")
    return items


def _from_flags(command: str, flags: Flags) -> dict[str, Any]:
    values = {}
    for setting in (one for one in declarations() if one.name in flags):
        texts = [text for text in flags[setting.name] if text is not None]
        if texts and None in flags[setting.name]:
            raise UsageError(f"{setting.flag} and {setting.off_flag} exclude each other")
        if texts and setting.only_for and command not in setting.only_for:
            takers = ", ".join(setting.only_for)
            raise UsageError(f"{setting.flag}: `{command}` does not use it. It is for: {takers}")
        values[setting.name] = _parse(setting, setting.flag, texts)
    return values


def _from_variables(environ: Mapping[str, str], flags: Flags) -> dict[str, Any]:
    """Read the variables that no flag overrides. An empty one counts as unset."""
    values = {}
    replaced = {name for name in flags if name not in _JOINED or None in flags[name]}
    for setting in (one for one in declarations() if one.name not in replaced):
        for variable in (setting.variable, setting.fallback_variable):
            if variable and (text := environ.get(variable, "").strip()):
                texts = text.splitlines() if setting.repeatable else [text]
                values[setting.name] = _parse(setting, variable, texts)
                break
    return values


def _over(weaker: dict[str, Any], stronger: dict[str, Any]) -> dict[str, Any]:
    """Merge two sources. A group of tools that the stronger one lists is its to decide."""
    decided = {group for name in GRANTS for group in stronger.get(name, ())}
    left = weaker | {
        name: tuple(group for group in weaker[name] if group not in decided)
        for name in GRANTS
        if name in weaker
    }
    if stronger.get("fake") is False:
        # Or --no-fake would leave a scenario behind, and be refused for it.
        left.pop("scenario", None)
    if "model" in stronger:
        # Parameters are those of one model.
        left.pop("param", None)
    joined = {name: left.get(name, ()) + stronger[name] for name in _JOINED if stronger.get(name)}
    return left | stronger | joined


def load_settings(command: str, flags: Flags, environ: Mapping[str, str]) -> Loaded:
    """Return the settings of this command. Raises UsageError or NotTextError."""
    from_flags, from_variables = _from_flags(command, flags), _from_variables(environ, flags)
    values = from_variables | from_flags
    is_named = "config" in values
    # A test of another program starts fake-backend, and must go the same way on every machine.
    path = values.get("config") if is_named or command == "fake-backend" else usual_file()
    keys = read_keys(path) if path else []
    from_file = {one.name: _parse(one, place, texts) for one, place, texts in keys}
    if (from_file | values).get("fake") and not is_named:
        from_file = {name: it for name, it in from_file.items() if name not in _NOT_FOR_FAKE}
    merged = _over(_over(from_file, from_variables), from_flags)
    merged["config"] = path
    settings = Settings(**merged)
    flagged = {name: value for name, value in from_flags.items() if None not in flags[name]}
    for setting in declarations():
        if settings.fake and setting.name in flagged and setting.name in _REPLACED_BY_FAKE:
            raise UsageError(f"{setting.flag}: under --fake, every call goes to the embedded fake")
    is_misdirected = "endpoint" in flagged and "cloud_endpoint" not in merged
    if is_misdirected and command in ("cloud", CLOUD_ASK):
        raise UsageError("--endpoint: cloud calls do not go there. Use --cloud-endpoint")
    decided = from_file.keys() - values.keys()
    return Loaded(settings, flagged, {one.flag: at for one, at, _ in keys if one.name in decided})
