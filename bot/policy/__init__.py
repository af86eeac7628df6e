"""A repository's config, `.github/ranksweep.yml`: its keys, their kinds of value, and their defaults."""

import shlex
from collections.abc import Callable, Iterable
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from bot.model import Level, UsageError
from bot.policy.fields import (
    ANY_CASE,
    ONE_OR_MORE,
    Command,
    Counts,
    Line,
    Name,
    Named,
    Patterns,
    RunnerLabels,
    Seconds,
    SecondsOrZero,
    Section,
    Text,
    distinct,
    if_text,
    inside_the_checkout,
)
from bot.policy.gpu import Gpu, Runner
from bot.policy.patterns import matcher
from bot.policy.scripts import Script
from bot.policy.service import Logins, Schedule

CONFIG_PATH = ".github/ranksweep.yml"
# The first that exists is the config.
CONFIG_PATHS = (CONFIG_PATH, ".github/ranksweep.yaml")
MAX_CONFIG_BYTES = 64 * 1024
MAX_SCRIPTS = 50
GPU_PACKAGES = (
    "apex", "bitsandbytes", "causal_conv1d", "cupy", "deep_ep", "deep_gemm", "flash_attn",
    "flash_attn_interface", "flashinfer", "grouped_gemm", "mamba_ssm", "nvtx", "transformer_engine", "triton",
    "xformers",
)  # fmt: skip


class ExecutorKind(StrEnum):
    LOCAL = "local"
    ACTIONS = "actions"


class RunTestsFor(StrEnum):
    WRITERS = "writers"
    EVERYONE = "everyone"


class Downstream(Named):
    """A suite that is not the project's pytest. No `paths` means any change; no `counts`, the config's."""

    command: Command
    junit: Annotated[Line, AfterValidator(inside_the_checkout)] | None = None
    paths: Patterns = ()
    counts: Counts = ()
    timeout: Seconds = 1800

    def is_triggered_by(self, changed: Iterable[str]) -> bool:
        return not self.paths or any(map(matcher(self.paths), changed))


class Policy(Section):
    counts: Annotated[Counts, Field(min_length=1)] = (1, 2, 4, 8)
    # With none, 1 and 2 if the project shows that it is meant for several hosts.
    hosts: Counts = ()
    scripts: Annotated[tuple[Script, ...], Field(max_length=MAX_SCRIPTS)] = ()
    probe_counts: Counts = (3,)
    paths: Patterns = ()
    exclude: Patterns = ()
    env: dict[Name, Text] = Field(default_factory=dict)
    pytest_args: Annotated[tuple[Text, ...], if_text(shlex.split)] = ()
    budget: Seconds = 1800
    fix_budget: SecondsOrZero = 900
    test_timeout: Seconds = 120
    shortcuts: bool = True
    compare_training: bool = True
    fail_on: Annotated[tuple[Annotated[Level, ANY_CASE], ...], ONE_OR_MORE] = (Level.ERROR,)
    fail_on_gaps: bool = False
    suggestions: bool = True
    gpu_packages: Annotated[tuple[Name, ...], ONE_OR_MORE] = GPU_PACKAGES
    setup: Command | None = None
    run_tests_for: Annotated[RunTestsFor, ANY_CASE] = RunTestsFor.WRITERS
    trusted: Logins = ()
    branches: Annotated[tuple[Line, ...], ONE_OR_MORE] = ()
    skip_label: Annotated[Line, Field(max_length=50)] | None = None
    advisory: bool = False
    schedule: Schedule = Schedule()
    submodules: Patterns = ("*",)
    # With none given, those that the code names.
    lfs: Patterns | None = None
    executor: Annotated[ExecutorKind, ANY_CASE] = ExecutorKind.LOCAL
    runs_on: RunnerLabels = ("ubuntu-latest",)
    runner: Runner = Runner()
    gpu: Gpu = Gpu()
    downstream: Annotated[tuple[Downstream, ...], AfterValidator(distinct)] = ()

    @property
    def probes(self) -> tuple[int, ...]:
        """The `probe_counts` that lie between the counts and are not among them."""
        between = range(self.counts[0], self.counts[-1])
        return tuple(count for count in self.probe_counts if count in between and count not in self.counts)

    @property
    def all_counts(self) -> tuple[int, ...]:
        return tuple(sorted(self.counts + self.probes))

    @property
    def labels(self) -> tuple[str, ...]:
        """Those of the CPU review's runner. The default's are GitHub's own, which no runner group holds."""
        return () if self.runner.group and self.runs_on == Policy().runs_on else self.runs_on

    def covers(self, path: str) -> bool:
        """Whether `paths` and `exclude` leave this file to the review."""
        included, excluded = self._specs
        return (not self.paths or included(path)) and not excluded(path)

    def reviews_pulls_to(self, branch: str) -> bool:
        """The last pattern of `branches` that matches decides, and one that starts with `!` excludes."""
        matching = [each for each in self.branches if fnmatchcase(branch, each.removeprefix("!"))]
        if matching:
            return not matching[-1].startswith("!")
        return all(each.startswith("!") for each in self.branches)

    def is_skip_label(self, label: str) -> bool:
        return label.lower() == (self.skip_label or "").lower()

    def as_text(self) -> str:
        """One line of JSON, which `parse_policy` reads back."""
        return self.model_dump_json(exclude_defaults=True)

    @cached_property
    def _specs(self) -> tuple[Callable[[str], bool], Callable[[str], bool]]:
        return matcher(self.paths), matcher(self.exclude)


class ConfigError(UsageError):
    """A config is invalid. The message names the file, the line and the key."""


def parse_policy(content: bytes, name: str = CONFIG_PATH) -> Policy:
    # The YAML library is slow to import, and a project need not have a config.
    from bot.policy.parsing import parse

    return parse(content, name)


def config_path(root: Path) -> str:
    """Gives the config's path in a checkout, or the usual one if it has none."""
    return next((path for path in CONFIG_PATHS if (root / path).exists()), CONFIG_PATH)
