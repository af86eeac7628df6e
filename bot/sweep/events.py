"""The probe's messages. The project's code runs beside it, so they are validated like any outside input."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from bot.model import Frozen, Location
from bot.sweep.observed import Replay
from bot.sweep.results import Result


class Loading(Frozen):
    event: Literal["loading"]
    path: str


class FileEnded(Frozen):
    event: Literal["file"]
    path: str
    result: Result


class Collected(Frozen):
    event: Literal["collected"]
    tests: dict[str, Location]
    # The files that hold any test, selected or not.
    files: frozenset[str]


class Started(Frozen):
    event: Literal["started"]
    test: str
    pinned: bool


class Finished(Frozen):
    event: Literal["finished"]
    test: str
    result: Result


class Replayed(Frozen):
    event: Literal["replayed"]
    test: str
    replays: tuple[Replay, ...]
    unrecorded: tuple[str, ...]


Event = Loading | FileEnded | Collected | Started | Finished | Replayed
EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])
