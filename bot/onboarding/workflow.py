"""Reads workflow files: ours, and a repository's others."""

import yaml

from bot.policy import Policy
from bot.policy.gpu import WORKFLOWS


def workflow_path(policy: Policy) -> str:
    return f"{WORKFLOWS}/{policy.gpu.workflow}"


def same_text(saved: bytes, text: str) -> bool:
    """Compares two texts, ignoring line endings and a byte-order mark."""
    return saved.decode("utf-8-sig", "replace").rstrip().splitlines() == text.rstrip().splitlines()


def parse(workflow: bytes) -> object:
    """Parses YAML, or gives None. The base loader keeps the key `on` from turning into True."""
    try:
        return yaml.load(workflow, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return None


def dispatch_inputs(workflow: bytes) -> set[str]:
    inputs = at(parse(workflow), "on", "workflow_dispatch", "inputs")
    return set(inputs) if isinstance(inputs, dict) else set()


def at(node: object, *keys: str) -> object:
    """The value under these keys of a parsed document, or None."""
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node
