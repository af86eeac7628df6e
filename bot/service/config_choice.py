"""Picks the config for a review: the base branch's, so that a pull request cannot loosen its own review.

It is read through the API, so a review that runs in GitHub Actions needs no clone here, and no git.
"""

from dataclasses import dataclass

from bot.github.client import Client
from bot.github.repository import ConfigFile, merge_base, read_config, read_ref
from bot.service.job import RetryableError, ReviewPlan


@dataclass(frozen=True)
class ConfigChoice:
    # None if there can be no review.
    content: bytes | None
    base_error: str | None = None
    head_error: str | None = None


async def choose_config(client: Client, plan: ReviewPlan) -> ConfigChoice:
    base, head = await read_config(client, plan.base_branch), await read_config(client, plan.head)
    (_, base_error), (_, head_error) = base.parsed(), head.parsed()
    if not (base_error or head_error):
        return ConfigChoice(base.content)
    edited = head != base and head != await _at_fork_point(client, plan)
    head_error = head_error if edited else None
    if base_error is None:
        return ConfigChoice(base.content, None, head_error)
    # Review a repair with the defaults. Otherwise a required check would block every merge for good.
    repaired = edited and head_error is None
    return ConfigChoice(b"" if repaired else None, base_error, head_error)


async def commit_to_compare_with(client: Client, plan: ReviewPlan) -> str:
    commit = plan.base_commit or await read_ref(client, f"refs/heads/{plan.base_branch}")
    if commit is None:
        raise RetryableError("the base branch is gone")
    return commit


async def _at_fork_point(client: Client, plan: ReviewPlan) -> ConfigFile | None:
    fork_point = await merge_base(client, await commit_to_compare_with(client, plan), plan.head)
    return await read_config(client, fork_point) if fork_point else None
