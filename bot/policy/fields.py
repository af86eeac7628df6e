"""The kinds of value that config keys take, and the base class of the config's sections."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from bot.model import Frozen
from bot.policy.patterns import matcher

MAX_COUNT = 64
# YAML's ways to give no value. The config's loader leaves them as text.
_NULL = ("", "~", "null", "Null", "NULL")


def plain_key(typed: str) -> str:
    return typed.lower().replace("-", "_")


def if_text(convert: Callable[[str], object]) -> BeforeValidator:
    """Converts a value that was typed as text, and leaves any other for the field to judge."""
    return BeforeValidator(lambda value: convert(value) if isinstance(value, str) else value)


def _valid_pattern(pattern: str) -> str:
    matcher([pattern])
    return pattern


def inside_the_checkout(pattern: str) -> str:
    path = PurePosixPath(pattern)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("expected a path inside the repository, from its root")
    return pattern


ONE_OR_MORE = if_text(lambda text: text.split(", "))
ANY_CASE = if_text(str.lower)
_ASCENDING = AfterValidator(lambda counts: tuple(sorted(set(counts))))

Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Counts = Annotated[tuple[Count, ...], if_text(lambda text: text.split(",")), _ASCENDING]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Patterns = Annotated[tuple[Annotated[str, AfterValidator(_valid_pattern)], ...], ONE_OR_MORE]
Seconds = Annotated[float, Field(gt=0, le=86400)]
SecondsOrZero = Annotated[float, Field(ge=0, le=86400)]

Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$", max_length=255)]
Label = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=64)]
# A name, or a name with the one size to try.
Axis = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*(=[1-9][0-9]?)?$")]
Command = Annotated[str, Field(pattern=r"^[^\x00]+$")]
RunnerLabels = Annotated[tuple[Line, ...], ONE_OR_MORE, Field(min_length=1)]


class Section(Frozen):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, typed: object) -> object:
        """Accepts keys in any case, and drops a key with no value so that it keeps its default."""
        if not isinstance(typed, dict):
            return typed
        given = {plain_key(key): value for key, value in typed.items()}
        return {
            key: value for key, value in given.items() if value not in _NULL or key not in cls.model_fields
        }


class Named(Section):
    name: Label


NamedSection = TypeVar("NamedSection", bound=Named)


def distinct(entries: tuple[NamedSection, ...]) -> tuple[NamedSection, ...]:
    names = [entry.name.lower() for entry in entries]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"two entries are named `{repeated}`")
    return entries
