"""Fields that are dear to make and seldom read, such as the names of a million columns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Later(Generic[T]):
    """A value that is yet to be made."""

    make: Callable[[], T]


class MaybeLater(Generic[T]):
    """A dataclass's field that also takes a `Later`, and makes its value when first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: T | Later[T]) -> None:
        vars(instance)[self._name] = value

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:  # Dataclasses ask the class for a default, and there is none.
            raise AttributeError(self._name)
        value: T | Later[T] = vars(instance)[self._name]
        if isinstance(value, Later):
            value = vars(instance)[self._name] = value.make()
        return value
