"""Finds the settings that would make a review pass without checking anything."""

from collections.abc import Iterator

from bot.model import Unchecked, on_devices
from bot.policy import Policy
from bot.policy.patterns import matcher
from bot.selection.change import Change


def gaps_in_settings(change: Change, policy: Policy, runs_tests: bool) -> Iterator[Unchecked]:
    base = change.base
    if base and not base.diff and base.commit == change.head_commit:
        why = "the base is the checked commit itself, so nothing is new; give another --base, or only paths"
        yield Unchecked(what=f"the base {base.commit[:12]}", why=why, gap=True)
    for pattern in (each for each in policy.paths if not each.startswith("!")):
        if not any(map(matcher([pattern]), change.head.paths | (base.restored if base else set()))):
            why = "this pattern of the config's `paths` matches no file; correct it, or take it out"
            yield Unchecked(what=pattern, why=why, gap=True)
    if runs_tests and len(policy.counts) == 1:
        why = (
            f"tests ran only on {on_devices(policy.counts)}, so nothing was compared; give two counts or more"
        )
        yield Unchecked(what="other device counts", why=why, gap=True)
