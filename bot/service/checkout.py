"""A pull request on disk, with enough history to find where it left its base branch."""

import base64
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bot.service.job import Plan, Setback
from bot.service.process import run_process
from bot.service.settings import WorkerSettings

# The host's filters, hooks and credential helpers must not meet a pull request's attributes.
PLAIN_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
# The last is git's own number for "all of it".
_DEPTHS = (16, 512, 2**31 - 1)
_BASE, _HEAD = "refs/remotes/origin/base", "refs/remotes/origin/pull"


@dataclass(frozen=True)
class History:
    base: str
    # None if the two branches share no commit.
    fork_point: str | None


@dataclass(frozen=True)
class Checkout:
    root: Path
    settings: WorkerSettings

    async def fetch(self, url: str, token: str, pull: int, plan: Plan) -> History:
        self.root.mkdir()
        await self._git("init", "--quiet", "--template=")
        if plan.withheld:
            # The rules would follow a stranger's link to any file on this host, and quote it.
            await self._git("config", "core.symlinks", "false")
        # The base repository has this ref for a fork too, even a deleted one.
        refs = (f"+refs/pull/{pull}/head:{_HEAD}", f"+refs/heads/{plan.base_branch}:{_BASE}")
        for depth in _DEPTHS:
            options = ("--quiet", "--no-tags", "--no-auto-maintenance", f"--depth={depth}")
            await self._git("fetch", *options, url, *refs, env=_authorised(url, token))
            if await self._reaches_fork_point():
                break
        base, head = await self._words("rev-parse", _BASE, _HEAD)
        if head != plan.head:
            raise Setback(f"GitHub serves {head[:7]} for this pull request, not {plan.head[:7]}")
        await self._git("checkout", "--quiet", "--detach", head)
        fork_points = await self._words("merge-base", base, head, success=(0, 1))
        return History(base, fork_points[0] if fork_points else None)

    async def read(self, commit: str, path: str) -> bytes:
        """From the object store, where no link can lead elsewhere. A missing file reads as empty."""
        entry = await self._words("ls-tree", commit, "--", path)
        return await self._git("cat-file", "blob", entry[2]) if entry[1:2] == ["blob"] else b""

    async def _reaches_fork_point(self) -> bool:
        """A merge base is not enough: a newer one may lie behind a commit whose parents are cut off."""
        shallow = self.root / ".git" / "shallow"
        cut = set(shallow.read_text().split()) if shallow.exists() else set()
        return cut.isdisjoint(await self._words("rev-list", f"{_BASE}...{_HEAD}"))

    async def _words(self, *args: str, success: tuple[int, ...] = (0,)) -> list[str]:
        return (await self._git(*args, success=success)).decode(errors="replace").split()

    async def _git(
        self, *args: str, env: Mapping[str, str] | None = None, success: tuple[int, ...] = (0,)
    ) -> bytes:
        timing = self.settings.timing
        env = {**self.settings.git_environment, **PLAIN_GIT, **(env or {})}
        done = await run_process(["git", *args], self.root, env, timing.git_timeout, timing.grace)
        if done.status is None:
            raise Setback(f"git {args[0]} took more than {timing.git_timeout:g} s")
        if done.status not in success or done.output is None:
            raise Setback(f"git {args[0]} failed: {done.complaint or 'too much output'}")
        return done.output


def _authorised(url: str, token: str) -> dict[str, str]:
    """In the environment of this one command, the token is in no argument, URL or file."""
    basic = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    return {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"http.{url}.extraHeader",
        "GIT_CONFIG_VALUE_0": f"Authorization: Basic {basic}",
    }
