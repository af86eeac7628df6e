"""Simulates `torch.cuda` and `torch.accelerator`."""

import sys
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ....channel import Channel
from ....patching import amending, around, replace
from ....project import module_of
from .. import private
from .devices import Devices, is_cuda
from .placement import TensorPlacement
from .precision import simulate_mixed_precision
from .visibility import answer_by_caller, sees_cuda

MEMORY = 80 * 2**30
# Enough for bfloat16. Tests of what only later chips can do skip themselves.
CAPABILITY = (8, 0)
NAME = "Simulated GPU"
_NO_EFFECT = (
    *("synchronize", "empty_cache", "empty_host_cache", "ipc_collect", "set_sync_debug_mode"),
    *("set_per_process_memory_fraction", "reset_peak_memory_stats", "reset_accumulated_memory_stats"),
    *("reset_max_memory_allocated", "reset_max_memory_cached"),
)
# The functions of `torch.cuda` that lead to PyTorch's lazy start, though they name no tensor or stream.
_STARTING = (
    *("get_device_properties", "get_device_name", "get_device_capability", "can_device_access_peer"),
    *("is_bf16_supported", "is_tf32_supported", "synchronize", "ipc_collect", "set_sync_debug_mode"),
    *("set_per_process_memory_fraction", "mem_get_info", "initial_seed"),
    *("get_rng_state", "get_rng_state_all"),
)
_GAUGES = (
    *("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"),
    *("device_memory_used", "memory_usage", "utilization", "temperature", "power_draw", "clock_rate"),
)
_NOT_SIMULATED = ("CUDAGraph", "graph", "graph_pool_handle", "make_graphed_callables", "MemPool", "cudart")
_TENSOR_TYPES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


def simulate_api(
    torch: Any,
    devices: Devices,
    placement: TensorPlacement,
    channel: Channel,
    on_invented: Callable[[str], None],
) -> None:
    _queries(torch, devices)
    _current_device(torch, devices)
    _hardware(torch, devices, channel, on_invented)
    simulate_mixed_precision(torch, devices)
    _tensor_types(torch)

    @around(torch.cuda, *_STARTING)
    def starting(function: Any, *args: Any, **kwargs: Any) -> Any:
        # PyTorch's own code asks some of these on its CPU paths, and a GPU's path may not.
        if sees_cuda(sys._getframe(2)):
            devices.start()
        return function(*args, **kwargs)

    def load(storage: Any, location: str) -> Any:
        return placement.move(storage, devices.place(location)) if is_cuda(location) else None

    @around(torch.UntypedStorage, "cuda")
    def moving(move: Any, storage: Any, device: Any = None, *args: Any, **kwargs: Any) -> Any:
        return placement.move(storage.clone(), devices.place("cuda" if device is None else device))

    torch.serialization.register_package(0, placement.location, load)


def _modules(torch: Any) -> list[Any]:
    return [torch.cuda, torch.cuda.memory, *filter(None, [getattr(torch, "accelerator", None)])]


def _replace(torch: Any, **replacements: object) -> None:
    for module in _modules(torch):
        replace(module, **replacements)


def _queries(torch: Any, devices: Devices) -> None:
    cuda, cpu = torch.device("cuda"), torch.device("cpu")
    for module in _modules(torch):
        answer_by_caller(module, "is_available", devices.is_available, False)
        answer_by_caller(module, "device_count", devices.count, 0)
        answer_by_caller(module, "is_initialized", lambda: devices.is_started, False)
        answer_by_caller(module, "current_accelerator", lambda check_available=False: cuda, None)
    answer_by_caller(torch.backends.cuda, "is_built", lambda: True, False)
    if not torch.version.cuda and not torch.version.hip:
        torch.version.cuda = "12.8"

    def accelerator() -> Any:
        # `fully_shard` makes its default mesh on what this answers.
        caller = sys._getframe(1)
        return cuda if sees_cuda(caller) or module_of(caller).endswith(private.FSDP_INIT) else cpu

    private.GET_ACCELERATOR.set(accelerator)
    private.CUDA_SLEEP.set(lambda cycles: None)

    @around(torch, "get_device_module")
    def device_module(find: Any, device: Any = None) -> Any:
        return find(cuda if device is None and sees_cuda(sys._getframe(2)) else device)


def _current_device(torch: Any, devices: Devices) -> None:
    class Context:
        def __init__(self, device: Any) -> None:
            self.idx = -1 if device in (None, -1) else devices.checked(device)

        def __enter__(self) -> None:
            self._before = devices.chosen
            devices.choose(self.idx)

        def __exit__(self, *error: object) -> None:
            if self.idx >= 0:
                devices.chosen = self._before

    @around(devices, "start")
    def starting(start: Any) -> None:
        start()
        # Activation checkpointing saves a GPU's random state only if this is set.
        private.CUDA_INITIALIZED.set(True)

    _replace(
        torch,
        init=devices.start,
        set_device=lambda device: devices.choose(device),
        current_device=devices.ask_current,
        device=Context,
        device_of=lambda obj: Context(obj.get_device()),
        device_index=Context,
        **dict.fromkeys(("set_device_index", "set_device_idx"), devices.choose),
        **dict.fromkeys(("current_device_index", "current_device_idx"), devices.ask_current),
        **dict.fromkeys(_NO_EFFECT, lambda *args, **kwargs: None),
        is_current_stream_capturing=lambda: False,
    )
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        setattr(torch.cuda.nvtx, name, lambda *args, **kwargs: 0)


def _hardware(torch: Any, devices: Devices, channel: Channel, on_invented: Callable[[str], None]) -> None:
    def invented(answer: Callable[[], object]) -> Callable[..., object]:
        def gauge(*args: Any, **kwargs: Any) -> object:
            on_invented("it reads a GPU's memory or load")
            return answer()

        return gauge

    def refusing(what: str) -> type:
        # A class, since libraries derive from these and name them in annotations.
        return type(
            what, (), {"__init__": lambda *args, **kwargs: channel.needs_gpu(f"it uses torch.cuda.{what}")}
        )

    def lazy_init() -> None:
        """Stops native code, which calls this before it touches a GPU, from a frame that does not name it."""
        if private.CUDA_LAZY_INIT.name not in sys._getframe(1).f_code.co_names:
            channel.needs_gpu("it reaches CUDA in a way that is not simulated")
        devices.start()

    major, minor = CAPABILITY
    properties = SimpleNamespace(
        name=NAME, major=major, minor=minor, total_memory=MEMORY, multi_processor_count=108, gcnArchName=NAME
    )
    _replace(
        torch,
        **dict.fromkeys(_GAUGES, invented(int)),
        **dict.fromkeys(("memory_stats", "host_memory_stats"), invented(lambda: defaultdict(int))),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), invented(lambda: (MEMORY, MEMORY))),
        memory_summary=invented(str),
        **{name: refusing(name) for name in _NOT_SIMULATED},
    )
    replace(
        torch.cuda,
        get_device_name=lambda device=None: NAME,
        get_device_capability=lambda device=None: CAPABILITY,
        get_device_properties=lambda device=None: properties,
        get_arch_list=lambda: [f"sm_{major}{minor}"],
        can_device_access_peer=lambda device, peer_device: True,
        is_bf16_supported=lambda including_emulation=True: True,
        is_tf32_supported=lambda: True,
    )
    private.CUDA_LAZY_INIT.set(lazy_init)
    private.supply_native(private.RAW_STREAM, lambda *args: channel.needs_gpu("it launches a CUDA kernel"))
    # A project may allow only a GPU's fused kernels for attention, and the CPU would be left with none.
    private.MATH_ATTENTION.around(lambda allow, enabled: allow(True))
    torch.cuda.nccl.version = lambda: (2, 27, 5)

    @amending(torch.nn.DataParallel, "__init__")
    def in_one_process(arguments: dict[str, Any]) -> None:
        if len(arguments.get("device_ids") or range(devices.count())) > 1:
            channel.needs_gpu("DataParallel is not simulated")


def _tensor_types(torch: Any) -> None:
    class Legacy(type):
        on_cpu: Any

        def __call__(cls, *args: Any, device: Any = None, **kwargs: Any) -> Any:
            return cls.on_cpu(*args, **kwargs).cuda(device)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, cls.on_cpu) and instance.is_cuda

    for name in (f"{kind}Tensor" for kind in _TENSOR_TYPES):
        on_cpu = getattr(torch, name)
        members = {"on_cpu": on_cpu, "dtype": on_cpu.dtype, "__module__": "torch.cuda"}
        setattr(torch.cuda, name, Legacy(name, (), members))

    was_on_gpu = False

    @around(torch, "set_default_tensor_type")
    def by_default(choose: Any, t: Any) -> None:
        nonlocal was_on_gpu
        kind = getattr(torch.cuda, t.rpartition(".")[2]) if isinstance(t, str) and ".cuda." in t else t
        on_gpu = isinstance(kind, Legacy)
        choose(kind.on_cpu if on_gpu else kind)
        if on_gpu or was_on_gpu:
            torch.set_default_device("cuda" if on_gpu else None)
        was_on_gpu = on_gpu
