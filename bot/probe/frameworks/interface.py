"""What the rest of ranksweep needs from a framework."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

from ..protocol import Capabilities, Capability, Indivisible, Outcome, Raised
from ..size_errors import Reader
from .symbols import Symbol

if TYPE_CHECKING:
    from ..instruments import Instruments
    from ..record.recorder import Recorder

# A pattern in an error's message, and what reads a match at a device count.
ErrorReader = tuple[str, Reader]
Stack = Sequence[tuple[FrameType, int]]


class Framework(ABC):
    """Facts about a framework, for the probe and the parent alike. Nothing here imports the framework."""

    name: ClassVar[str]
    package: ClassVar[str]
    # Its class of arrays. A module of the project's that has the package's name lacks it.
    array_type: ClassVar[str]
    # It runs a process for each device, instead of driving all devices from one.
    uses_ranks: ClassVar[bool] = False
    # The modules to import ahead, each with a pattern for source code that will need it; and those that
    # every fork would otherwise load on first use.
    preloads: ClassVar[Mapping[str, bytes]]
    loaded_lazily: ClassVar[tuple[str, ...]] = ()
    # A pattern for a line at the top of a module that makes it learn the count as it is imported.
    asks_on_import: ClassVar[bytes]
    # The environment variables that hold the count, and the modules that may read them without passing it on.
    count_variables: ClassVar[tuple[str, ...]]
    internals: ClassVar[tuple[str, ...]] = ()
    # By module and name, the functions that give the "rank" or the "count", or say that it has "joined".
    rank_queries: ClassVar[Mapping[str, Mapping[str, str]]]
    # The modules that start ranks, and the functions in which their pools' workers wait for a task.
    launchers: ClassVar[tuple[str, ...]] = ()
    worker_loops: ClassVar[tuple[str, ...]] = ()
    # The function that gives the seed of its global generator, which its `seed` renews.
    seed_query: ClassVar[str] = ""
    size_errors: ClassVar[Sequence[ErrorReader]]
    # Patterns in errors: of what only a GPU can do, and of what the sweep does not offer, with the reason.
    gpu_errors: ClassVar[Sequence[str]]
    unsupported: ClassVar[Mapping[str, str]] = {}
    # Only if it has a process for each host: the pattern of a test that asks for several.
    wants_processes: ClassVar[str] = ""

    def adapter_class(self) -> type[Adapter]:
        """Loads it from the module `adapter` beside it, which the parent has no need to import."""
        module = import_module(f"{type(self).__module__}.adapter")
        found: type[Adapter] = getattr(module, f"{type(self).__name__}Adapter")
        return found

    @abstractmethod
    def to_numpy(self, array: Any) -> Any: ...

    @abstractmethod
    def from_numpy(self, array: Any, dtype: Any) -> Any: ...

    @abstractmethod
    def nudged(self, value: Any) -> Any:
        """Moves the float arrays in an argument by one rounding step. A mask's 0 and 1 stay."""

    def prepare_environment(self, env: dict[str, str]) -> None:
        """Removes the caller's own choice of devices, which would pass for the project's."""
        for name in self.count_variables:
            env.pop(name, None)

    def command_environment(self, env: Mapping[str, str], platform: str, count: int) -> dict[str, str]:
        """Gives the variables that put a command, which has no probe, on `count` devices of the platform."""
        return {}

    def sizes_in_frames(self, error: BaseException, stack: Stack, is_projects: bool) -> Indivisible | None:
        """Reads what the message does not tell. `is_projects` says that the project's own code raised."""
        return None

    def shards(self, array: Any) -> int:
        """Gives `Value.shards`."""
        return 0

    def is_tracing(self) -> bool:
        """Whether a compiler is tracing the running function, so that its arrays have no values."""
        return False

    def default_generator(self) -> Any:
        """Gives its global random generator, if it has one."""
        return None

    def generator_state(self, generator: Any) -> bytes | None:
        return None

    @property
    def module(self) -> Any:
        return sys.modules.get(self.package)


class Adapter(ABC):
    """Sets a framework's device count in one process, and observes what the framework does."""

    # The module that lists its private symbols.
    private: ModuleType

    def __init__(self, framework: Framework, instruments: Instruments) -> None:
        self.framework, self.instruments = framework, instruments
        self._reported: Capabilities | None = None
        self._broken: dict[str, Capability] = {}
        instruments.imports.after(framework.package, self._on_import)

    @abstractmethod
    def install(self, module: Any) -> None:
        """Installs the hooks, once the framework is imported."""

    @abstractmethod
    def self_test(self, module: Any) -> Iterator[tuple[Capability, Callable[[], bool]]]:
        """Yields checks that use the framework's public API, and see whether the hooks noticed."""

    @abstractmethod
    def record(self, recorder: Recorder | None) -> None:
        """Adds what recording needs of the framework. A child process has no recorder."""

    @abstractmethod
    def set_count(self, count: int) -> None:
        """Changes the count in a fork of a process that has not used a device."""

    @property
    @abstractmethod
    def has_devices(self) -> bool:
        """Whether the process has used a device, and so is bound to its count."""

    @abstractmethod
    def finish(self, outcome: Outcome) -> Outcome:
        """Adds what was seen of the framework, such as its real device count, to a test's outcome."""

    def collected(self) -> None:  # noqa: B027
        """Is called once the project's settings are made and its tests are collected."""

    def start(self) -> None:  # noqa: B027
        """Is called before each test."""

    def mesh_axes(self, values: Iterable[object]) -> dict[str, int]:
        """Gives by name the sizes of the axes that the running code, which has these values, can work on."""
        return {}

    def group_size(self, value: object) -> int:
        """Gives the number of ranks in a process group, and 0 for any other value."""
        return 0

    def explain(self, error: BaseException, raised: Raised) -> Raised:
        """Adds what the framework can tell of an exception."""
        return raised

    @property
    def pinned(self) -> bool:
        """Whether the project fixes both the CPU platform and a count."""
        return False

    @property
    def is_loaded(self) -> bool:
        return self._reported is not None

    def lacks(self, *capabilities: Capability) -> bool:
        return self._reported is not None and not self._reported.lacking.isdisjoint(capabilities)

    def report(self, self_tested: bool = False) -> None:
        """Looks for every private symbol, and tells the parent if the answer is new."""
        symbols = (each for each in vars(self.private).values() if isinstance(each, Symbol))
        missing = {
            f"{each} is missing": each.needed_for for each in symbols if each.needed_for and each.is_missing
        }
        causes, version = missing | self._broken, str(getattr(self.framework.module, "__version__", ""))
        found = Capabilities(
            self.framework.package, version, frozenset(causes.values()), tuple(causes), self_tested
        )
        if found != self._reported:
            self._reported = found
            self.instruments.channel.send(found)
        if self.lacks(Capability.COUNT, Capability.COUNT_QUERIES):
            self.instruments.count_queries.give_up()

    def run_self_test(self) -> None:
        module = __import__(self.framework.package)
        for capability, check in self.self_test(module):
            try:
                cause = "" if self.lacks(capability) or check() else "failed"
            except Exception as error:
                cause = f"raised {type(error).__name__}"
            if cause:
                self._broken[f"the self-test `{check.__name__}` {cause}"] = capability
        self.report(self_tested=True)

    def notices(self, query: Callable[[], object]) -> bool:
        """For a self-test: whether the detector sees this query for the count."""
        detector = self.instruments.count_queries
        detector.reset()
        query()
        return detector.knows_count

    def _on_import(self, module: ModuleType) -> None:
        if not hasattr(module, self.framework.array_type):
            return
        self.report()
        try:
            self.install(module)
        except Exception as error:
            # The project's own import must not fail for our sake.
            self._broken[f"its hooks could not be installed ({type(error).__name__}: {error})"] = (
                Capability.COUNT
            )
        self.report()
