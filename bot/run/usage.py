"""What the processes that ran some tests depended on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from bot.model import Frozen


class Used(Frozen):
    event: Literal["used"]
    # A module, another file or a folder of the project; a path outside it; a process that has begun to
    # run the project's code; a command that was started.
    kind: Literal["code", "file", "folder", "outside", "process", "command"]
    name: str


class Covered(Frozen):
    """A process is at its end."""

    event: Literal["covered"]
    process: str
    # By file, the first lines of the functions that ran. None if any may have.
    ran: dict[str, frozenset[int]] | None
    packages: frozenset[str]


@dataclass(eq=False)
class Usage:
    used: set[tuple[str, str]] = field(default_factory=set)
    ran: set[tuple[str, int]] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)
    # The processes that have told all that they ran.
    covered: set[str] = field(default_factory=set)

    def take(self, event: Used | Covered) -> None:
        if isinstance(event, Used):
            self.used.add((event.kind, event.name))
            return
        self.packages |= event.packages
        if event.ran is not None:
            self.covered.add(event.process)
            self.ran.update((path, line) for path, lines in event.ran.items() for line in lines)

    def of(self, kind: str) -> set[str]:
        return {name for each, name in self.used if each == kind}

    @property
    def knows_functions(self) -> bool:
        return self.of("process") <= self.covered

    @classmethod
    def of_all(cls, usages: Iterable["Usage"]) -> "Usage":
        whole = cls()
        for usage in usages:
            for name, values in vars(usage).items():
                vars(whole)[name] |= values
        return whole
