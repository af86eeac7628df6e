"""All that ranksweep uses of PyTorch beyond its public API."""

import sys
from types import SimpleNamespace
from typing import Any

from ...protocol import Capability
from ..symbols import Symbol

_CUDA, _RANKS, _VALUES = Capability.COUNT, Capability.RANKS, Capability.VALUES
_C10D, _TENSOR, _FSDP = (f"torch.distributed.{name}" for name in ("distributed_c10d", "tensor", "fsdp"))

NO_MODES = Symbol(_CUDA, "torch:_C.DisableTorchFunction")
GET_ACCELERATOR = Symbol(_CUDA, "torch:_C._get_accelerator")
PARSE_TO = Symbol(_CUDA, "torch:_C._nn._parse_to")
CUDA_LAZY_INIT = Symbol(_CUDA, "torch:cuda._lazy_init")
CUDA_INITIALIZED = Symbol(_CUDA, "torch:cuda._initialized")
CUDA_LAZY_CALL = Symbol(_CUDA, "torch:cuda._lazy_call")
CUDA_SLEEP = Symbol(None, "torch:cuda._sleep")
# A build without CUDA lacks it, and bitsandbytes reads it on import.
RAW_STREAM = "_cuda_getCurrentRawStream"
RUN_BACKWARD = Symbol(_CUDA, "torch:autograd._engine_run_backward")
MAKE_WRAPPER_SUBCLASS = Symbol(_CUDA, "torch:Tensor._make_wrapper_subclass")
DEVICE_CONTEXT = Symbol(_CUDA, "torch.utils._device:DeviceContext")
DEVICE_CONSTRUCTORS = Symbol(_CUDA, "torch.utils._device:_device_constructors")
# Only the wording of a failure depends on it. The second spelling is that of PyTorch 2.4.
RNG_SUPPORTED = Symbol(
    None,
    *(f"torch.distributed.{name}:is_rng_supported_mesh" for name in ("tensor._random", "_tensor.random")),
)
# Without these, PyTorch's CPU paths refuse what they allow on a GPU, or overwrite what a move would copy.
CHECK_BATCH_NORMS = Symbol(None, "torch:nn.parallel.DistributedDataParallel._passing_sync_batchnorm_handle")
CHECK_STATES_TO_SYNC = Symbol(None, f"{_FSDP}._init_utils:_check_module_states_for_sync_module_states")
COMPUTE_DEVICE = Symbol(None, f"{_FSDP}._init_utils:_get_compute_device")
MOVE_FLAT_PARAMETER = Symbol(None, f"{_FSDP}._flat_param:FlatParamHandle.flat_param_to")
FREES_AFTER_MOVE = "to_cpu"
MATH_ATTENTION = Symbol(None, "torch:_C._set_sdp_use_math")
CAST_INPUTS = Symbol(None, "torch.amp.autocast_mode:_cast")
MOVE_INPUTS = Symbol(None, "torch.distributed.utils:_recursive_to")
FSDP2_INPUTS = Symbol(None, f"{_FSDP}._fully_shard._fsdp_state:FSDPState._root_pre_forward")

NEW_GROUP = Symbol(_RANKS, f"{_C10D}:_new_process_group_helper")
GROUP_BACKENDS = Symbol(_RANKS, f"{_C10D}:_world.pg_map")
BACKEND_CONFIG = Symbol(_RANKS, f"{_C10D}:BackendConfig")
OBJECT_DEVICE = Symbol(_RANKS, f"{_C10D}:_get_object_coll_device", f"{_C10D}:_get_pg_default_device")
GET_BACKEND = Symbol(_RANKS, "torch:distributed.ProcessGroup._get_backend")
DISPATCH_KEY = Symbol(_RANKS, "torch:_C.DispatchKey")
FUTURE_WAIT = Symbol(_RANKS, "torch:_C.Future.wait")
TREE_LEAVES = Symbol(_RANKS, "torch.utils._pytree:tree_leaves")
TREE_MAP = Symbol(_RANKS, "torch.utils._pytree:tree_map")
SCHEMA = Symbol(_RANKS, "torch:ops.c10d.barrier.default._schema")
START_COALESCING = Symbol(None, "torch:distributed.ProcessGroup._start_coalescing")
END_COALESCING = Symbol(None, "torch:distributed.ProcessGroup._end_coalescing")
GLOO_OPTIONS = Symbol(None, "torch:distributed.ProcessGroupGloo._Options")
# Each operator of the dispatcher, its name for users, and the argument whose sizes all ranks must agree on.
OPERATORS = {
    "allreduce_": ("all_reduce", "tensors"),
    "allreduce_coalesced_": ("all_reduce", "tensors"),
    "broadcast_": ("broadcast", "tensors"),
    "reduce_": ("reduce", "tensors"),
    "allgather_": ("all_gather", "output_tensors"),
    "allgather_coalesced_": ("all_gather", "input_list"),
    "_allgather_base_": ("all_gather", "input_tensor"),
    "allgather_into_tensor_coalesced_": ("all_gather", "inputs"),
    "reduce_scatter_": ("reduce_scatter", "input_tensors"),
    "_reduce_scatter_base_": ("reduce_scatter", "input_tensor"),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", "inputs"),
    "gather_": ("gather", "input_tensors"),
    "scatter_": ("scatter", "output_tensors"),
    "alltoall_": ("all_to_all", None),
    "alltoall_base_": ("all_to_all", None),
    "barrier": ("barrier", None),
    "monitored_barrier_": ("barrier", None),
    "send": ("send", "tensors"),
    "recv_": ("recv", "tensors"),
    "recv_any_source_": ("recv", "tensors"),
}
globals().update({f"OP_{name}": Symbol(_RANKS, f"torch:ops.c10d.{name}") for name in OPERATORS})

NO_DISPATCH = Symbol(_VALUES, "torch:_C._DisableTorchDispatch")
MODULE_CALL = Symbol(_VALUES, "torch:nn.Module._call_impl")
BATCH_NORM = Symbol(_VALUES, "torch.nn.modules.batchnorm:_BatchNorm")
LOADER_ITERATOR = Symbol(_VALUES, "torch.utils.data.dataloader:_BaseDataLoaderIter")
LOADER_NEXT_INDEX = Symbol(_VALUES, "torch.utils.data.dataloader:_BaseDataLoaderIter._next_index")
LOCAL_TENSOR = Symbol(
    _VALUES,
    *(f"torch.distributed.{name}:DTensor._local_tensor" for name in ("tensor", "_tensor")),
    once_loaded=f"{_TENSOR}.parallel",
)
UNSHARDED_SIZE = Symbol(_VALUES, f"{_FSDP}:FlatParameter._unpadded_unsharded_size", once_loaded=_FSDP)

# Modules and functions, to tell whose frame is on the stack or to know when one loads.
DYNAMO, TEST_HELPERS = "torch._dynamo", "torch.testing._internal"
WORKER_LOOP, FSDP_INIT = "_worker_loop", "._fsdp_init"
SAVED_METADATA, PIPELINE_STAGE = "_default_meta_extractor", "torch.distributed.pipelining.stage"
# They refuse to work without CUDA, and use none of it.
ASKING_FOR_CUDA = ("new_subgroups", "_check_comm_hook")
# It moves a state dict to the CPU for `cpu_offload`.
OFFLOADS_STATE = "_iterate_state_dict"
# What lies between a call of a collective and the dispatcher.
COLLECTIVE_MODULES = (_C10D, "torch.distributed.c10d_logger", "torch.overrides", "torch.utils._device")
DTENSOR_MODULES = (_TENSOR, "torch.distributed._tensor")


def set_gloo_options(options: Any, devices: list[object], timeout: object) -> None:
    options._devices, options._timeout = devices, timeout


def supply_native(name: str, function: object) -> None:
    vars(sys.modules["torch._C"]).setdefault(name, function)


def is_root(fsdp_state: Any) -> bool:
    return bool(fsdp_state._is_root)


class NcclOptions:
    """What projects make for `ProcessGroupNCCL`, and gloo has no use for."""

    def __init__(self, is_high_priority_stream: bool = False) -> None:
        self.is_high_priority_stream = is_high_priority_stream
        self.config, self._timeout = SimpleNamespace(), None
