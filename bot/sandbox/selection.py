"""Tells whether a change selects any test. That takes a second, and may save minutes of building."""

from pathlib import Path

from bot.policy import parse_policy
from bot.selection.change import read_change

# The exit status for "none". Not 1, which a crash gives too.
NO_TESTS = 5


def main(arguments: list[str]) -> int:
    """Runs in the sandbox, in the checkout."""
    base, config = arguments
    change = read_change(Path.cwd(), Path.cwd(), (), base, parse_policy(Path(config).read_bytes()))
    return 0 if change.selection.entries else NO_TESTS
