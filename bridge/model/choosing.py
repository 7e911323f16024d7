"""A host's choice of model, and what it comes to. The local and the SDK runtime share this."""

import re
from fnmatch import fnmatchcase

from attrs import evolve, field, frozen

from bridge.model.events import Notice
from bridge.model.failure import Code, Failure, FailureError, failed
from bridge.model.requests import (
    AUTO_MODEL,
    EFFORT_NAMES,
    WIRE_AUTO,
    ModelChoice,
    ParamValue,
    PlacedRun,
    Run,
)
from bridge.model.settings import Settings

DEFAULT_CONTEXT_LIMIT = 200_000
# "max" here is an effort. Thinking comes before or after it, and the tier is always last.
_SPELLING = (
    r"(?s)(.+?)(-thinking)?(?:-(none|minimal|low|medium|extra-high|high|xhigh|max))?"
    r"(-thinking)?(-fast)?"
)
_WINDOW_UNITS = {"": 1, "k": 1000, "m": 1_000_000}
# A host may set these to false even on a model that lacks them.
SWITCHES = ("fast", "thinking")
_YES, _NO = ("true", "1"), ("false", "0")


@frozen
class Spelling:
    """What a listed id spells out. It is a guess, for models that the catalogue does not know."""

    base: str
    effort: str | None
    thinking: bool
    fast: bool

    @classmethod
    def of(cls, model: str) -> "Spelling":
        found = re.fullmatch(_SPELLING, model)
        assert found, "any id but an empty one has a base"
        # Some Grok ids are listed with a prefix that their base lacks.
        base = re.sub(r"^cursor-(?=grok)", "", found[1])
        return cls(base, found[3], bool(found[2] or found[4]), bool(found[5]))


def same_effort(one: str | None, other: str | None) -> bool:
    return one == other or {one, other} == {"xhigh", "extra-high"}


def _effort_in(parameters: dict[str, str], default: str | None = None) -> str | None:
    return next((parameters[name] for name in EFFORT_NAMES if name in parameters), default)


@frozen
class Selection:
    """One form of a choice of model, as one attempt sends it."""

    model_id: str
    parameters: dict[str, str] = field(factory=dict)
    max_mode: bool = False
    by_name: bool = False
    # The host's name for the model, if the catalogue knows it by another name.
    known_as: str | None = None
    window: int | None = None
    takes_images: bool = True

    @property
    def name(self) -> str:
        return self.known_as or (AUTO_MODEL if self.model_id == WIRE_AUTO else self.model_id)

    @property
    def reported_params(self) -> dict[str, str]:
        return self.parameters | ({"max_mode": "true"} if self.max_mode else {})

    @property
    def effort(self) -> str | None:
        return _effort_in(self.parameters, Spelling.of(self.model_id).effort)


def invalid_params(problem: str) -> FailureError:
    return failed(Code.INVALID_REQUEST, f"model_params: {problem}")


def _spelled(name: str, value: ParamValue) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if name not in (*SWITCHES, "max_mode"):
        return text
    if text.lower() not in (*_YES, *_NO):
        raise invalid_params(f"{name} must be true or false.")
    return "true" if text.lower() in _YES else "false"


@frozen
class Wish:
    """A host's choice of model, with every value as the service spells it."""

    model: str
    parameters: dict[str, str]
    max_mode: bool | None
    # The effort is only a client's default. It yields to the id's own, and to a model with none.
    effort_is_hint: bool

    @classmethod
    def of(cls, choice: ModelChoice, *, effort_is_hint: bool = False) -> "Wish":
        """Normalise a choice, or raise FailureError if a parameter is invalid."""
        parameters = {name: _spelled(name, value) for name, value in choice.model_params.items()}
        if len({parameters[name] for name in EFFORT_NAMES if name in parameters}) > 1:
            raise invalid_params(f"{', '.join(EFFORT_NAMES)} are one parameter. Give it one value.")
        max_mode = parameters.pop("max_mode", None)
        model = AUTO_MODEL if choice.model == WIRE_AUTO else choice.model
        return cls(
            model, parameters, None if max_mode is None else max_mode == "true", effort_is_hint
        )

    @property
    def effort(self) -> str | None:
        return _effort_in(self.parameters)

    def without_effort(self) -> "Wish":
        rest = {name: value for name, value in self.parameters.items() if name not in EFFORT_NAMES}
        return evolve(self, parameters=rest)


def wishes_of(run: Run, settings: Settings) -> list[Wish]:
    """Return the models to try, in order. Raises FailureError for an invalid parameter."""
    is_hint = isinstance(run, PlacedRun) and run.effort_is_hint
    choices = (evolve(choice, model=settings.real_model(choice.model)) for choice in run.choices)
    return [Wish.of(choice, effort_is_hint=is_hint) for choice in choices]


def unused_effort(wish: Wish, form: Selection) -> Notice | None:
    if (
        not wish.effort_is_hint
        or wish.effort is None
        or same_effort(wish.effort.lower(), form.effort)
    ):
        return None
    said = f"The effort is not used, as {form.name} has none, or its id sets one."
    return Notice("effort_unused", said)


def demands_of(wish: Wish, model: str, known: dict[str, list[str]]) -> dict[str, str]:
    """Return the wish's parameters in the model's own spelling. Raises if it lacks one."""
    demands = {}
    for name, value in wish.parameters.items():
        spellings = EFFORT_NAMES if name in EFFORT_NAMES else ()
        own = next((one for one in spellings if one in known), name)
        if own in known:
            matches = (one for one in known[own] if same_effort(one.lower(), value.lower()))
            if (spelled := next(matches, None)) is None:
                problem = f"{model} has no {name} {value[:40]!r}."
                raise invalid_params(f"{problem} It has: {', '.join(known[own])}.")
            demands[own] = spelled
        elif not (name in SWITCHES and value == "false"):
            problem = f"{model} has no parameter {name[:40]!r}."
            raise invalid_params(f"{problem} It has: {', '.join(known) or 'none'}.")
    return demands


def stale_models(failure: Failure) -> Notice:
    return Notice("stale_models", f"The listing failed ({failure.code}). {failure.message}")


def users_window(settings: Settings, model: str) -> int | None:
    """Return the figure that --context-limit gives this model. A bare one is the last resort."""
    given = reversed(settings.context_limit)
    matches = [(p == "*", tokens) for p, tokens in given if fnmatchcase(model, p)]
    return min(matches, key=lambda match: match[0])[1] if matches else None


def window_in(parameters: dict[str, str]) -> int | None:
    """Return the tokens that a `context` parameter such as 200k stands for."""
    context = parameters.get("context", "").lower()
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,6})?)([km]?)", context)
    return round(float(found[1]) * _WINDOW_UNITS[found[2]]) if found else None
