"""PyTorch: simulated CUDA devices, and a real process for each rank, over gloo."""

from __future__ import annotations

from typing import Any, ClassVar

from ...protocol import Indivisible
from ..interface import Framework, Stack
from . import errors, private

# More elements than are ever kept for a replay.
_LARGE = 2**20


class Torch(Framework):
    name, package, array_type, uses_ranks = "PyTorch", "torch", "Tensor", True
    preloads: ClassVar = {
        "torch": rb"^\s*(import|from) torch\b|torchrun",
        # It loads on first use, which would be in every rank, and is as slow as PyTorch itself.
        private.DYNAMO: rb"DistributedDataParallel|torch\.optim|import optim|torch\.compile"
        rb"|torch\.testing\._internal|torch\.distributed\.(fsdp|_?tensor|checkpoint)"
        rb"|^\s*(import|from) (accelerate|(pytorch_)?lightning|deepspeed|transformers|diffusers|peft|trl"
        rb"|tensordict|torch_geometric)\b",
    }
    asks_on_import = rb"(cuda|accelerator)\.device_count\(|" + private.TEST_HELPERS.encode()
    count_variables = ("CUDA_VISIBLE_DEVICES",)
    rank_queries: ClassVar = {
        "torch.distributed": {"get_rank": "rank", "get_world_size": "count", "is_initialized": "joined"},
        "torch.cuda": {"device_count": "count"},
    }
    launchers = ("torch.multiprocessing.", "torch.testing.", "torch.distributed.elastic.")
    worker_loops, seed_query = (private.WORKER_LOOP,), "initial_seed"
    size_errors, gpu_errors = errors.SIZES, errors.NEEDS_GPU
    unsupported: ClassVar = {"can't allocate memory": "this host ran out of memory"}

    def prepare_environment(self, env: dict[str, str]) -> None:
        super().prepare_environment(env)
        # PyTorch's test classes would add a command to each error's message, and a finding has its own.
        env["PYTORCH_PRINT_REPRO_ON_FAILURE"] = "0"

    def to_numpy(self, array: Any) -> Any:
        """Copies it unless it is large, as FSDP frees the storage and fills it again. Read it at once."""
        import numpy

        torch = self.module
        if type(array).__name__ == "AsyncCollectiveTensor" and array.completed:
            array = array.elem
        with private.NO_MODES():
            # To read a subclass that handles its own operations may take a collective.
            is_plain = type(array).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
            # A view of such a tensor, or one that FSDP has freed, has no memory, and reading it would crash.
            if not is_plain or (array.numel() and not array.untyped_storage().data_ptr()):
                raise ValueError("its values are elsewhere")
            is_narrow = array.is_floating_point() and array.element_size() < 4
            if array.numel() > _LARGE and array.is_cpu and not is_narrow:
                # `numpy()` would fix the size of the storage.
                return numpy.from_dlpack(array.detach())
            return array.detach().to("cpu", torch.float32 if is_narrow else array.dtype, copy=True).numpy()

    def from_numpy(self, array: Any, dtype: Any) -> Any:
        return self.module.tensor(array, dtype=dtype)

    def nudged(self, value: Any) -> Any:
        """Works in place, which keeps autograd's graph and the optimizer's references."""
        torch = self.module
        with torch.no_grad():
            for leaf in (
                value.parameters() if isinstance(value, torch.nn.Module) else private.TREE_LEAVES(value)
            ):
                if torch.is_tensor(leaf) and leaf.is_floating_point():
                    own = (leaf.to_local() if hasattr(leaf, "to_local") else leaf).data
                    own.copy_(torch.where(own.abs() == 1, own, torch.nextafter(own, own + own)))
        return value

    def sizes_in_frames(self, error: BaseException, stack: Stack, is_projects: bool) -> Indivisible | None:
        from .chunks import missing_piece

        return missing_piece(*stack[-1]) if is_projects and isinstance(error, IndexError) else None

    def default_generator(self) -> Any:
        return getattr(self.module, "default_generator", None)

    def generator_state(self, generator: Any) -> bytes | None:
        return generator.get_state().numpy().tobytes() if type(generator).__name__ == "Generator" else None
