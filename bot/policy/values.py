"""The kinds of value in a config, and the ways in which people type them."""

import shlex
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from bot.policy.patterns import matcher

WORKFLOWS = ".github/workflows"
MAX_COUNT = 64


def plain_key(typed: str) -> str:
    return typed.lower().replace("-", "_")


def as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_counts(value: object) -> object:
    return value.split(",") if isinstance(value, str) else value


def as_arguments(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


def lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _valid_pattern(pattern: str) -> str:
    matcher([pattern])
    return pattern


def inside_the_checkout(pattern: str) -> str:
    path = PurePosixPath(pattern)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("expected a path inside the repository, from its root")
    return pattern


def workflow_file(path: str) -> str:
    name = path.removeprefix(f"{WORKFLOWS}/")
    if "/" in name or not name.endswith((".yml", ".yaml")):
        raise ValueError(f"expected the name of a .yml file in {WORKFLOWS}")
    return name


Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Counts = Annotated[
    tuple[Count, ...],
    BeforeValidator(_as_counts),
    AfterValidator(lambda counts: tuple(sorted(set(counts)))),
]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Patterns = Annotated[tuple[Annotated[str, AfterValidator(_valid_pattern)], ...], BeforeValidator(as_list)]
Seconds = Annotated[float, Field(gt=0, le=86400)]
SecondsOrZero = Annotated[float, Field(ge=0, le=86400)]

Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$", max_length=255)]
Command = Annotated[str, Field(pattern=r"^[^\x00]+$")]
RunnerLabels = Annotated[tuple[Line, ...], BeforeValidator(as_list), Field(min_length=1)]
