"""The config's values that only the service reads: whom it trusts, and its sweep of the default branch."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from bot.policy.fields import ANY_CASE, ONE_OR_MORE, Seconds, Section, if_text


def _as_login(typed: str) -> str:
    """Accepts `app/NAME`, as GitHub's search does. In a YAML list, `NAME[bot]` would need quotes."""
    name = typed.strip().lower().removeprefix("@")
    return f"{name.removeprefix('app/')}[bot]" if name.startswith("app/") else name


Login = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]*(\[bot\])?$"), if_text(_as_login)]
Logins = Annotated[tuple[Login, ...], ONE_OR_MORE]


class Period(StrEnum):
    NEVER = "never"
    DAY = "day"
    WEEK = "week"


class Schedule(Section):
    every: Annotated[Period, ANY_CASE] = Period.NEVER
    budget: Seconds = 3600
