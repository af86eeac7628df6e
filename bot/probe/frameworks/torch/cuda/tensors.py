"""Runs on the CPU what names a CUDA device, and passes devices on from arguments to results."""

import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from types import FrameType
from typing import Any

from ....patching import around
from ....project import is_ours
from .. import private
from .devices import Devices, is_cuda
from .placement import CPU_FOR_CUDA, TensorPlacement
from .randomness import Randomness
from .visibility import sees_cuda


class Tensors:
    def __init__(
        self, torch: Any, devices: Devices, placement: TensorPlacement, randomness: Randomness
    ) -> None:
        self._torch, self._devices, self._placement, self._randomness = torch, devices, placement, randomness
        tensor = torch.Tensor
        # Each is called with the caller's frame, PyTorch's function and its arguments.
        self._special: dict[Any, Callable[..., Any]] = {
            tensor.device.__get__: partial(self._ask, lambda index: torch.device("cuda", index)),
            tensor.is_cuda.__get__: partial(self._ask, lambda index: True),
            tensor.is_cpu.__get__: partial(self._ask, lambda index: False),
            tensor.get_device: partial(self._ask, lambda index: index),
            tensor.to: self._to,
            tensor.cuda: self._cuda,
            tensor.cpu: lambda caller, func, self_, **options: self._to(
                caller, tensor.to, self_, "cpu", **options
            ),
            tensor.type: self._type,
            tensor.type_as: lambda caller, func, self_, other: self._to(caller, tensor.to, self_, other),
            tensor.pin_memory: lambda caller, func, self_, *args, **kwargs: self_.clone(),
            torch.device: self._device,
            private.PARSE_TO.get(): self._parse_to,
        }

    def install(self) -> None:
        torch, apply = self._torch, self._apply

        class DeviceMode(torch.overrides.TorchFunctionMode):  # type: ignore[misc,name-defined]
            def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                return apply(sys._getframe(1), func, args, kwargs or {})

        DeviceMode().__enter__()
        # Its argument is refused before any mode is asked.
        torch.Tensor.record_stream = lambda tensor, stream: None

        # A mode holds for one thread, and is off within the call that it handles, such as `backward`.
        @around(threading.Thread, "_bootstrap_inner")
        @private.RUN_BACKWARD.around
        def with_mode(run: Any, *args: Any, **kwargs: Any) -> Any:
            with DeviceMode():
                return run(*args, **kwargs)

        # `with torch.device("cuda")` is a mode too, and puts itself below ours.
        @around(private.DEVICE_CONTEXT.get(), "__torch_function__")
        def by_default(
            handle: Any, mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if func in private.DEVICE_CONSTRUCTORS() and (kwargs or {}).get("device") is None:
                return self._create(func, args, {**(kwargs or {}), "device": mode.device})
            return handle(mode, func, types, args, kwargs)

        @private.MAKE_WRAPPER_SUBCLASS.around
        def wrapping(make: Any, *args: Any, **kwargs: Any) -> Any:
            return self._create(make, args, kwargs)

        private.MAKE_WRAPPER_SUBCLASS.set(staticmethod(private.MAKE_WRAPPER_SUBCLASS.get()))

    def _apply(self, caller: FrameType, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if special := self._special.get(func):
            # Other modes may have come first.
            while caller.f_back and (caller.f_code.co_name == "__torch_function__" or is_ours(caller)):
                caller = caller.f_back
            return special(caller, func, *args, **kwargs)
        if "pin_memory" in kwargs:
            kwargs = {**kwargs, "pin_memory": False}
        if kwargs.get("device") is not None:
            return self._create(func, args, kwargs)
        index = self._placement.first([*args, *kwargs.values()]) if self._devices.is_started else None
        return func(*args, **kwargs) if index is None else self._run_on(index, func, args, kwargs)

    def _run_on(self, index: int, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        draws = self._randomness.draws(func) and kwargs.get("generator") is None
        with self._randomness.on(index) if draws else nullcontext():
            return self._placement.put(func(*args, **kwargs), index, [*args, *kwargs.values()])

    def _create(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        index = self._placement.target(kwargs.get("device"))
        if index is None:
            return func(*args, **kwargs)
        kwargs = {**kwargs, "device": self._placement.cpu}
        # These two would share memory with what they are given, which a GPU never does.
        if func in (self._torch.as_tensor, self._torch.asarray):
            made = func(*args, **kwargs)
            return made if self._placement.index(made) == index else self._placement.put(made.clone(), index)
        return self._run_on(index, func, args, kwargs)

    def _ask(self, answer: Callable[[int], Any], caller: FrameType, func: Any, tensor: Any) -> Any:
        truth = func(tensor)
        index = self._placement.index(tensor) if self._devices.is_started else None
        if index is None:
            return truth
        if sees_cuda(caller):
            return answer(index)
        return self._placement.shadow(index) if isinstance(truth, self._torch.device) else truth

    def _to(self, caller: FrameType, func: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        placement = self._placement
        first = args[0] if args else kwargs.get("device", kwargs.get("other"))
        is_tensor = isinstance(first, self._torch.Tensor)
        source = placement.index(tensor)
        if first is None or isinstance(first, self._torch.dtype):
            return placement.put(func(tensor, *args, **kwargs), source, [tensor])
        target = placement.index(first) if is_tensor else placement.target(first)
        if target is not None and not is_tensor:
            args, kwargs = (
                ((placement.cpu, *args[1:]), kwargs) if args else ((), {**kwargs, "device": placement.cpu})
            )
        moved = func(tensor, *args, **kwargs)
        # PyTorch's own code means no move by "cpu": it has been told that all is there.
        if target is None and not sees_cuda(caller) and not _is_module_move(caller):
            target = source
        if moved is tensor and source != target:
            moved = tensor.clone()
        return placement.put(moved, target, [tensor])

    def _cuda(
        self, caller: FrameType, func: Any, tensor: Any, device: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        return self._to(caller, self._torch.Tensor.to, tensor, "cuda" if device is None else device)

    def _type(
        self, caller: FrameType, func: Any, tensor: Any, dtype: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if dtype is None:
            shown = sees_cuda(caller) and self._placement.index(tensor) is not None
            return func(tensor).replace("torch.", "torch.cuda.") if shown else func(tensor)
        name = (
            dtype
            if isinstance(dtype, str)
            else f"{getattr(dtype, '__module__', '')}.{getattr(dtype, '__name__', '')}"
        )
        if name.startswith("torch.cuda."):
            converted = func(tensor, name.replace("cuda.", ""))
            return converted if converted is tensor else self._placement.put(converted, self._devices.current)
        return self._placement.put(
            func(tensor, dtype, *args, **kwargs), self._placement.index(tensor), [tensor]
        )

    def _device(self, caller: FrameType, func: Any, *args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else kwargs.get("type")
        if first is CPU_FOR_CUDA:
            return self._placement.shadow(self._devices.current)
        if type(first) is int:
            args = ("cuda", first)
        made = func(*args, **kwargs)
        if is_cuda(made) and made.index:
            given = (
                first
                if isinstance(first, str) and ":" in first
                else kwargs.get("index", args[-1:] and args[-1])
            )
            self._devices.binding.indexed(given, made.index, exists=True)
        return made

    def _parse_to(self, caller: FrameType, func: Any, *args: Any, **kwargs: Any) -> Any:
        """Keeps the simulated device in the arguments of `Module.to`, which are read with this."""
        first = args[0] if args else kwargs.get("device")
        is_tensor = isinstance(first, self._torch.Tensor)
        index = self._placement.index(first) if is_tensor else self._placement.target(first)
        if index is None:
            return func(*args, **kwargs)
        if not is_tensor:
            args, kwargs = (("cpu", *args[1:]), kwargs) if args else ((), {**kwargs, "device": "cpu"})
        return self._placement.shadow(index), *func(*args, **kwargs)[1:]


def _is_module_move(caller: FrameType) -> bool:
    return caller.f_globals.get("__name__") == "torch.nn.modules.module"
