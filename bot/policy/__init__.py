"""A repository's config, `.github/ranksweep.yml`: its keys, their kinds of value, and their defaults."""

import shlex
from collections.abc import Callable, Iterable
from enum import StrEnum
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from bot.model import Frozen, Level, UsageError
from bot.policy.launch import LaunchLine, check_placeholders, read_launch_line
from bot.policy.patterns import matcher

CONFIG_PATH = ".github/ranksweep.yml"
# The first that exists is the config.
CONFIG_PATHS = (CONFIG_PATH, ".github/ranksweep.yaml")
MAX_CONFIG_BYTES = 64 * 1024
WORKFLOWS = ".github/workflows"
MAX_COUNT = 64
MAX_SCRIPTS = 50
DEFAULT_STEPS = 5
GPU_PACKAGES = (
    "apex", "bitsandbytes", "causal_conv1d", "cupy", "deep_ep", "deep_gemm", "flash_attn",
    "flash_attn_interface", "flashinfer", "grouped_gemm", "mamba_ssm", "nvtx", "transformer_engine", "triton",
    "xformers",
)  # fmt: skip


def plain_key(typed: str) -> str:
    return typed.lower().replace("-", "_")


def _if_text(convert: Callable[[str], object]) -> BeforeValidator:
    """Converts a value that was typed as text, and leaves any other for the field to judge."""
    return BeforeValidator(lambda value: convert(value) if isinstance(value, str) else value)


def _valid_pattern(pattern: str) -> str:
    matcher([pattern])
    return pattern


def _inside_the_checkout(pattern: str) -> str:
    path = PurePosixPath(pattern)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("expected a path inside the repository, from its root")
    return pattern


def _workflow_file(path: str) -> str:
    name = path.removeprefix(f"{WORKFLOWS}/")
    if "/" in name or not name.endswith((".yml", ".yaml")):
        raise ValueError(f"expected the name of a .yml file in {WORKFLOWS}")
    return name


_ONE_OR_MORE = _if_text(lambda text: [text])
_ANY_CASE = _if_text(str.lower)
_ASCENDING = AfterValidator(lambda counts: tuple(sorted(set(counts))))

Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Counts = Annotated[tuple[Count, ...], _if_text(lambda text: text.split(",")), _ASCENDING]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Patterns = Annotated[tuple[Annotated[str, AfterValidator(_valid_pattern)], ...], _ONE_OR_MORE]
Seconds = Annotated[float, Field(gt=0, le=86400)]
SecondsOrZero = Annotated[float, Field(ge=0, le=86400)]

Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$", max_length=255)]
Label = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=64)]
# A name, or a name with the one size to try.
Axis = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*(=[1-9][0-9]?)?$")]
Command = Annotated[str, Field(pattern=r"^[^\x00]+$")]
RunnerLabels = Annotated[tuple[Line, ...], _ONE_OR_MORE, Field(min_length=1)]


class GpuPlatform(StrEnum):
    CUDA = "cuda"
    ROCM = "rocm"


class ExecutorKind(StrEnum):
    LOCAL = "local"
    ACTIONS = "actions"


class RunTestsFor(StrEnum):
    WRITERS = "writers"
    EVERYONE = "everyone"


class Section(Frozen):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, typed: object) -> object:
        """Accepts keys in any case, and drops a key with no value so that it keeps its default."""
        if not isinstance(typed, dict):
            return typed
        given = {plain_key(key): value for key, value in typed.items()}
        return {key: value for key, value in given.items() if value != "" or key not in cls.model_fields}


class Named(Section):
    name: Label


NamedSection = TypeVar("NamedSection", bound=Named)


def _distinct(entries: tuple[NamedSection, ...]) -> tuple[NamedSection, ...]:
    names = [entry.name.lower() for entry in entries]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"two entries are named `{repeated}`")
    return entries


class Pool(Named):
    """A group of identical self-hosted runners."""

    runs_on: RunnerLabels
    gpus: Count
    platform: Annotated[GpuPlatform, _ANY_CASE] = GpuPlatform.CUDA
    jobs: Annotated[int, Field(ge=1, le=256)] = 1
    timeout: Seconds = 3600


class Gpu(Section):
    label: Annotated[Line, Field(max_length=50)] = "run-multi-gpu"
    workflow: Annotated[Line, AfterValidator(_workflow_file)] = "ranksweep.yml"
    pools: Annotated[tuple[Pool, ...], AfterValidator(_distinct)] = ()
    runner_wait: Seconds = 1800
    fix_budget: SecondsOrZero = 0


class Downstream(Named):
    """A suite that is not the project's pytest. No `paths` means any change; no `counts`, the config's."""

    command: Command
    junit: Annotated[Line, AfterValidator(_inside_the_checkout)] | None = None
    paths: Patterns = ()
    counts: Counts = ()
    timeout: Seconds = 1800

    def is_triggered_by(self, changed: Iterable[str]) -> bool:
        return not self.paths or any(map(matcher(self.paths), changed))


def _launchable(line: str) -> str:
    read_launch_line(line)
    return line


class Script(Section):
    """A launch line to sweep like a test."""

    run: Annotated[Command, AfterValidator(_launchable)]
    name: Label | None = None
    prepare: Command | None = None
    steps: Annotated[int, Field(ge=0, le=10**6)] | None = None
    axes: Annotated[tuple[Axis, ...], _if_text(lambda text: text.split(",")), Field(max_length=6)] = ()

    @model_validator(mode="after")
    def _with_known_placeholders(self) -> Self:
        for text in (self.run, self.prepare or ""):
            check_placeholders(text, ["count", "out", *self.axis_names])
        for name in (name for name in self.axis_names if f"{{{name}}}" not in self.run):
            raise ValueError(
                f"the axis `{name}` is not in the launch line; write {{{name}}} where its size goes"
            )
        return self

    @property
    def axis_names(self) -> list[str]:
        return [each.partition("=")[0] for each in self.axes]

    @property
    def line(self) -> LaunchLine:
        return read_launch_line(self.run)


class Policy(Section):
    counts: Annotated[Counts, Field(min_length=1)] = (1, 2, 4, 8)
    # With none, 1 and 2 if the project shows that it is meant for several hosts.
    hosts: Counts = ()
    scripts: Annotated[tuple[Script, ...], Field(max_length=MAX_SCRIPTS)] = ()
    probe_counts: Counts = (3,)
    paths: Patterns = ()
    exclude: Patterns = ()
    env: dict[Name, Text] = Field(default_factory=dict)
    pytest_args: Annotated[tuple[Text, ...], _if_text(shlex.split)] = ()
    budget: Seconds = 1800
    fix_budget: SecondsOrZero = 900
    test_timeout: Seconds = 120
    shortcuts: bool = True
    fail_on: Annotated[tuple[Annotated[Level, _ANY_CASE], ...], _ONE_OR_MORE] = (Level.ERROR,)
    fail_on_gaps: bool = False
    suggestions: bool = True
    gpu_packages: Annotated[tuple[Name, ...], _ONE_OR_MORE] = GPU_PACKAGES
    setup: Command | None = None
    run_tests_for: Annotated[RunTestsFor, _ANY_CASE] = RunTestsFor.WRITERS
    executor: Annotated[ExecutorKind, _ANY_CASE] = ExecutorKind.LOCAL
    runs_on: RunnerLabels = ("ubuntu-latest",)
    gpu: Gpu = Gpu()
    downstream: Annotated[tuple[Downstream, ...], AfterValidator(_distinct)] = ()

    @property
    def probes(self) -> tuple[int, ...]:
        """The `probe_counts` that lie between the counts and are not among them."""
        between = range(self.counts[0], self.counts[-1])
        return tuple(count for count in self.probe_counts if count in between and count not in self.counts)

    @property
    def all_counts(self) -> tuple[int, ...]:
        return tuple(sorted(self.counts + self.probes))

    def covers(self, path: str) -> bool:
        """Whether `paths` and `exclude` leave this file to the review."""
        included, excluded = self._specs
        return (not self.paths or included(path)) and not excluded(path)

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
