"""Decides whether a commit's code may run: it is from trusted people, or a writer has approved it."""

from collections.abc import Collection, Set
from dataclasses import dataclass

from bot.model import listed
from bot.render.markdown import code


@dataclass(frozen=True)
class Contributors:
    author: str | None
    # Who pushed the commit to the fork. None for a branch of the repository itself: pushing there takes
    # write access, even for an App, whose permission GitHub gives as `none`.
    fork_pushers: frozenset[str] | None = None
    # Who pressed Re-run, if anyone. That is not an approval, as the button does not say so.
    requester: str | None = None
    # Who has approved this very commit.
    approvers: frozenset[str] = frozenset()

    @property
    def logins(self) -> frozenset[str]:
        """The people whose access matters."""
        behind_fork = () if self.fork_pushers is None else (self.author, *self.fork_pushers)
        return frozenset(filter(None, (self.requester, *self.approvers, *behind_fork)))


def why_withheld(people: Contributors, writers: Set[str], trusted: Collection[str] = ()) -> str | None:
    """Why the code may not run, as Markdown that follows "because". None if it may.

    `trusted` are the config's logins, in lower case. Their own code runs, but they cannot approve.
    """
    if people.approvers & writers:
        return None
    allowed = {*writers, *(login for login in people.logins if login.lower() in trusted)}
    if people.fork_pushers is not None:
        if people.author not in allowed:
            return f"its author, {code(people.author or 'ghost')}, has no write access to this repository"
        if not people.fork_pushers:
            return "it comes from a fork, and GitHub has not said who pushed this commit"
        if not people.fork_pushers & allowed:
            names = listed(map(code, sorted(people.fork_pushers)))
            return f"this commit was pushed to a fork by {names}, without write access to this repository"
    if people.requester and people.requester not in allowed:
        return (
            f"the re-run was asked for by {code(people.requester)}, without write access to this repository"
        )
    return None
