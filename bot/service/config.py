"""Which config a review runs under. Never the pull request's own, or it could loosen its own review."""

from dataclasses import dataclass

from bot.policy import ConfigError, parse_policy


@dataclass(frozen=True)
class ConfigChoice:
    # None if there can be no review.
    content: bytes | None
    base_error: str | None
    head_error: str | None


def choose_config(base: bytes, fork_point: bytes, head: bytes) -> ConfigChoice:
    """Each argument is the file at that commit."""
    edited = head != fork_point
    base_error, head_error = _fault(base), _fault(head) if edited else None
    if base_error is None:
        return ConfigChoice(base, None, head_error)
    # Were the mending pull request refused too, a required check would let nothing merge ever again.
    mended = edited and head_error is None
    return ConfigChoice(b"" if mended else None, base_error, head_error)


def _fault(content: bytes) -> str | None:
    try:
        parse_policy(content)
    except ConfigError as error:
        return str(error)
    return None
