"""Turns a host's choice of model into the two forms that accounts are reported to accept.

By name: the model's name in the catalogue, and one whole variant. By id: the listed id that stands
for that variant. Where the catalogue does not know the model, the id is looked up in the listing,
and the name is a guess from its spelling.
"""

from collections.abc import Sequence

from attrs import evolve

from bridge.agent.listing import CatalogueModel, ListedModel, Variant
from bridge.model.choosing import (
    SWITCHES,
    Selection,
    Spelling,
    Wish,
    demands_of,
    invalid_params,
    same_effort,
)
from bridge.model.quirks import Quirk, Quirks
from bridge.model.requests import AUTO_MODEL, EFFORT_NAMES, WIRE_AUTO
from bridge.pb import run_pb2


def apply_selection(selection: Selection, request: run_pb2.RunRequest) -> None:
    request.requested_model.model_id = selection.model_id
    request.requested_model.max_mode = selection.max_mode
    for name, value in selection.parameters.items():
        request.requested_model.parameters.add(id=name, value=value)
    # Reported: the older selector conflicts with explicit parameters.
    if not (selection.by_name or selection.parameters):
        details = request.model_details
        details.model_id = details.display_model_id = details.display_name = selection.model_id
        if selection.max_mode:
            details.max_mode = True


def _wire_id(model: str) -> str:
    return WIRE_AUTO if model == AUTO_MODEL else model


def find_in_catalogue(
    model: str, catalogue: Sequence[CatalogueModel]
) -> tuple[CatalogueModel, dict[str, str], list[Variant]] | None:
    """Return the model of this id, the parameters that the id adds, and the variants it names."""
    for entry in catalogue:
        if named := [variant for variant in entry.variants if variant.listed_id == model]:
            return entry, {}, named
    for entry in catalogue:
        if model == entry.id or model in entry.aliases:
            return entry, {}, []
    # A listed id less its effort, such as claude-opus-5-thinking-fast.
    spelling = Spelling.of(model)
    for entry in () if spelling.effort else catalogue:
        ids = (variant.listed_id for variant in entry.variants if variant.listed_id)
        if any(Spelling.of(listed).base == spelling.base for listed in ids):
            flags = {"thinking": spelling.thinking, "fast": spelling.fast}
            return entry, {name: "true" for name, is_set in flags.items() if is_set}, []
    return None


def usual_variant(variants: Sequence[Variant], max_mode: bool = False) -> Variant:
    return min(variants, key=lambda one: (one.max_mode != max_mode, not one.is_default))


def _nearest_variant(
    wish: Wish, entry: CatalogueModel, named: Sequence[Variant], max_mode: bool
) -> Variant:
    """Return the variant that fits the wish, and is most like what the id alone would give.

    The id's own effort, its thinking, and a tier that is not fast count as part of the wish.
    """
    usual = usual_variant(named or entry.variants, max_mode)
    start, implied = dict(usual.parameters), {}
    if named:
        kept = (*EFFORT_NAMES, "fast", *(["thinking"] if start.get("thinking") == "true" else []))
        implied = {name: value for name, value in start.items() if name in kept}
    elif "false" in entry.parameters.get("fast", ()):
        # Reported: a model's own default can be the dearer fast tier.
        implied = {"fast": "false"}
    if not (named or usual.is_default):
        start["thinking"] = "false"
    demands = implied | demands_of(wish, entry.id, entry.parameters)
    fitting = [
        one
        for one in entry.variants
        if all(one.parameters.get(name, "false") == value for name, value in demands.items())
        and not (one.max_mode and wish.max_mode is False)
    ]
    if not fitting:
        demands |= {"max_mode": "false"} if wish.max_mode is False else {}
        wanted = ", ".join(f"{name}={value}" for name, value in demands.items())
        raise invalid_params(f"{entry.id} has no variant with {wanted}.")

    def distance(variant: Variant) -> tuple[bool, int, bool]:
        changes = sum(start.get(name) != value for name, value in variant.parameters.items())
        return variant.max_mode != max_mode, changes, not variant.is_default

    return min(fitting, key=distance)


def _from_catalogue(
    wish: Wish, entry: CatalogueModel, named: Sequence[Variant], listed_max_mode: bool
) -> list[Selection]:
    has_effort = any(name in entry.parameters for name in EFFORT_NAMES)
    id_decides = wish.model != entry.id and Spelling.of(wish.model).effort
    if wish.effort_is_hint and (id_decides or not has_effort):
        wish = wish.without_effort()
    wants_max = listed_max_mode if wish.max_mode is None else wish.max_mode
    variant = _nearest_variant(wish, entry, named, wants_max)
    max_mode = wants_max or variant.max_mode
    by_name = Selection(
        _wire_id(entry.id),
        variant.parameters,
        max_mode,
        by_name=True,
        known_as=wish.model if variant in named else None,
        window=variant.window,
        takes_images=entry.images is not False,
    )
    if not variant.listed_id:
        return [by_name]
    # Variants that differ only in their window share an id, which then stands for the usual one.
    twins = [one for one in entry.variants if one.listed_id == variant.listed_id]
    if variant != usual_variant(twins, max_mode):
        return [by_name]
    listed = _wire_id(variant.listed_id)
    return [by_name, evolve(by_name, model_id=listed, parameters={}, by_name=False, known_as=None)]


def _wanted_spelling(wish: Wish) -> Spelling:
    own, given = Spelling.of(wish.model), wish.parameters
    return Spelling(
        own.base,
        wish.effort or own.effort,
        given["thinking"] == "true" if "thinking" in given else own.thinking,
        given["fast"] == "true" if "fast" in given else own.fast,
    )


def _listed_id(wish: Wish, wanted: Spelling, listing: Sequence[ListedModel]) -> str | None:
    found = {
        spelling.thinking: row.id
        for row in listing
        if (spelling := Spelling.of(row.id)).base == wanted.base
        and same_effort(spelling.effort, wanted.effort)
        and spelling.fast == wanted.fast
    }
    # Some efforts exist only with thinking.
    may_think = wanted.effort and "thinking" not in wish.parameters
    return found.get(wanted.thinking) or (found.get(True) if may_think else None)


def _guessed_name(wish: Wish, wanted: Spelling) -> Selection:
    parameters = wish.without_effort().parameters
    if wanted.effort:
        usual = "reasoning" if wanted.base.startswith(("gpt-", "kimi-", "glm-")) else "effort"
        given = (name for name in EFFORT_NAMES[1:] if name in wish.parameters)
        parameters[next(given, usual)] = wanted.effort
    for name in SWITCHES:
        if getattr(wanted, name):
            parameters[name] = "true"
    if wanted.base == "composer-2.5":
        # Reported: without this, the bare id gets the dearer fast tier.
        parameters.setdefault("fast", "false")
    return Selection(_wire_id(wanted.base), parameters, by_name=bool(parameters))


def _from_listing(wish: Wish, listing: Sequence[ListedModel]) -> list[Selection]:
    own, ids = Spelling.of(wish.model), {row.id for row in listing}
    if wish.effort_is_hint and wish.effort:
        is_offered = _listed_id(wish, _wanted_spelling(wish), listing)
        if own.effort or wish.model == AUTO_MODEL or (wish.model in ids and not is_offered):
            wish = wish.without_effort()
    wanted = _wanted_spelling(wish)
    by_name = _guessed_name(wish, wanted)
    others = wish.without_effort().parameters
    others = {name: value for name, value in others.items() if name not in SWITCHES}
    if wanted == own:
        by_id = Selection(_wire_id(wish.model), others)
        is_bare = wish.model == wanted.base
        return [by_name] if is_bare else [by_id, by_name]
    if listed := _listed_id(wish, wanted, listing):
        return [Selection(listed, others), by_name]
    words = [wanted.base, "thinking" * wanted.thinking, wanted.effort, "fast" * wanted.fast]
    spelled = Selection("-".join(filter(None, words)), others)
    return [by_name] if wish.model == AUTO_MODEL else [by_name, spelled]


def needs_listing(wish: Wish, catalogue: Sequence[CatalogueModel]) -> bool:
    """Whether only the listing can say which id the wish stands for, and if it is in max mode."""
    found = find_in_catalogue(wish.model, catalogue)
    return wish.model != AUTO_MODEL and not (found and found[0].has_variants)


def in_order(forms: Sequence[Selection], quirks: Quirks) -> list[Selection]:
    if Quirk.MODEL_BY_CATALOGUE in quirks:
        return list(forms)
    return sorted(forms, key=lambda form: form.by_name == (Quirk.MODEL_BY_ID in quirks))


def forms_of(
    wish: Wish, catalogue: Sequence[CatalogueModel], listing: Sequence[ListedModel]
) -> list[Selection]:
    """Return the one or two forms of a wish, the better first. Raises if no variant fits it."""
    in_max_mode = {row.id for row in listing if row.max_mode}
    entry, added, named = find_in_catalogue(wish.model, catalogue) or (None, {}, [])
    if entry and entry.has_variants and (wish.model != AUTO_MODEL or wish.parameters):
        wish = evolve(wish, parameters=added | wish.parameters)
        return _from_catalogue(wish, entry, named, wish.model in in_max_mode)
    if entry and wish.effort_is_hint and not entry.reasoning:
        wish = wish.without_effort()
    forms = _from_listing(wish, listing)
    known = entry.variants[0] if entry else Variant()
    usually = known.max_mode or any(form.name in in_max_mode for form in forms)
    return [
        evolve(
            form,
            max_mode=usually if wish.max_mode is None else wish.max_mode,
            window=known.window,
            takes_images=not entry or entry.images is not False,
        )
        for form in forms
    ]
