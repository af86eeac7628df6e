"""Fetches into a repository's mirror: a bare clone that starts shallow, and whose history only ever grows."""

import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from bot.sandbox.disk_cache import CacheEntry, folder_size
from bot.sandbox.git import FetchFailed, Git, GitFailed, authorisation, config_variables

T = TypeVar("T")
R = TypeVar("R")

# What is fetched keeps a ref, as git tells the server only of history that has one.
_BASES, _HEADS = "refs/bases", "refs/heads-under-review"
MAX_KEPT_HEADS = 1000
_FIRST_DEPTH = 16
# Tried in turn, until the history holds the commit where the head left its base.
_DEEPER = ("--deepen=512", "--unshallow")
# Keep objects in packs, which are few files to link, and collect garbage while the mirror is still locked.
_GC_SETTINGS = {
    "fetch.unpackLimit": "1",
    "gc.autoDetach": "false",
    "maintenance.autoDetach": "false",
    "gc.pruneExpire": "now",
}
# Makes a stalled fetch end by itself. If its worker was killed, it would hold the mirror's lock forever.
_STALL_TIMEOUT = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": "300"}


@dataclass(frozen=True)
class Remote:
    url: str
    token: str = field(repr=False)

    async def fetch(self, git: Git, option: str, *refs: str) -> None:
        await git("fetch", "--quiet", "--no-tags", option, "--", self.url, *refs, env=self._variables())

    async def ask_for_head(self, git: Git) -> None:
        """Raises GitFailed if the server cannot be reached, or refuses the token."""
        await git("ls-remote", "--", self.url, "HEAD", env=self._variables())

    def _variables(self) -> dict[str, str]:
        return config_variables(_GC_SETTINGS | _STALL_TIMEOUT | authorisation(self.url, self.token))


@dataclass(frozen=True)
class FetchSpec:
    repository_id: int
    url: str
    token: str = field(repr=False)
    # A full ref, such as refs/pull/7/head or a merge queue's refs/heads/gh-readonly-queue/..., or a commit.
    ref: str
    # The commit that `ref` must be at.
    head: str
    base_branch: str
    # In a merge queue, the commit that `head` was put on. It may not be on the base branch yet, so it gives
    # neither the config nor a shared environment.
    base_commit: str | None = None

    @property
    def remote(self) -> Remote:
        return Remote(self.url, self.token)


async def fetch_change(git: Git, source: FetchSpec) -> str:
    """Fetches the head and its base branch, back to where they part. Returns the branch's tip."""
    base, head = _kept_as(_BASES, source.base_branch), _kept_as(_HEADS, source.ref)
    refs = (f"+{source.ref}:{head}", f"+refs/heads/{source.base_branch}:{base}")
    is_new = not await git("for-each-ref", "--count=1")
    # Only a new mirror is given a depth: git would cut an old one back to it, and later fetch the rest again.
    await source.remote.fetch(git, f"--depth={_FIRST_DEPTH}" if is_new else "--update-shallow", *refs)
    found, tip = await git.words("rev-parse", head, base)
    if found != source.head:
        raise FetchFailed(f"GitHub serves {found[:7]} for {source.ref}, not {source.head[:7]}")
    for option in _DEEPER:
        if await _reaches_fork_point(git, tip, found):
            break
        await source.remote.fetch(git, option, found, tip)
    await _drop_oldest_heads(git, head)
    return tip


async def fetch_commit(git: Git, remote: Remote, commit: str) -> None:
    """Fetches one commit without its history, unless the mirror has it."""
    ref = _kept_as(_HEADS, commit)
    if not await git("for-each-ref", ref):
        await remote.fetch(git, "--depth=1", f"+{commit}:{ref}")


def _kept_as(namespace: str, name: str) -> str:
    """Hashed, as git cannot keep a ref `a` beside a ref `a/b`."""
    return f"{namespace}/{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:32]}"


async def _reaches_fork_point(git: Git, base: str, head: str) -> bool:
    """Whether the history is deep enough. A merge base is no proof: a newer one may lie past the cut."""
    shallow = git.store / "shallow"
    cut = set(shallow.read_text(errors="replace").split()) if shallow.exists() else set()
    return not cut or cut.isdisjoint(await git.words("rev-list", f"{base}...{head}"))


async def _drop_oldest_heads(git: Git, in_use: str) -> None:
    refs = await git.words("for-each-ref", "--sort=-committerdate", "--format=%(refname)", _HEADS)
    for ref in {*refs[MAX_KEPT_HEADS:]} - {in_use}:
        await git("update-ref", "-d", ref)


async def using_mirror(
    entry: CacheEntry,
    git: Git,
    remote: Remote,
    fetch: Callable[[Git], Awaitable[T]],
    use: Callable[[T], Awaitable[R]],
) -> R:
    """Fetches into the mirror and uses it. One that is missing or damaged is made anew."""
    if entry.folder.exists():
        try:
            try:
                return await use(await fetch(git))
            except GitFailed:
                # The mirror counts as damaged only if git fails in it again while the server answers.
                await remote.ask_for_head(git)
            with suppress(GitFailed):
                return await use(await fetch(git))
        finally:
            entry.record(await folder_size(entry.folder))
    fresh = replace(git, store=await entry.new_draft())
    await fresh("init", "--quiet", "--bare", "--template=")
    fetched = await fetch(fresh)
    await entry.publish()
    return await use(fetched)
