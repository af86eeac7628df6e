"""Tracks each tensor's simulated device. The mark is on its storage, so views and `.data` share it."""

from collections.abc import Iterable, Iterator
from typing import Any

from .. import private
from .devices import Devices, is_cuda

_MARK = "_ranksweep_device"
# No mark does not mean the CPU: what native code makes, such as a gradient, has none. This one does.
_ON_HOST = "_ranksweep_on_host"
# A mesh's device type. It equals "cpu", and is known again by being this very object.
CPU_FOR_CUDA = "".join(["c", "pu"])


class TensorPlacement:
    def __init__(self, torch: Any, devices: Devices) -> None:
        self._torch, self._devices = torch, devices
        self.cpu = torch.device("cpu")
        self.follows_host = False
        # What PyTorch's own code is given for each device. Passed back, it says where a new tensor belongs.
        self._shadows: dict[int, Any] = {}

    def shadow(self, index: int) -> Any:
        if index not in self._shadows:
            with private.NO_MODES():
                self._shadows[index] = self._torch.device("cpu")
        return self._shadows[index]

    def target(self, device: Any) -> int | None:
        """Gives the index that a `device` argument stands for; None if it is not CUDA."""
        if device is CPU_FOR_CUDA:
            return self._devices.current
        if is_cuda(device):
            return self._devices.place(device)
        return next((index for index, shadow in self._shadows.items() if shadow is device), None)

    def index(self, tensor: Any) -> int | None:
        mesh = getattr(tensor, "device_mesh", None)
        by_mesh = self._devices.current if getattr(mesh, "device_type", None) == "cuda" else None
        return getattr(self._storage(tensor), _MARK, by_mesh) if not self._is_meta(tensor) else None

    def first(self, values: Iterable[Any]) -> int | None:
        indices = (self.index(tensor) for tensor in self._tensors(values))
        return next((index for index in indices if index is not None), None)

    def indices(self, values: Iterable[Any]) -> list[int]:
        """Gives the devices that these are on. A scalar may be anywhere."""
        with private.NO_MODES():
            found = [self.index(tensor) for tensor in self._tensors(values) if tensor.dim()]
        return [index for index in dict.fromkeys(found) if index is not None]

    def are_on_host(self, values: Iterable[Any]) -> list[bool]:
        """Says of each tensor whether a GPU host would surely have it on the CPU."""
        storages = map(self._storage, self._tensors(values))
        return [getattr(each, _ON_HOST, False) and getattr(each, _MARK, None) is None for each in storages]

    def set_on_host(self, result: Any, is_sure: bool) -> None:
        for tensor in self._tensors([result]):
            if (storage := self._storage(tensor)) is not None:
                setattr(storage, _ON_HOST, is_sure)

    def put(self, result: Any, index: int | None, unless_among: Iterable[Any] = ()) -> Any:
        """Marks an operation's result, unless it is one of the arguments or a view of one."""
        given = None
        for tensor in self._tensors([result]):
            storage = self._storage(tensor)
            if storage is not None and not hasattr(storage, _MARK):
                given = given or [self._storage(each) for each in self._tensors(unless_among)]
                if not any(storage is each for each in given):
                    setattr(storage, _MARK, index)
        return result

    def location(self, storage: Any) -> str | None:
        """Gives the device that a saved or pickled storage returns to."""
        index = getattr(storage, _MARK, None)
        return None if index is None else f"cuda:{index}"

    def move(self, storage: Any, index: int | None) -> Any:
        setattr(storage, _MARK, index)
        return storage

    def put_beside(self, tensor: Any, index: int | None) -> Any:
        """Marks a tensor that was made unseen, whatever mark it has."""
        if index is not None and (storage := self._storage(tensor)) is not None:
            self.move(storage, index)
        return tensor

    def _tensors(self, values: Iterable[Any], depth: int = 3) -> Iterator[Any]:
        for value in values:
            if isinstance(value, self._torch.Tensor):
                yield value
            elif (
                depth
                and isinstance(value, (list, tuple))
                and value
                and not isinstance(value[-1], (int, float))
            ):
                yield from self._tensors(value, depth - 1)

    def _is_meta(self, tensor: Any) -> bool:
        with private.NO_MODES():
            return bool(tensor.is_meta)

    def _storage(self, tensor: Any) -> Any:
        with private.NO_MODES():
            try:
                return tensor.untyped_storage()
            except (RuntimeError, AttributeError):  # sparse, or inside vmap
                return None
