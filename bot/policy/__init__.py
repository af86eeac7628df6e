"""A repository's config, `.github/ranksweep.yml`."""

from bot.policy.limits import CONFIG_PATH, MAX_CONFIG_BYTES, MAX_CONFIG_DEPTH, ConfigError
from bot.policy.schema import (
    GPU_PACKAGES,
    Downstream,
    ExecutorKind,
    Gpu,
    GpuPlatform,
    Policy,
    Pool,
    RunTestsFor,
)
from bot.policy.values import MAX_COUNT, WORKFLOWS, Count, Counts, Name, Patterns, Seconds, Text

__all__ = [
    "CONFIG_PATH",
    "GPU_PACKAGES",
    "MAX_CONFIG_BYTES",
    "MAX_CONFIG_DEPTH",
    "MAX_COUNT",
    "WORKFLOWS",
    "ConfigError",
    "Count",
    "Counts",
    "Downstream",
    "ExecutorKind",
    "Gpu",
    "GpuPlatform",
    "Name",
    "Patterns",
    "Policy",
    "Pool",
    "RunTestsFor",
    "Seconds",
    "Text",
    "parse_policy",
]


def parse_policy(content: bytes, name: str = CONFIG_PATH) -> Policy:
    # The YAML library is slow to import, and a project need not have a config.
    from bot.policy.parsing import parse

    return parse(content, name)
