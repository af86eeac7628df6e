"""Finds the settings and changes that would make a review pass without checking anything."""

from collections.abc import Iterator

from bot.analysis.codebase import BaseCodebase
from bot.analysis.requirements import is_dependency_file, versions_asked
from bot.model import Unchecked, on_devices
from bot.policy import Policy
from bot.policy.patterns import matcher
from bot.probe.frameworks import FRAMEWORKS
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
    if base and runs_tests and change.named is None and not change.selection.entries:
        yield from _new_versions(base)
    if runs_tests and len(policy.counts) == 1:
        why = (
            f"tests ran only on {on_devices(policy.counts)}, so nothing was compared; give two counts or more"
        )
        yield Unchecked(what="other device counts", why=why, gap=True)


def _new_versions(base: BaseCodebase) -> Iterator[Unchecked]:
    """Any test may be affected, and the base would run with the new version too."""
    for file in (each for each in base.diff if each.old_path and is_dependency_file(each.path)):
        old, new = base.read_or_empty(file.old_path or ""), base.head.read_or_empty(file.path)
        for package, framework in FRAMEWORKS.items():
            if versions_asked(package, new) - versions_asked(package, old):
                why = f"no test was run with its new version of {framework.name}; run `ranksweep check .`"
                yield Unchecked(what=file.path, why=why, gap=True)
