"""What a rule reports about one line."""

from dataclasses import dataclass

from bot.model import Kind, Location


@dataclass(frozen=True)
class StaticEvidence:
    kind: Kind
    location: Location
    # What is wrong, then the remedy.
    message: str
    # The innermost def with its decorators, or the statement at module level.
    span: range = range(0)
    # The fixed size that some count does not divide. None if the size is computed.
    size: int | None = None
    # A sentence about a guard that sibling code has. A reproduced finding can reuse it.
    sibling: str = ""
    # The same line in the other identical copies of the function.
    copies: tuple[Location, ...] = ()
    # Whether the change introduced it, or left this copy unfixed. None if there is no base.
    introduced: bool | None = None
    # The calls from the suspected function to the line where the harm shows, and that line.
    trail: tuple[Location, ...] = ()
    # Whether running the function and its trail on several ranks would be sure to show the bug.
    shows_when_run: bool = False
    # The dimension of the array that a mesh splits, where the rule knows it.
    axis: int | None = None
    # The device index is the global rank, as opposed to a device that was never made current.
    by_global_rank: bool = False
    # Only a run on several hosts can show it.
    needs_hosts: bool = False
    # The way of judging training whose finding would be this very fault.
    way: str = ""
    # In place of its kind's title.
    title: str = ""
    # The file and the lines of the function whose trace showed it, which may only call the one at `location`.
    traced_in: str = ""
    traced: range = range(0)

    @property
    def may_be_zero(self) -> bool:
        """Whether it is about a computed size that can round down to 0."""
        return self.kind is Kind.INDIVISIBLE and self.size is None
