"""A host's choice of model, in the two forms that accounts are reported to accept."""

from attrs import evolve, field

from bridge.model.efforts import split_effort
from bridge.model.frozen import frozen
from bridge.model.requests import AUTO_MODEL, ModelChoice, ParamValue
from bridge.pb import run_pb2

WIRE_AUTO = "default"


def _spelled(value: ParamValue) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _effort_parameter(model: str) -> str:
    return "reasoning" if model.startswith("gpt-") else "effort"


@frozen
class Selection:
    model_id: str
    parameters: dict[str, str] = field(factory=dict)
    max_mode: bool = False

    @classmethod
    def of(cls, choice: ModelChoice, *, listed_max_mode: bool = False) -> "Selection":
        parameters = {name: _spelled(value) for name, value in choice.model_params.items()}
        max_mode = parameters.pop("max_mode", _spelled(listed_max_mode)).lower() in ("true", "1")
        if "effort" in parameters and "reasoning" not in parameters:
            parameters[_effort_parameter(choice.model)] = parameters.pop("effort")
        if choice.model == "composer-2.5":
            # Reported: without this, the bare id gets the dearer fast tier.
            parameters.setdefault("fast", "false")
        return cls(WIRE_AUTO if choice.model == AUTO_MODEL else choice.model, parameters, max_mode)

    @property
    def name(self) -> str:
        return AUTO_MODEL if self.model_id == WIRE_AUTO else self.model_id

    @property
    def reported_params(self) -> dict[str, str]:
        return self.parameters | ({"max_mode": "true"} if self.max_mode else {})

    @property
    def has_effort_suffix(self) -> bool:
        return bool(split_effort(self.model_id))

    def other_form(self) -> "Selection | None":
        """The same model, effort and tier, with the effort moved into or out of the id."""
        rest = dict(self.parameters)
        effort = rest.pop("reasoning", None) or rest.pop("effort", None)
        if effort and self.model_id != WIRE_AUTO and not self.has_effort_suffix:
            tier = "-fast" if rest.pop("fast", None) == "true" else ""
            return evolve(self, model_id=f"{self.model_id}-{effort}{tier}", parameters=rest)
        if not effort and (suffixed := split_effort(self.model_id)):
            base, effort, fast = suffixed
            spelled_out = {_effort_parameter(base): effort} | ({"fast": "true"} if fast else {})
            return evolve(self, model_id=base, parameters=spelled_out | rest)
        return None

    def apply_to(self, request: run_pb2.RunRequest) -> None:
        request.requested_model.model_id = self.model_id
        request.requested_model.max_mode = self.max_mode
        for name, value in self.parameters.items():
            request.requested_model.parameters.add(id=name, value=value)
        # Reported: the older selector conflicts with explicit parameters.
        if not self.parameters:
            details = request.model_details
            details.model_id = details.display_model_id = details.display_name = self.model_id
            if self.max_mode:
                details.max_mode = True
