"""The config's keys for bringing ranksweep in by degrees: `branches`, `skip_label` and `advisory`.

The first and the last are read from the default branch, as older branches have no config or an old one.
"""

import re

from bot.github.client import Client
from bot.github.posts import ReviewResult
from bot.github.repository import ConfigFile, Pull, can_write, read_config, read_policy, who_labeled
from bot.policy import Policy
from bot.render.markdown import code
from bot.service.job import Job, ReviewPlan, Stage


async def why_skipped(client: Client, number: int, pull: Pull, on_base: Policy) -> str | None:
    """Why the config leaves the pull request out, as Markdown that follows "because"."""
    on_default = on_base if pull.base_branch == pull.default_branch else (await read_policy(client))[0]
    if why := why_branch_skipped(on_default, pull.base_branch):
        return why
    if on_base.skip_label and pull.has_label(on_base.skip_label):
        # People who may only triage can add labels, and a skipped check satisfies a required one.
        labeler = await who_labeled(client, number, on_base.skip_label)
        if labeler and await can_write(client, labeler):
            return f"{code(labeler)} added the label {code(on_base.skip_label)}"
    return None


def why_branch_skipped(on_default: Policy, branch: str) -> str | None:
    if on_default.reviews_pulls_to(branch):
        return None
    return f"its base branch, {code(branch)}, is not among the config's `branches`"


def accepted(job: Job, plan: ReviewPlan) -> Job:
    """The job with its plan, at its next stage. One that is skipped has only its check to post."""
    review = job.at(Stage.ANNOUNCE, plan=plan, head=plan.head)
    if plan.skipped is None:
        return review
    outcome = ReviewResult(skipped=plan.skipped, report=review.not_checked("the config skips it"))
    return review.at(Stage.PUBLISH, outcome=outcome)


async def has_gpu_check(client: Client, plan: ReviewPlan, on_base: Policy) -> bool:
    """Whether the GPU check may be required. A skipped branch may be older than the pools."""
    return bool(on_base.gpu.pools or (plan.skipped and (await read_policy(client))[0].gpu.pools))


async def is_advisory(client: Client) -> bool:
    file = await read_config(client)
    policy, error = file.parsed()
    if error:
        # An advisory check lets a broken config be merged, and must not start to fail because of that.
        own_line = re.search(rb"(?im)^(\xef\xbb\xbf)?advisory\b.*", file.content)
        policy, _ = ConfigFile(content=own_line[0] if own_line else b"").parsed()
    return policy.advisory
