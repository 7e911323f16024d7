"""`attrs.frozen`, with one `__eq__`, `__hash__` and `__repr__` for all classes.

attrs would compile the three anew for each class, which is a quarter of our share of start-up.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

import attrs

__all__ = ["frozen"]


def _values(instance: Any) -> tuple[object, ...]:
    return tuple([getattr(instance, field.name) for field in instance.__attrs_attrs__])


def _eq(instance: Any, other: object) -> Any:
    if type(other) is not type(instance):
        return NotImplemented
    return _values(instance) == _values(other)


def _hash(instance: Any) -> int:
    return hash((type(instance), _values(instance)))


def _repr(instance: Any) -> str:
    names = (field.name for field in instance.__attrs_attrs__ if field.repr)
    shown = ", ".join(f"{name}={getattr(instance, name)!r}" for name in names)
    return f"{type(instance).__name__}({shown})"


def _frozen(cls: Any = None, *, kw_only: bool = False) -> Any:
    if cls is None:
        return partial(_frozen, kw_only=kw_only)
    cls.__eq__, cls.__hash__, cls.__repr__ = _eq, _hash, _repr
    return attrs.frozen(cls, eq=False, repr=False, kw_only=kw_only)


if TYPE_CHECKING:
    # mypy knows attrs by name.
    from attrs import frozen
else:
    frozen = _frozen
