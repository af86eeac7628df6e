"""The sweep stage: fetches the pull request, and reviews it here or hands it to GitHub Actions."""

import logging
from dataclasses import dataclass, replace

from bot.github.checks import start_check
from bot.github.client import Client
from bot.github.events import Cause
from bot.github.posts import GpuOffer, ReviewContext
from bot.github.repository import default_branch
from bot.model import Report
from bot.policy import CONFIG_PATH, CONFIG_PATHS, ConfigError, ExecutorKind, parse_policy
from bot.sandbox.availability import explained
from bot.sandbox.check import CheckCommand
from bot.sandbox.checkout import Checkout, FetchSpec, check_out
from bot.sandbox.git import FetchFailed
from bot.sandbox.outcomes import discard_outcomes, load_outcomes
from bot.sandbox.run import SandboxUnavailable
from bot.sandbox.settings import ReviewStopped
from bot.service.job import (
    Job,
    RetryableError,
    ReviewPlan,
    Stage,
    Transition,
    WorkflowRequest,
    could_not_check,
)
from bot.service.local import LocalReview, Reviewer, untested
from bot.service.settings import WorkerSettings
from bot.service.staleness import is_outdated

# What a workflow may take to build the project's environment.
SETUP_SECONDS = 1800

log = logging.getLogger(__name__)


async def sweep(job: Job, client: Client, settings: WorkerSettings, reviewer: Reviewer) -> Transition:
    assert job.plan and job.check_id
    if await is_outdated(job, client):
        return job.to(Stage.PUBLISH)
    await start_check(client, job.check_id)
    attempt = _SweepAttempt(job, job.plan, client, settings, reviewer)
    try:
        return await attempt.run()
    except SandboxUnavailable as error:
        why = str(explained(error))
        log.error("only the rules can run, as %s", why)
        return await replace(attempt, no_sandbox=why).run()


@dataclass(frozen=True)
class _SweepAttempt:
    job: Job
    plan: ReviewPlan
    client: Client
    settings: WorkerSettings
    reviewer: Reviewer
    # Why the sandbox did not start in the attempt before.
    no_sandbox: str | None = None

    @property
    def run_tests(self) -> bool:
        return not (self.plan.withheld or self.no_sandbox)

    async def run(self) -> Transition:
        job, plan, timeout = self.job, self.plan, self.settings.timing.git_timeout
        source = FetchSpec(
            repository_id=job.event.repository.id,
            url=f"{self.client.web_url}.git",
            token=await self.client.git_token(),
            ref=plan.ref or f"refs/pull/{job.pull}/head",
            head=plan.head,
            base_branch=plan.base_branch,
            base_commit=plan.base_commit,
        )
        # The rules alone may run outside the sandbox, where a link could have them quote any of our files.
        links = self.run_tests
        try:
            async with check_out(source, self.settings.sandbox, links=links, timeout=timeout) as checkout:
                return await self._review(checkout)
        except FetchFailed as error:
            raise RetryableError(str(error)) from None
        except ReviewStopped as error:
            return job.failure(str(error))

    async def _review(self, checkout: Checkout) -> Transition:
        job, plan = self.job, self.plan
        if checkout.fork_point is None:
            return job.failure("it shares no history with its base branch")
        commits = (checkout.base, plan.base_commit or checkout.fork_point, plan.head)
        config = _choose_config(*[await _read_config(checkout, commit) for commit in commits])
        policy = parse_policy(config.content or b"")
        context = ReviewContext(
            withheld=plan.withheld,
            base_config_error=config.base_error,
            head_config_error=config.head_error,
            offer=GpuOffer.of(policy),
            suggestions=policy.suggestions,
        )
        if config.content is None:
            return job.failure(f"the base branch's {CONFIG_PATH} is not valid", context)
        in_actions = policy.executor is ExecutorKind.ACTIONS
        if in_actions and not plan.withheld:
            request = WorkflowRequest(
                workflow=policy.gpu.workflow,
                ref=await default_branch(self.client),
                base=checkout.compared_with,
                config=policy.as_text(),
                runs_on=policy.runs_on,
                timeout=3 * policy.budget + SETUP_SECONDS,
                runner_wait=policy.gpu.runner_wait,
                context=context,
            )
            return job.to(Stage.DISPATCH, request=request)
        report = await self._review_here(checkout, config.content, policy.budget)
        if self.no_sandbox and not in_actions:
            report = untested(report, self.no_sandbox)
        return job.result(report, context)

    async def _review_here(self, checkout: Checkout, config: bytes, budget: float) -> Report:
        worker, seconds = self.settings, 3 * budget + self.settings.timing.overrun
        pull = (worker.sandbox, self.job.event.repository.id, self.job.pull)
        if self.job.event.cause is Cause.RERUN:
            await discard_outcomes(*pull)
        # Only writers get the cache: a commit could plant a pass in it for a later one that looks innocent.
        outcomes = await load_outcomes(*pull, checkout.root.parent) if self.plan.by_writers else None
        check = CheckCommand(checkout, config, worker.sandbox, seconds, worker.test_variables, outcomes)
        sandboxed = worker.sandboxed and not self.no_sandbox
        try:
            return await self.reviewer(LocalReview(check, worker, self.run_tests, sandboxed))
        except ReviewStopped as error:
            return could_not_check(str(error), self.plan.head)


async def _read_config(checkout: Checkout, commit: str) -> bytes:
    for path in CONFIG_PATHS:
        if await checkout.git.words("ls-tree", commit, "--", path):
            return await checkout.read(commit, path)
    return b""


@dataclass(frozen=True)
class ConfigChoice:
    # None if there can be no review.
    content: bytes | None
    base_error: str | None
    head_error: str | None


def _choose_config(base: bytes, fork_point: bytes, head: bytes) -> ConfigChoice:
    """Picks the base branch's config, so that a pull request cannot loosen its own review.

    Each argument is the config file at that commit.
    """
    edited = head != fork_point
    base_error, head_error = _config_error(base), _config_error(head) if edited else None
    if base_error is None:
        return ConfigChoice(base, None, head_error)
    # Review a repair with the defaults. Otherwise a required check would block every merge for good.
    repaired = edited and head_error is None
    return ConfigChoice(b"" if repaired else None, base_error, head_error)


def _config_error(content: bytes) -> str | None:
    try:
        parse_policy(content)
    except ConfigError as error:
        return str(error)
    return None
