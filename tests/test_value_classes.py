"""Our `frozen` gives what `attrs.frozen` gives."""

import attrs
import pytest

from bridge.model.frozen import frozen


def classes(decorate):
    @decorate
    class Named:
        name: str
        secret: str = attrs.field(default="", repr=False)

    @decorate(kw_only=True)
    class Sized(Named):
        size: int = 0

    class Renamed(Named):
        pass

    return [Named("a"), Named("a"), Named("a", "key"), Named("b"), Sized("a"), Renamed("a"), "a"]


def test_equality_hashes_and_text_are_those_of_attrs():
    def seen(values):
        pairs = [(one == other, one != other) for one in values for other in values]
        return pairs, len(set(values)), [repr(value) for value in values]

    assert seen(classes(frozen)) == seen(classes(attrs.frozen))


def test_a_secret_field_is_not_shown_and_no_field_can_be_changed():
    value = classes(frozen)[2]
    assert repr(value) == "Named(name='a')"
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        value.name = "b"
