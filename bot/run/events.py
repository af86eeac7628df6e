"""The probe's messages. The project's code runs beside it, so they are validated like any outside input."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from bot.model import Frozen, Location
from bot.policy import Name, Text
from bot.run.observed import Replay
from bot.run.results import Failure, Result
from bot.run.sightings import Sighting
from bot.run.usage import Covered, Used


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
    # The others in the same files.
    passed_over: dict[str, Location]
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


class Stale(Frozen):
    """The frameworks were imported ahead under other settings than the project makes."""

    event: Literal["stale"]
    settings: dict[Name, Text | None]


class Offered(Frozen):
    """The probe has become a template, and waits to be forked."""

    event: Literal["offered"]


class Held(Frozen):
    """It waits between two tests, as it was asked to."""

    event: Literal["held"]


class Met(Frozen):
    """A probe that was to be a template or a scout has met the count."""

    event: Literal["met"]


class Remark(Frozen):
    event: Literal["remark"]
    kind: Literal["needs-gpu", "misbound"]
    text: str
    frames: tuple[Location, ...]


class Step(Frozen):
    """A collective that a rank has entered."""

    op: str
    detail: str
    frames: tuple[Location, ...]
    # Its group has so short a timeout that the test may be waiting for that.
    patient: bool


class State(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    LEFT = "left"
    RAISED = "raised"
    # gloo raised in a collective that a peer never entered, where NCCL would go on waiting.
    STRANDED = "stranded"
    # gloo raised for a peer's sake, and for no fault of the collectives.
    CUT_OFF = "cut-off"


class RankState(Frozen):
    event: Literal["rank"]
    pid: Annotated[int, Field(gt=0, lt=2**31)]
    # None for a process that raised before it began to join.
    rank: int | None
    size: int
    # Empty until the ranks have met.
    world: str
    nccl: bool
    state: State
    step: Step | None
    failure: Failure | None = None


class Sharing(Frozen):
    """A rank has given NCCL a tensor on this device."""

    event: Literal["sharing"]
    world: str
    rank: int | None
    device: int
    frames: tuple[Location, ...]


class RankRan(Frozen):
    event: Literal["rank-ran"]
    place: Location


class RankCall(Frozen):
    event: Literal["rank-call"]
    pid: int
    call: Sighting


class RankReplayed(Frozen):
    event: Literal["rank-replayed"]
    # A rank does not know its test.
    test: str = ""
    replays: tuple[Replay, ...]
    unrecorded: tuple[str, ...]


RankRecord = RankRan | RankCall | RankReplayed
RankEvent = Remark | RankState | Sharing
Start = Stale | Offered | Met | Held
Event = (
    Loading
    | FileEnded
    | Collected
    | Started
    | Finished
    | Replayed
    | Start
    | RankEvent
    | RankRecord
    | Used
    | Covered
)
EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])
