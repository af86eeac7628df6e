"""Runs on the CPU what names a CUDA device, and passes devices on from arguments to results."""

import re
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from types import FrameType
from typing import Any

from ....patching import around
from ....project import is_ours, module_of
from .. import private
from .devices import Devices, is_cuda
from .limits import refusal
from .placement import CPU_FOR_CUDA, TensorPlacement
from .precision import IN_FLOAT32, in_float32
from .randomness import Randomness
from .visibility import sees_cuda

# Operations that take no tensors of two GPUs. Many others do, such as `copy_` and `view_as`.
_ON_ONE_DEVICE = frozenset(
    spelling
    for name in (
        *("add", "sub", "mul", "div", "truediv", "matmul", "mm", "bmm", "addmm", "einsum", "cat", "stack"),
        *("where", "linear", "conv1d", "conv2d", "conv3d", "embedding", "layer_norm"),
        *("cross_entropy", "mse_loss"),
    )
    for spelling in (name, f"{name}_", f"__{name}__", f"__i{name}__", f"__r{name}__")
)
# A "cpu" that was read from a tensor is another object, and that tensor may stand for one on a GPU.
_WRITTEN_CPU = sys.intern("cpu")


class Tensors:
    # Is called in the place of every operation, with what runs it, and the function and its arguments.
    watcher: Callable[..., Any] | None = None

    def __init__(
        self, torch: Any, devices: Devices, placement: TensorPlacement, randomness: Randomness
    ) -> None:
        self._torch, self._devices, self._placement, self._randomness = torch, devices, placement, randomness
        tensor = torch.Tensor
        self._constructors = private.DEVICE_CONSTRUCTORS()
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
        torch, apply, tensors = self._torch, self._apply, self

        class DeviceMode(torch.overrides.TorchFunctionMode):  # type: ignore[misc,name-defined]
            def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                if tensors.watcher:
                    return tensors.watcher(partial(apply, sys._getframe(1)), func, args, kwargs or {})
                return apply(sys._getframe(1), func, args, kwargs or {})

        DeviceMode().__enter__()
        # Its argument is refused before any mode is asked.
        torch.Tensor.record_stream = lambda tensor, stream: None

        # A mode holds for one thread, and is off within the call that it handles, such as `backward`.
        @around(threading.Thread, "_bootstrap_inner")
        def in_thread(run: Any, thread: threading.Thread) -> Any:
            self._devices.begin_thread()
            with DeviceMode():
                return run(thread)

        @private.RUN_BACKWARD.around
        def in_backward(run: Any, roots: Any, *args: Any, **kwargs: Any) -> Any:
            # Autograd has a thread for each GPU, with that one current.
            with self._devices.using(self._placement.first([roots])), DeviceMode():
                return run(roots, *args, **kwargs)

        # `with torch.device("cuda")` is a mode too, and puts itself below ours.
        @around(private.DEVICE_CONTEXT.get(), "__torch_function__")
        def by_default(
            handle: Any, mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if func in self._constructors and (kwargs or {}).get("device") is None:
                return self._create(func, args, {**(kwargs or {}), "device": mode.device})
            return handle(mode, func, types, args, kwargs)

        @private.MAKE_WRAPPER_SUBCLASS.around
        def wrapping(make: Any, *args: Any, **kwargs: Any) -> Any:
            return self._create(make, args, kwargs)

        private.MAKE_WRAPPER_SUBCLASS.set(staticmethod(private.MAKE_WRAPPER_SUBCLASS.get()))

    def _apply(self, caller: FrameType, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if special := self._special.get(func):
            return special(_beyond_modes(caller), func, *args, **kwargs)
        if "pin_memory" in kwargs:
            kwargs = {**kwargs, "pin_memory": False}
        if (device := kwargs.get("device")) is not None:
            create = partial(self._run_on_host, caller) if device is _WRITTEN_CPU else self._create
            return create(func, args, kwargs)
        name = getattr(func, "__name__", "")
        # Not by the tensors' devices, which a recomputation for a checkpoint may not know.
        if name in IN_FLOAT32 and self._devices.is_used:
            func = partial(in_float32, self._torch, func)
        given = [*args, *kwargs.values()]
        index = self._placement.first(given) if self._devices.is_started else None
        if index is None:
            return self._run_on_host(caller, func, args, kwargs)
        if name in _ON_ONE_DEVICE and len(found := self._placement.indices(given)) > 1:
            self._refuse_mixing(_beyond_modes(caller), found)
        return self._run_on(index, func, args, kwargs)

    def _refuse_mixing(self, caller: FrameType, indices: list[int]) -> None:
        # On its CPU paths PyTorch's own code leaves out moves between GPUs.
        if sees_cuda(caller) or module_of(caller).startswith(
            ("torch.nn.", "torch.functional", "torch.overrides")
        ):
            found = " and ".join(f"cuda:{index}" for index in indices[:2])
            said = f"Expected all tensors to be on the same device, but found at least two devices, {found}!"
            raise refusal(RuntimeError(said))

    def _run_on_host(self, caller: FrameType, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Notes a result that is surely on the CPU. Arithmetic is followed only once NCCL may refuse it."""
        result, is_new = func(*args, **kwargs), func in self._constructors
        if (is_new or self._placement.follows_host) and sees_cuda(_beyond_modes(caller)):
            sure = self._placement.are_on_host([*args, *kwargs.values()])
            if all(sure) and (sure or is_new):
                self._placement.set_on_host(result, True)
        return result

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
            # PyTorch asks so as to move what is not on the GPU, and here it finds no need to.
            if not sees_cuda(caller) and module_of(caller) not in private.COLLECTIVE_MODULES:
                self._placement.set_on_host(tensor, False)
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
            args, kwargs = _with_device(placement.cpu, args, kwargs)
        moved = func(tensor, *args, **kwargs)
        # PyTorch's own code has been told that all is on the CPU, and means a move only by `cpu()` or "cpu".
        if target is None and not (first is _WRITTEN_CPU or sees_cuda(caller) or _moves_to_cpu(caller)):
            target = source
        if moved is tensor and source != target:
            moved = tensor.clone()
        # Where nothing was copied, a GPU host may have left the original on its GPU.
        if moved is not tensor or first is not _WRITTEN_CPU:
            placement.set_on_host(moved, first is _WRITTEN_CPU and sees_cuda(caller))
        return placement.put(moved, target, [tensor])

    def _cuda(
        self, caller: FrameType, func: Any, tensor: Any, device: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        return self._to(caller, self._torch.Tensor.to, tensor, "cuda" if device is None else device, **kwargs)

    def _type(
        self, caller: FrameType, func: Any, tensor: Any, dtype: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if dtype is None:
            shown = sees_cuda(caller) and self._placement.index(tensor) is not None
            return func(tensor).replace("torch.", "torch.cuda.") if shown else func(tensor)
        placement, source = self._placement, self._placement.index(tensor)
        name = f"{dtype.__module__}.{dtype.__name__}" if isinstance(dtype, type) else str(dtype)
        is_of_gpu = name.startswith("torch.cuda.")
        placement.set_on_host(tensor, False)
        converted = func(tensor, name.replace("cuda.", "") if is_of_gpu else dtype, *args, **kwargs)
        placement.put(converted, source, [tensor])
        # A type of tensor names a kind of device too.
        if not re.fullmatch(r"torch\.(cuda\.)?\w+Tensor", name) or is_of_gpu == (source is not None):
            return converted
        device = placement.shadow(self._devices.index()) if is_of_gpu else placement.cpu
        return self._to(caller, self._torch.Tensor.to, converted, device)

    def _device(self, caller: FrameType, func: Any, *args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else kwargs.get("type")
        if first is CPU_FOR_CUDA:
            return self._placement.shadow(self._devices.current)
        if type(first) is int:
            args = ("cuda", first)
        made = func(*args, **kwargs)
        if is_cuda(made) and made.index:
            is_in_text = isinstance(first, str) and ":" in first
            given = first if is_in_text else kwargs.get("index", args[-1:] and args[-1])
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
            args, kwargs = _with_device("cpu", args, kwargs)
        return self._placement.shadow(index), *func(*args, **kwargs)[1:]


def _with_device(device: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return ((device, *args[1:]), kwargs) if args else ((), {**kwargs, "device": device})


def _beyond_modes(caller: FrameType) -> FrameType:
    """Gives the frame that made the call. Other modes may have come first."""
    while caller.f_back and (caller.f_code.co_name == "__torch_function__" or is_ours(caller)):
        caller = caller.f_back
    return caller


def _moves_to_cpu(caller: FrameType) -> bool:
    """Whether this is PyTorch's own code that names the CPU on a GPU host too."""
    return module_of(caller) == "torch.nn.modules.module" or caller.f_code.co_name == private.OFFLOADS_STATE
