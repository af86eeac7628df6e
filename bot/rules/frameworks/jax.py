"""The names of JAX."""

from bot.rules.frameworks.api import FrameworkApi

_PAD = ".pad({x}, [(0, {missing})] + [(0, 0)] * ({x}.ndim - 1))"

API = FrameworkApi(
    package="jax",
    device_count="{}.device_count()",
    count_queries=("device_count", "local_device_count"),
    device_listings=("devices", "local_devices"),
    take_a_count=("make_mesh", "create_device_mesh"),
    maps=("pmap", "shard_map", "smap", "vmap", "xmap"),
    run_on_devices=("pmap", "shard_map", "jit", "device_put", "psum", "pmean", "all_gather"),
    collectives=("psum", "pmean", "ppermute", "all_gather", "all_to_all"),
    asks=(
        "device_count", "local_device_count", "jax.devices", "jax.local_devices", "process_index",
        "process_count", "axis_index", "axis_size", "Mesh", "AbstractMesh", "make_mesh", "create_device_mesh",
        "create_hybrid_device_mesh", "get_abstract_mesh", "NamedSharding", "PositionalSharding",
        "PartitionSpec", "jax.P", "jax.sharding.", "sharding", "addressable_shards", "is_fully_replicated",
        "is_fully_addressable",
    ),
    acts=(
        "pmap", "filter_pmap", "shard_map", "pjit", "psum", "pmean", "pmax", "pmin", "ppermute", "pshuffle",
        "psum_scatter", "all_gather", "all_to_all", "with_sharding_constraint", "reshard", "set_mesh",
        "use_mesh", "device_put_sharded", "device_put_replicated", "make_array_from_callback",
        "make_array_from_single_device_arrays", "make_array_from_process_local_data",
        "jax.experimental.multihost_utils.", "flax.jax_utils.replicate", "flax.jax_utils.pad_shard_unpad",
        "flax.jax_utils.prefetch_to_device", "flax.training.common_utils.shard",
    ),
    harmless=("SingleDeviceSharding",),
    backend_settings=(
        "xla_force_host_platform_device_count", "jax_num_cpu_devices", "jax_platform", "set_n_cpu_devices",
        "request_cpu_devices", "jax.distributed.initialize", "cuda_visible_devices",
    ),
    count_starts_backend=True,
    local_device_count="local_device_count",
    padding=(("jax.numpy", _PAD), ("numpy", _PAD), ("jax", f".numpy{_PAD}")),
)  # fmt: skip
