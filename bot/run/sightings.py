"""What one rank saw of a call."""

from typing import Annotated

from pydantic import Field

from bot.model import Frozen, Location
from bot.run.observed import Value

Digest = Annotated[int, Field(ge=0, lt=2**64)]


class Portion(Frozen):
    """One input array."""

    # The whole is the sum of the ranks' arrays, as of a DTensor's shards, each set among zeros.
    is_term: bool
    # Both add up over the ranks: of the elements with their positions, and without.
    placed: Digest
    elements: Digest
    size: int
    shape: tuple[int, ...]


class Output(Frozen):
    digest: Digest
    is_term: bool
    # From the first rank, and of a term from all.
    value: Value | None
    ordered: Value | None


class Sighting(Frozen):
    function: str
    place: Location
    number: int
    within: tuple[tuple[str, int], ...]
    tester: Location | None
    is_gradient: bool
    # A digest of the inputs that are no arrays, and of random states. None if not comparable.
    settings: str | None
    inputs: tuple[Portion, ...]
    # A digest of what it gave to sums and gatherings.
    given: str
    fed: tuple[Digest, int]
    trains: bool
    outputs: tuple[Output, ...]
    epsilon: float
    norm: float
    adaptive: bool
    ran: tuple[Location, ...]
