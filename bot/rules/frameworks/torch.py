"""The names of PyTorch."""

from bot.rules.frameworks.api import FrameworkApi, WorldSizeApi

# The collectives of `torch.distributed`, each with the position of its `group` argument.
GROUP_POSITIONS = {
    "barrier": 0, "monitored_barrier": 0, "all_reduce": 2, "all_reduce_coalesced": 2, "broadcast": 2,
    "reduce": 3, "all_gather": 2, "all_gather_into_tensor": 2, "all_gather_single": 2, "gather": 3,
    "scatter": 3, "reduce_scatter": 3, "reduce_scatter_tensor": 3, "reduce_scatter_single": 3,
    "all_to_all": 2, "all_to_all_single": 4, "all_gather_object": 2, "gather_object": 3,
    "broadcast_object_list": 2, "scatter_object_list": 3,
}  # fmt: skip
# Methods of Accelerate's `accelerator` and of Lightning's `fabric`, which span all ranks.
WRAPPER_COLLECTIVES = {
    "wait_for_everyone", "gather", "gather_for_metrics", "reduce", "barrier", "all_gather", "all_reduce",
    "broadcast",
}  # fmt: skip
RETURN_THE_MODULE = {"to", "cuda", "cpu", "half", "float", "bfloat16", "double", "train", "eval", "compile"}
_OF_A_WRAPPER = RETURN_THE_MODULE | {
    "module", "forward", "training", "type", "apply", "to_empty", "xpu", "npu", "zero_grad", "requires_grad_",
    "state_dict", "load_state_dict", "parameters", "named_parameters", "buffers", "named_buffers", "modules",
    "named_modules", "children", "named_children", "get_submodule", "set_submodule", "get_parameter",
    "get_buffer", "add_module", "share_memory", "device_ids", "output_device", "scatter", "gather",
    "T_destination", "call_super_init", "dump_patches", "extra_repr", "get_extra_state", "set_extra_state",
    "ipu", "mtia",
}  # fmt: skip
# They hold a model as `module`, and have only these attributes, private ones and `register_*`.
WRAPPERS = {
    "DataParallel": _OF_A_WRAPPER | {"src_device_obj", "replicate", "parallel_apply"},
    "DistributedDataParallel": _OF_A_WRAPPER | {
        "device", "device_type", "no_sync", "join", "process_group", "reducer", "logger", "static_graph",
        "broadcast_buffers", "find_unused_parameters", "require_backward_grad_sync",
        "require_forward_param_sync", "parameters_to_ignore", "batched_grad_copy", "broadcast_bucket_size",
        "bucket_bytes_cap", "bucket_bytes_cap_default", "bucket_bytes_cap_list", "dim",
        "forward_sync_buffers", "gradient_as_bucket_view", "is_multi_device_module", "join_device",
        "join_hook", "join_process_group", "mixed_precision", "modules_buffers", "named_module_buffers",
        "skip_all_reduce_unused_params", "to_kwargs", "use_side_stream_for_tensor_copies",
        "will_sync_module_buffers",
    },
}  # fmt: skip

API = FrameworkApi(
    package="torch",
    # A host with no GPU counts 0.
    device_count="max(1, {}.cuda.device_count())",
    count_queries=("device_count", "get_world_size"),
    take_a_count=("init_device_mesh", "spawn"),
    run_on_devices=("all_reduce", "all_gather"),
    collectives=(*GROUP_POSITIONS, *WRAPPER_COLLECTIVES),
    fill_a_list=("broadcast_object_list", "scatter_object_list", "recv_object_list", "all_gather_object"),
    asks=(
        "device_count", "set_device", "get_world_size", "get_rank", "get_local_rank", "DistributedSampler",
        "torch.distributed.is_initialized", "torch.distributed.get_backend",
    ),
    acts=(
        *(name for name in GROUP_POSITIONS if "_" in name), "barrier", "wait_for_everyone",
        "gather_for_metrics", "redistribute", "full_tensor", "DistributedDataParallel", "fully_shard",
        "FullyShardedDataParallel", "SyncBatchNorm", "torch.distributed.", "deepspeed.comm.",
    ),
    harmless=("is_available", "is_nccl_available", "is_gloo_available", "checkpoint_wrapper"),
    world_size=WorldSizeApi("torch.distributed", "get_world_size()", ("init_process_group", "get_rank")),
    padding=(("torch", ".cat([{x}, {x}.new_zeros({missing}, *{x}.shape[1:])])"),),
)  # fmt: skip
