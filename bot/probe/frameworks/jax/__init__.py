"""JAX: one process drives all devices, and the CPU client is told how many to make."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar

from ...project import module_of
from ...protocol import Indivisible
from ..interface import Framework, Stack
from . import errors, private

COUNT_FLAG = re.compile(r"--xla_force_host_platform_device_count[= ]\d+")


def flags_with(count: int, env: Mapping[str, str]) -> str:
    others = COUNT_FLAG.sub("", env.get("XLA_FLAGS", ""))
    return f"{others} --xla_force_host_platform_device_count={count}".strip()


class Jax(Framework):
    name, package, array_type = "JAX", "jax", "Array"
    preloads: ClassVar = {"jax": rb"^(import|from) (jax|flax|optax)\b"}
    loaded_lazily = ("numpy.testing", "jaxlib.mlir.dialects.builtin", "jaxlib.mlir.dialects.mhlo")
    asks_on_import = rb"jax\.(local_)?(device_count\(|devices\([^()]*\)(?!\[0]))"
    count_variables, internals = ("XLA_FLAGS",), (private.INTERNALS,)
    rank_queries: ClassVar = {
        "jax": {"process_index": "rank"}
        | dict.fromkeys(("process_count", "device_count", "local_device_count"), "count")
    }
    size_errors, gpu_errors, unsupported = errors.SIZES, errors.NEEDS_GPU, errors.UNSUPPORTED
    wants_processes = errors.WANTS_PROCESSES

    def to_numpy(self, array: Any) -> Any:
        import numpy

        return numpy.asarray(
            self.module.random.key_data(array) if str(array.dtype).startswith("key<") else array
        )

    def shards(self, array: Any) -> int:
        if len(array.sharding.device_set) == 1 or not array.size:
            return 0
        return int(array.size // math.prod(array.sharding.shard_shape(array.shape)))

    def from_numpy(self, array: Any, dtype: Any) -> Any:
        return self.module.device_put(array)

    @cached_property
    def _signs(self) -> Any:
        return import_module("numpy.random").default_rng(0)

    def nudged(self, value: Any) -> Any:
        import numpy

        jax = self.module

        def is_float(leaf: Any) -> bool:
            return isinstance(leaf, (jax.Array, numpy.ndarray)) and "float" in str(leaf.dtype)

        def moved(leaf: Any) -> Any:
            """An element that has cancelled keeps the error of a usual one. 0 and 1 may be a mask."""
            sizes = numpy.nan_to_num(abs(numpy.asarray(leaf, "float32")), posinf=0)
            usual = numpy.median(sizes) if sizes.size else 0
            step = numpy.maximum(sizes, usual) * max(2**-23, float(jax.numpy.finfo(leaf.dtype).eps))
            signs = 2 * self._signs.integers(2, size=leaf.shape, dtype="int8") - 1
            return leaf + numpy.where((sizes == 0) | (sizes == 1), 0, step * signs).astype(leaf.dtype)

        if not any(map(is_float, jax.tree.leaves(value))):
            return value
        return jax.tree.map(lambda leaf: moved(leaf) if is_float(leaf) else leaf, value)

    def prepare_environment(self, env: dict[str, str]) -> None:
        for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME", "JAX_NUM_CPU_DEVICES"):
            env.pop(name, None)
        if flags := COUNT_FLAG.sub("", env.pop("XLA_FLAGS", "")).strip():
            env["XLA_FLAGS"] = flags
        # Some sizes can only be read from JAX's own frames.
        env["JAX_TRACEBACK_FILTERING"] = "off"

    def command_environment(self, env: Mapping[str, str], platform: str, count: int) -> dict[str, str]:
        if platform == "cpu":
            return {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags_with(count, env)}
        # Told its platforms, JAX raises an error where it would have fallen back.
        return {"JAX_PLATFORMS": f"{platform},cpu"}

    def sizes_in_frames(self, error: BaseException, stack: Stack, is_projects: bool) -> Indivisible | None:
        """Recognises a `pmap` with too few devices, which fails as it takes the axis off each one's share."""
        modules = [module_of(frame) for frame, _ in stack]
        inner = modules[len(modules) - modules[::-1].index(private.PMAP) :] if private.PMAP in modules else []
        if inner[:1] == [private.LAX] and "squeeze" in str(error):
            return Indivisible(account="pmap needs a device for each entry of its axis", too_few_devices=True)
        return None

    def is_tracing(self) -> bool:
        is_clean = self.module and private.TRACE_STATE_CLEAN.get()
        return bool(is_clean) and not is_clean()
