"""Runs git on the host, only ever in folders that no sandbox can write to."""

import asyncio
import base64
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bot.sandbox.process import run
from bot.sandbox.settings import MIB

# Ignore the host's git config: a pull request's attributes must not trigger its filters or hooks.
PLAIN_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
MAX_OUTPUT_BYTES = 32 * MIB


class FetchFailed(Exception):
    """The pull request could not be fetched. A later try may succeed."""


class GitFailed(FetchFailed):
    """git ended with an error, which a damaged repository could explain."""


@dataclass(frozen=True)
class Git:
    # Passed as GIT_DIR. Otherwise, if it is damaged, git would search the folders above.
    store: Path
    variables: Mapping[str, str] = field(repr=False)
    timeout: float
    # git inherits this lock, so one that outlives its killed worker still keeps others out.
    lock: int

    async def __call__(
        self, *args: str, env: Mapping[str, str] | None = None, success: tuple[int, ...] = (0,)
    ) -> bytes:
        env = {**self.variables, **PLAIN_GIT, "GIT_DIR": str(self.store), **(env or {})}
        try:
            async with asyncio.timeout(self.timeout):
                done = await run(["git", *args], env, MAX_OUTPUT_BYTES, keep=[self.lock])
        except TimeoutError:
            raise FetchFailed(f"git {args[0]} took more than {self.timeout:g} s") from None
        if done.status not in success:
            raise GitFailed(f"git {args[0]} failed: {done.stderr}")
        return done.stdout

    @property
    def in_tree(self) -> dict[str, str]:
        """The variables for a command that works on the files beside the store."""
        return {"GIT_WORK_TREE": str(self.store.parent)}

    async def words(self, *args: str, success: tuple[int, ...] = (0,)) -> list[str]:
        return (await self(*args, success=success)).decode(errors="replace").split()


def config_variables(settings: Mapping[str, str]) -> dict[str, str]:
    """Git config as environment variables, so that a token is in no argument, URL or file."""
    env = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings.items()):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def authorisation(url: str, token: str) -> dict[str, str]:
    basic = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    return {f"http.{url}.extraHeader": f"Authorization: Basic {basic}"}
