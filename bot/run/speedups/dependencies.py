"""What the processes that ran some tests depended on."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from bot.probe.protocol import DependsOn, ProcessEnded


@dataclass(eq=False)
class Dependencies:
    used: set[tuple[str, str]] = field(default_factory=set)
    ran: set[tuple[str, int]] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)
    # The processes that have told all that they ran.
    covered: set[str] = field(default_factory=set)

    def take(self, message: DependsOn | ProcessEnded) -> None:
        if isinstance(message, DependsOn):
            self.used.add((message.kind, message.name))
            return
        self.packages |= message.packages
        if message.ran is not None:
            self.covered.add(message.process)
            self.ran.update((path, line) for path, lines in message.ran.items() for line in lines)

    def of(self, kind: str) -> set[str]:
        return {name for each, name in self.used if each == kind}

    @property
    def knows_functions(self) -> bool:
        return self.of("process") <= self.covered

    @classmethod
    def of_all(cls, parts: Iterable["Dependencies"]) -> "Dependencies":
        whole = cls()
        for part in parts:
            for name, values in vars(part).items():
                vars(whole)[name] |= values
        return whole
