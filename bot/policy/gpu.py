"""The config's `gpu` section: the runners, and when they are used."""

from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from bot.model import listed
from bot.policy.fields import (
    ANY_CASE,
    ONE_OR_MORE,
    Count,
    Line,
    Named,
    Patterns,
    Seconds,
    SecondsOrZero,
    Section,
    distinct,
    if_text,
)
from bot.policy.patterns import matcher
from bot.policy.service import Logins

WORKFLOWS = ".github/workflows"
# Among `authors`, everyone with write access.
WRITERS = "writers"


def _workflow_file(path: str) -> str:
    name = path.removeprefix(f"{WORKFLOWS}/")
    if "/" in name or not name.endswith((".yml", ".yaml")):
        raise ValueError(f"expected the name of a .yml file in {WORKFLOWS}")
    return name


class GpuPlatform(StrEnum):
    CUDA = "cuda"
    ROCM = "rocm"


def which_runners(labels: Sequence[str], group: str | None, quoted: Callable[[str], str] = str) -> str:
    """Words that follow "a runner"."""
    in_group = f"in the group {quoted(group)}" if group else ""
    return f"{in_group} with the labels {listed(map(quoted, labels))}".strip() if labels else in_group


class Container(Section):
    """As a workflow's `container`, which is given this as it stands."""

    image: Line
    options: Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$")] | None = None


class Runner(Section):
    """What a job needs of its runner, besides labels."""

    group: Line | None = None
    container: Annotated[Container | None, if_text(lambda image: {"image": image})] = None
    submodules: bool = False
    lfs: bool = False

    @property
    def needs_workflow_support(self) -> bool:
        """Whether it asks for what the first revision of the workflow would pass over."""
        return bool(self.container or self.submodules or self.lfs)


class Pool(Runner, Named):
    """Identical self-hosted runners."""

    runs_on: Annotated[tuple[Line, ...], ONE_OR_MORE] = ()
    gpus: Count
    platform: Annotated[GpuPlatform, ANY_CASE] = GpuPlatform.CUDA
    jobs: Annotated[int, Field(ge=1, le=256)] = 1
    timeout: Seconds = 3600

    @model_validator(mode="after")
    def _names_runners(self) -> Self:
        if not self.runs_on and not self.group:
            raise ValueError("expected `runs_on`, or a `group`")
        return self

    @property
    def runner(self) -> Runner:
        return Runner(**{name: getattr(self, name) for name in Runner.model_fields})


class Automatic(Section):
    """Which commits run with no approval. No `paths` means any change."""

    paths: Patterns = ()
    authors: Logins = (WRITERS,)
    merge_queue: bool = False

    def covers(self, changed: Iterable[str] | None) -> bool:
        """`changed` is None if there are too many paths to list."""
        return not self.paths or changed is None or any(map(matcher(self.paths), changed))


def _switched(text: str) -> object:
    return {"true": {}, "false": None}.get(text.lower(), text)


class Gpu(Section):
    label: Annotated[Line, Field(max_length=50)] = "run-multi-gpu"
    workflow: Annotated[Line, AfterValidator(_workflow_file)] = "ranksweep.yml"
    pools: Annotated[tuple[Pool, ...], AfterValidator(distinct)] = ()
    auto: Annotated[Automatic | None, if_text(_switched)] = None
    runner_wait: Seconds = 1800
    fix_budget: SecondsOrZero = 0
