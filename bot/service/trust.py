"""Decides whether a commit's code may run: everyone behind it has write access, or a writer approved it."""

from collections.abc import Set
from dataclasses import dataclass

from bot.model import listed
from bot.render.markdown import code


@dataclass(frozen=True)
class Contributors:
    author: str | None
    # Who pushed the commit, for a fork. Pushing to the repository itself already takes write access.
    fork_pushers: frozenset[str] | None = None
    # Who pressed Re-run, if anyone. That is not an approval, as the button does not say so.
    requester: str | None = None
    # Who has approved this very commit.
    approvers: frozenset[str] = frozenset()

    @property
    def logins(self) -> frozenset[str]:
        everyone = (self.author, self.requester, *self.approvers, *(self.fork_pushers or ()))
        return frozenset(filter(None, everyone))


def why_withheld(people: Contributors, writers: Set[str]) -> str | None:
    """Why the code may not run, as Markdown that follows "because". None if it may."""
    if people.approvers & writers:
        return None
    if people.author not in writers:
        return f"its author, {code(people.author or 'ghost')}, has no write access to this repository"
    if people.fork_pushers is not None and not people.fork_pushers & writers:
        if not people.fork_pushers:
            return "it comes from a fork, and GitHub has not said who pushed this commit"
        names = listed(map(code, sorted(people.fork_pushers)))
        return f"this commit was pushed to a fork by {names}, without write access to this repository"
    if people.requester and people.requester not in writers:
        return (
            f"the re-run was asked for by {code(people.requester)}, without write access to this repository"
        )
    return None
