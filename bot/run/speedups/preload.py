"""What a fork server has imported, and under which variables."""

from collections.abc import Mapping
from dataclasses import dataclass

# Every server that imports anything begins with this.
FIRST = "pytest"
MAX_RETRIES = 2


@dataclass(frozen=True)
class PreloadSpec:
    modules: tuple[str, ...] = ()
    # Variables that the project sets, or removes, before it imports them.
    settings: tuple[tuple[str, str | None], ...] = ()
    retries: int = 0

    def retried(self, settings: Mapping[str, str | None]) -> "PreloadSpec":
        if not settings or self.retries == MAX_RETRIES:
            return PreloadSpec()
        return PreloadSpec(
            self.modules, tuple(sorted((dict(self.settings) | dict(settings)).items())), self.retries + 1
        )

    def applied_to(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in {**env, **dict(self.settings)}.items() if value is not None}
