"""Computes `SyncBatchNorm`, whose kernels PyTorch has only for GPUs."""

from typing import Any

from ....patching import around
from .placement import TensorPlacement


def simulate_sync_batch_norm(torch: Any, placement: TensorPlacement) -> None:
    dist = torch.distributed

    class SumOverRanks(torch.autograd.Function):  # type: ignore[misc]
        """Like the real layer, it takes one collective in each pass."""

        @staticmethod
        def forward(context: Any, values: Any, group: Any) -> Any:
            context.group, total = group, values.clone()
            dist.all_reduce(total, group=group)
            return total

        @staticmethod
        def backward(context: Any, gradient: Any) -> Any:
            return SumOverRanks.apply(gradient, context.group), None

    @around(torch.nn.SyncBatchNorm, "forward")
    def normalizing(forward: Any, layer: Any, input: Any) -> Any:
        if not (layer.training and dist.is_initialized()) or placement.index(input) is None:
            return forward(layer, input)
        # A row for each channel. In double precision the variance can be had from the squares.
        rows = input.transpose(0, 1).flatten(1).double()
        sums = torch.stack([rows.sum(1), rows.square().sum(1), rows.new_full(rows.shape[:1], rows.shape[1])])
        total, squares, count = SumOverRanks.apply(sums, layer.process_group)
        mean = total / count
        variance = (squares / count - mean.square()).clamp(min=0)
        if layer.track_running_stats:
            with torch.no_grad():
                _update(layer, mean, variance * count / (count - 1).clamp(min=1))
        result = (input.double().movedim(1, -1) - mean) * (variance + layer.eps).rsqrt()
        result = result if layer.weight is None else result * layer.weight
        result = result if layer.bias is None else result + layer.bias
        return result.movedim(-1, 1).to(input.dtype)


def _update(layer: Any, mean: Any, variance: Any) -> None:
    layer.num_batches_tracked += 1
    share = 1 / int(layer.num_batches_tracked) if layer.momentum is None else layer.momentum
    for running, new in ((layer.running_mean, mean), (layer.running_var, variance)):
        running.lerp_(new.to(running.dtype), share)
