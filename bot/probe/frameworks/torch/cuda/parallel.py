"""Translates the CUDA arguments of `torch.distributed`, DDP, FSDP and DTensor for their CPU paths."""

import linecache
import os
import sys
from collections.abc import Callable
from typing import Any

from ....imports import Imports
from ....patching import amending, around
from .. import private
from .batch_norm import simulate_sync_batch_norm
from .devices import Devices, is_cuda
from .placement import CPU_FOR_CUDA, TensorPlacement
from .visibility import answer_by_caller, sees_cuda


class ProcessGroupNCCL:
    Options = private.NcclOptions


def takes_cpu_tensors(backend: object) -> bool:
    """Whether a group with this backend would, on a GPU host."""
    if backend == "undefined":
        # Older versions give a group that names none both gloo and NCCL.
        return private.GET_ACCELERATOR.name not in private.BACKEND_CONFIG.get().__init__.__code__.co_names
    return str(backend).lower() not in ("nccl", "cuda:nccl")


class Parallel:
    def __init__(
        self, torch: Any, devices: Devices, placement: TensorPlacement, on_invented: Callable[[str], None]
    ) -> None:
        self._torch, self._devices, self._placement = torch, devices, placement
        self._on_invented = on_invented
        self._hooked: set[object] = set()

    def install(self, imports: Imports) -> None:
        dist = self._torch.distributed
        for module in (dist, dist.distributed_c10d):
            self._c10d(module)
        self._objects(dist.distributed_c10d)
        self._ddp(self._torch.nn.parallel.DistributedDataParallel)
        self._inputs()
        simulate_sync_batch_norm(self._torch, self._placement)
        imports.after("torch.distributed.device_mesh", self._mesh)
        for name in private.DTENSOR_MODULES:
            imports.after(name, self._dtensor)
        imports.after("torch.distributed.fsdp", lambda module: self._fsdp1(module.FullyShardedDataParallel))
        imports.after(private.FSDP2_INPUTS.module, lambda module: self._fsdp2())

    def _c10d(self, module: Any) -> None:
        answer_by_caller(module, "is_nccl_available", lambda: True, False)
        vars(module).setdefault("ProcessGroupNCCL", ProcessGroupNCCL)

        @around(module, "get_rank")
        def rank(ask: Any, group: Any = None) -> int:
            answer: int = ask(group)
            is_global = group is None or group is module.GroupMember.WORLD
            return self._devices.binding.mark(answer) if is_global and sees_cuda(sys._getframe(2)) else answer

    def _objects(self, c10d: Any) -> None:
        @private.OBJECT_DEVICE.around
        def device_for_objects(choose: Any, group: Any = None) -> Any:
            """Checks that a device is set, unless the group has a CPU backend to send objects through."""
            name, devices = sys._getframe(2).f_code.co_name, self._devices
            backend = private.GROUP_BACKENDS.get().get(group or c10d.GroupMember.WORLD, [""])[0]
            is_unset = devices.chosen is None and len(devices.visible) > 1
            if "object" in name and is_unset and not takes_cpu_tensors(backend):
                is_on_gpu_host = backend != "undefined" or devices.is_started
                devices.binding.object_collective(name, devices.why_unset, is_on_gpu_host)
            return choose(group)

    def _ddp(self, ddp: type) -> None:
        @around(ddp, "__init__")
        def wrapping(
            wrap: Any,
            wrapper: Any,
            module: Any,
            device_ids: Any = None,
            output_device: Any = None,
            *args: Any,
            **kwargs: Any,
        ) -> None:
            indices = [self._devices.index(each) for each in device_ids or () if is_cuda(each)]
            wrap(wrapper, module, None, None, *args, **kwargs)
            if indices:
                wrapper.device_ids, wrapper.output_device = indices, indices[0]

        @private.CHECK_BATCH_NORMS.around
        def checking(check: Any, wrapper: Any, module: Any) -> None:
            if self._placement.first(module.parameters()) is None:
                check(wrapper, module)

    def _inputs(self) -> None:
        """DDP with `device_ids` and FSDP move a model's inputs to its GPU."""

        @private.MOVE_INPUTS.around
        def moving(move: Any, inputs: Any, device: Any, *args: Any, **kwargs: Any) -> Any:
            # DDP makes the device of its type, which is the CPU's here, and of its index.
            is_of_ddp = device.type == "cpu" and device.index is not None
            index = device.index if is_of_ddp else self._placement.target(device)
            if index is None:
                return move(inputs, device, *args, **kwargs)
            return self._moved(move(inputs, self._placement.cpu, False), index)

    def _moved(self, values: Any, index: int) -> Any:
        device, is_tensor = self._placement.shadow(index), self._torch.is_tensor
        return private.TREE_MAP(lambda each: each.to(device) if is_tensor(each) else each, values)

    def _fsdp2(self) -> None:
        @private.FSDP2_INPUTS.around
        def moving(begin: Any, state: Any, module: Any, *inputs: Any) -> Any:
            inputs, index = begin(state, module, *inputs), self._placement.first(module.parameters())
            return self._moved(inputs, index) if index is not None and private.is_root(state) else inputs

    def _mesh(self, module: Any) -> None:
        devices, mesh_class = self._devices, module.DeviceMesh
        # Older versions set the device whether or not CUDA has started.
        keeps_device = "device_handle.is_initialized()" in "".join(linecache.getlines(module.__file__))

        @around(mesh_class, "__init__")
        def making(make: Any, mesh: Any, /, device_type: str, *args: Any, **kwargs: Any) -> Any:
            if device_type != "cuda":
                return make(mesh, device_type, *args, **kwargs)
            dist = self._torch.distributed
            makes_groups = kwargs.get("_init_backend", True)
            if makes_groups and not dist.is_initialized():
                dist.init_process_group()
            if makes_groups and not (keeps_device and devices.is_started) and dist.get_backend() != "fake":
                devices.choose(int(os.environ.get("LOCAL_RANK", dist.get_rank() % max(1, devices.count()))))
            devices.start()
            return make(mesh, CPU_FOR_CUDA, *args, **kwargs)

        # It is a property in newer versions, and an attribute in older ones.
        stored = getattr(
            mesh_class.__dict__.get("device_type"), "fget", lambda mesh: vars(mesh)["device_type"]
        )

        def device_type(mesh: Any) -> Any:
            truth = stored(mesh)
            return "cuda" if truth is CPU_FOR_CUDA and sees_cuda(sys._getframe(1)) else truth

        mesh_class.device_type = property(
            device_type, lambda mesh, value: vars(mesh).update(device_type=value)
        )

    def _dtensor(self, module: Any) -> None:
        # Both modules may have the class, or either may lack it.
        if (dtensor := getattr(module, "DTensor", None)) is None or dtensor in self._hooked:
            return
        self._hooked.add(dtensor)

        @around(dtensor, "to_local", "full_tensor")
        def unwrapping(unwrap: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
            return self._placement.put_beside(unwrap(tensor, *args, **kwargs), self._placement.index(tensor))

        @private.RNG_SUPPORTED.around
        def supported(ask: Any, device_mesh: Any) -> Any:
            if device_mesh.device_type != "cuda":
                return ask(device_mesh)
            self._on_invented("DTensor keeps the ranks' random numbers in step only on GPUs")
            return False

    def _fsdp1(self, fsdp: type) -> None:
        @amending(fsdp, "__init__")
        def wrapping(arguments: dict[str, Any]) -> None:
            device = arguments.get("device_id")
            if device is None or is_cuda(device):
                arguments["device_id"] = self._placement.shadow(self._devices.index(device))

        @private.CHECK_STATES_TO_SYNC.around
        def checking(check: Any, states: Any) -> None:
            if not self._devices.is_started:
                check(states)

        @private.COMPUTE_DEVICE.around
        def choosing(choose: Any, module: Any, ignored: Any, device: Any, *args: Any) -> Any:
            """Has FSDP's own buffers made on the GPU, so that their `cpu()` copies."""
            chosen = choose(module, ignored, device, *args)
            return chosen if self._placement.target(device) is None else device

        @private.MOVE_FLAT_PARAMETER.around
        def moving(move: Any, handle: Any, *args: Any, **kwargs: Any) -> None:
            """To offload the full weights, FSDP moves them and frees the original. So the move must copy."""
            if sys._getframe(2).f_code.co_name == private.FREES_AFTER_MOVE:
                handle.flat_param.data = handle.flat_param.data.clone()
            move(handle, *args, **kwargs)

        # With parameters on the CPU, FSDP waits for its stream.
        if not hasattr(self._torch.cpu.Stream, "synchronize"):
            self._torch.cpu.Stream.synchronize = lambda stream: None
