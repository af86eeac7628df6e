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
    backend_settings=(
        "xla_force_host_platform_device_count", "jax_num_cpu_devices", "jax_platform", "set_n_cpu_devices",
        "request_cpu_devices", "jax.distributed.initialize", "cuda_visible_devices",
    ),
    count_starts_backend=True,
    local_device_count="local_device_count",
    padding=(("jax.numpy", _PAD), ("numpy", _PAD), ("jax", f".numpy{_PAD}")),
)  # fmt: skip
