"""The state of CUDA in this process: the driver, PyTorch's lazy start, and each thread's current device."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ....names import is_test_code
from ....project import Project, module_of
from ....protocol import Unset
from .binding import BindingChecker

if TYPE_CHECKING:
    from ....count_queries import CountQueryDetector

# As bytes, so that our own reading is not taken for the project's.
VISIBLE = b"CUDA_VISIBLE_DEVICES"


class InvalidDevice(RuntimeError):
    pass


class AllDevices(bytes):
    """Our own list of visible devices, told from an equal one that the project sets."""

    def __new__(cls, count: int) -> AllDevices:
        return super().__new__(cls, ",".join(map(str, range(count))).encode())


def _listed() -> bytes | None:
    """Gives the project's own list of visible devices, if it has set one."""
    value: bytes | None = vars(os.environb)["_data"].get(VISIBLE)
    return None if isinstance(value, AllDevices) else value


class Driver:
    """It reads CUDA_VISIBLE_DEVICES as it starts, and not again."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.pid: int | None = None
        self._read: bytes | None = None
        # The project's modules that start it as they are imported.
        self._importing: set[str] = set()

    @property
    def listed(self) -> bytes | None:
        return self._read if self.pid == os.getpid() else _listed()

    def start(self) -> None:
        frames = list(self._project.callers())
        # Our fork stands for a spawned rank, which would have imported the modules that it runs.
        if self.pid != os.getpid() and self._importing.isdisjoint(map(module_of, frames)):
            self._read = _listed()
        self.pid = os.getpid()
        self._importing.update(module_of(each) for each in frames if each.f_code.co_name == "<module>")


class Devices:
    def __init__(
        self, count: int, project: Project, binding: BindingChecker, detector: CountQueryDetector
    ) -> None:
        self.installed, self.binding, self._detector = count, binding, detector
        self._project, self._driver = project, Driver(project)
        # The visible devices, from PyTorch's lazy start on.
        self._fixed: list[int] | None = None
        # Whether the process has done more with a device than to ask what it can do.
        self.is_used = False
        self._on_other_devices: Callable[[], None] | None = None
        # In a rank of a test that numbers the devices of all hosts through: how many its own host has.
        self.on_own_host: Callable[[], int | None] = lambda: None
        # Threads that Python did not start run a future's callbacks, for which PyTorch sets the device.
        self._main, self._thread = SimpleNamespace(chosen=None), threading.local()

    def set_count(self, count: int) -> None:
        """Takes up another count, in a fork that goes on as this process."""
        self.installed, self._driver.pid = count, self._driver.pid and os.getpid()
        if isinstance(vars(os.environb)["_data"].get(VISIBLE), AllDevices):
            os.environb[VISIBLE] = AllDevices(count)
        if self._fixed is not None:
            self._fixed = self._named_by(self._driver.listed)

    def inherit(self, on_other_devices: Callable[[], None]) -> None:
        """Begins a forked rank. Its own imports might not have started CUDA, as those of its parent did.

        That makes no difference unless the rank lists other devices before it would start CUDA itself.
        """
        self._on_other_devices = on_other_devices if self.is_started else None

    def _check_inherited(self) -> None:
        if self._on_other_devices and self._named_by(_listed()) != self._fixed:
            self._on_other_devices()

    @property
    def is_started(self) -> bool:
        """As `torch.cuda.is_initialized()`. The driver may have started long before."""
        return self._fixed is not None

    @property
    def visible(self) -> list[int]:
        """The host's numbers of the devices."""
        self._check_inherited()
        return self._named_by(self._driver.listed) if self._fixed is None else self._fixed

    def _named_by(self, listed: bytes | None) -> list[int]:
        """CUDA stops at the first entry that names no device."""
        if listed is None:
            return list(range(self.installed))
        numbers = [str(number) for number in range(self.installed)]
        entries = [entry.strip() for entry in os.fsdecode(listed).split(",")]
        found = [int(entry) for entry in itertools.takewhile(numbers.__contains__, entries)]
        # A host with more devices would have the one that is missing here.
        if entries[len(found) :] and entries[len(found)].isdigit():
            self._detector.depended_on()
        # This may now be a fork with another count.
        return found if len(numbers) == self.installed else self._named_by(listed)

    @property
    def chosen(self) -> int | None:
        """This thread's current device; None until it has been set."""
        index: int | None = getattr(self._thread, "own", self._main).chosen
        return index

    @chosen.setter
    def chosen(self, index: int | None) -> None:
        getattr(self._thread, "own", self._main).chosen = index

    @property
    def current(self) -> int:
        return self.chosen or 0

    @property
    def why_unset(self) -> Unset:
        """Why a rank that has tried to choose its device has none here."""
        if self._main.chosen is not None:
            return "thread"
        return "driver" if self._driver.listed != _listed() else ""

    def begin_thread(self) -> None:
        self._thread.own = SimpleNamespace(chosen=None)

    def is_available(self) -> bool:
        if os.environb.get(b"PYTORCH_NVML_BASED_CUDA_CHECK") != b"1":
            self.start_driver()
        return bool(self.visible)

    def count(self) -> int:
        """Until its lazy start PyTorch asks NVML, and applies the variable as it is now."""
        self._detector.queried()
        self._check_inherited()
        count = len(self._named_by(_listed()) if self._fixed is None else self._fixed)
        own = self.on_own_host()
        if own and any(not is_test_code(at.path) for at in self._project.stack()[-1:]):
            return min(count, own)
        return count

    def start_driver(self) -> None:
        if self._fixed is None:
            self._driver.start()

    def start(self) -> None:
        """Does what `torch.cuda.init()` does."""
        self._check_inherited()
        self._on_other_devices = None
        if self._fixed is None:
            self._driver.start()
            self._fixed = self.visible
            self.binding.started()

    def ask_current(self) -> int:
        self.start()
        self.is_used = True
        if self.chosen is None:
            self.binding.asked_current()
        return self.current

    def choose(self, device: Any) -> None:
        if not isinstance(device, int) or device >= 0:
            self.chosen = self.index(device)

    @contextmanager
    def using(self, index: int | None) -> Iterator[None]:
        """Makes a device current for a while. None changes nothing."""
        before = self.chosen
        self.chosen = before if index is None else index
        try:
            yield
        finally:
            if index is not None:
                self.chosen = before

    def index(self, device: Any = None) -> int:
        """Starts CUDA, and gives the index of a number, a string or a `torch.device`."""
        self.start()
        self.is_used = True
        return self.checked(device)

    def checked(self, device: Any) -> int:
        """Gives a device's index, or the current one if it has none. Only the driver is started."""
        self.start_driver()
        index = _given_index(device)
        if index is None:
            return self.current
        if index:
            self._detector.depended_on()
        exists = index < len(self.visible)
        if index:
            self.binding.indexed(device, index, exists)
        if not exists:
            raise InvalidDevice(
                f"CUDA error: invalid device ordinal ({index}, of {len(self.visible)} devices)"
            )
        # A rank's mark has been judged here, and must not come back as the current device.
        return index % (self.on_own_host() or len(self.visible))

    def place(self, device: Any) -> int:
        """Gives the index of a device that something is about to be put on."""
        index = self.index(device)
        if self.chosen is None and index == 0 and len(self.visible) > 1:
            self.binding.placed_on_first(_given_index(device) is not None, self.why_unset)
        return index


def is_cuda(device: Any) -> bool:
    if isinstance(device, str):
        return device.partition(":")[0] == "cuda"
    return type(device) is int or getattr(device, "type", None) == "cuda"


def _given_index(device: Any) -> int | None:
    if device is None or isinstance(device, int):
        return device
    if isinstance(device, str):
        return int(device.partition(":")[2]) if ":" in device else None
    # `torch.cuda.device` calls it `idx`.
    index: int | None = device.idx if hasattr(device, "idx") else device.index
    return index
