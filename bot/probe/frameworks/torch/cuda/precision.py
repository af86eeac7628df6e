"""Runs CUDA's mixed precision as the CPU's."""

from typing import Any

from ....patching import amending, around, replace
from .. import private
from .devices import Devices

# CUDA's autocast gives these float32, and the CPU's does not.
IN_FLOAT32 = frozenset(
    (
        *("sum", "cumsum", "cumprod", "softmax", "log_softmax", "softmin", "softplus", "logsumexp"),
        *("layer_norm", "group_norm", "norm", "normalize", "renorm", "dist", "pdist", "cosine_similarity"),
        *("pow", "__pow__", "__rpow__", "__rdiv__", "__rtruediv__", "reciprocal", "rsqrt", "exp", "expm1"),
        *("log", "log2", "log10", "log1p", "acos", "asin", "tan", "sinh", "cosh", "erfinv"),
    )
)


def in_float32(torch: Any, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Runs an operation that is `IN_FLOAT32` as autocast would."""
    if not torch.is_autocast_enabled() or kwargs.get("out") is not None:
        return func(*args, **kwargs)

    def cast(value: Any) -> Any:
        is_half = torch.is_tensor(value) and value.dtype in (torch.float16, torch.bfloat16)
        return value.float() if is_half else value

    return func(*map(cast, args), **{name: cast(value) for name, value in kwargs.items()})


def simulate_mixed_precision(torch: Any, devices: Devices) -> None:
    @amending(torch.amp.autocast, "__init__")
    def casting(arguments: dict[str, Any]) -> None:
        if arguments["device_type"] == "cuda":
            dtype = arguments.get("dtype") or torch.get_autocast_dtype("cuda")
            # The CPU's autocast warns of float32, which changes nothing anyway.
            enabled = arguments.get("enabled", True) and dtype != torch.float32
            # It asks `is_bf16_supported()`.
            if enabled and dtype == torch.bfloat16 and devices.is_available():
                devices.start()
            arguments.update(device_type="cpu", dtype=dtype, enabled=enabled)

    @around(torch, "is_autocast_enabled")
    def is_casting(ask: Any, device_type: str = "cuda") -> Any:
        return ask("cpu" if device_type == "cuda" else device_type)

    @around(torch, "get_autocast_dtype")
    def cast_type(ask: Any, device_type: str) -> Any:
        return ask("cpu" if device_type == "cuda" and torch.is_autocast_enabled("cpu") else device_type)

    replace(torch, get_autocast_gpu_dtype=lambda: torch.get_autocast_dtype("cuda"))

    @private.CAST_INPUTS.around
    def casting_inputs(cast: Any, value: Any, device_type: str, dtype: Any) -> Any:
        """`custom_fwd` casts only the tensors that it finds on that type of device."""
        return cast(value, "cpu" if device_type == "cuda" else device_type, dtype)

    @amending(torch.amp.GradScaler, "__init__")
    def scaling(arguments: dict[str, Any]) -> None:
        if arguments.get("device", "cuda") == "cuda":
            arguments["device"] = "cpu"
