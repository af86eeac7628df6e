"""The config's `gpu` section: the runners, and when they are used."""

from enum import StrEnum
from typing import Annotated

from pydantic import AfterValidator, Field

from bot.policy.fields import (
    ANY_CASE,
    Count,
    Line,
    Named,
    RunnerLabels,
    Seconds,
    SecondsOrZero,
    Section,
    distinct,
)

WORKFLOWS = ".github/workflows"


def _workflow_file(path: str) -> str:
    name = path.removeprefix(f"{WORKFLOWS}/")
    if "/" in name or not name.endswith((".yml", ".yaml")):
        raise ValueError(f"expected the name of a .yml file in {WORKFLOWS}")
    return name


class GpuPlatform(StrEnum):
    CUDA = "cuda"
    ROCM = "rocm"


class Pool(Named):
    """A group of identical self-hosted runners."""

    runs_on: RunnerLabels
    gpus: Count
    platform: Annotated[GpuPlatform, ANY_CASE] = GpuPlatform.CUDA
    jobs: Annotated[int, Field(ge=1, le=256)] = 1
    timeout: Seconds = 3600


class Gpu(Section):
    label: Annotated[Line, Field(max_length=50)] = "run-multi-gpu"
    workflow: Annotated[Line, AfterValidator(_workflow_file)] = "ranksweep.yml"
    pools: Annotated[tuple[Pool, ...], AfterValidator(distinct)] = ()
    runner_wait: Seconds = 1800
    fix_budget: SecondsOrZero = 0
