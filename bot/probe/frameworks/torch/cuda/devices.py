"""The devices that this process sees, and which of them is current."""

import itertools
import os
from collections.abc import Callable
from typing import Any

from .binding import BindingChecker

# As bytes, so that our own reading is not taken for the project's.
VISIBLE = b"CUDA_VISIBLE_DEVICES"


class InvalidDevice(RuntimeError):
    pass


class Devices:
    def __init__(self, count: int, binding: BindingChecker, on_count: Callable[[], None]) -> None:
        """`on_count` is called whenever the answer may depend on the count."""
        self.installed, self.binding, self._on_count = count, binding, on_count
        # CUDA reads the variable as it starts, and not again.
        self._fixed: list[int] | None = None
        # None until it has been set.
        self.chosen: int | None = None

    @property
    def is_started(self) -> bool:
        return self._fixed is not None

    @property
    def visible(self) -> list[int]:
        """The host's numbers of the devices. CUDA stops at the first entry that names none."""
        if self._fixed is not None:
            return self._fixed
        numbers = [str(number) for number in range(self.installed)]
        listed = os.fsdecode(os.environb.get(VISIBLE, ",".join(numbers)))
        entries = [entry.strip() for entry in listed.split(",")]
        found = [int(entry) for entry in itertools.takewhile(numbers.__contains__, entries)]
        # A host with more devices would have the one that is missing here.
        if entries[len(found) :] and entries[len(found)].isdigit():
            self._on_count()
        return found

    @property
    def current(self) -> int:
        return self.chosen or 0

    def count(self) -> int:
        self._on_count()
        return len(self.visible)

    def start(self) -> None:
        self._fixed = self.visible

    def ask_current(self) -> int:
        self.start()
        if self.chosen is None:
            self.binding.asked_current()
        return self.current

    def choose(self, device: Any) -> None:
        if not isinstance(device, int) or device >= 0:
            self.chosen = self.index(device)

    def index(self, device: Any = None) -> int:
        """Gives the index of a number, a string or a `torch.device`; the current one if it has none."""
        self.start()
        index = _given_index(device)
        if index is None:
            return self.current
        exists = index < len(self.visible)
        if index:
            self._on_count()
            self.binding.indexed(device, index, exists)
        if not exists:
            raise InvalidDevice(
                f"CUDA error: invalid device ordinal ({index}, of {len(self.visible)} devices)"
            )
        return index

    def place(self, device: Any) -> int:
        """Gives the index of a device that something is about to be put on."""
        index = self.index(device)
        if self.chosen is None and index == 0 and len(self.visible) > 1:
            self.binding.placed_on_first(by_name=_given_index(device) is not None)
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
