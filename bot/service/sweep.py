"""The sweep stage: hands the review to GitHub Actions, or fetches the commit and reviews it here."""

import logging
from dataclasses import dataclass, replace

from bot.diagnose.missing_files import MissingFiles, with_missing
from bot.github.checks import start_check
from bot.github.client import Client
from bot.github.events import Cause
from bot.github.posts import GpuOffer, ReviewContext
from bot.github.repository import default_branch
from bot.model import Report
from bot.policy import CONFIG_PATH, ExecutorKind, Policy, parse_policy
from bot.sandbox.availability import explained
from bot.sandbox.check import CheckCommand
from bot.sandbox.checkout import Checkout, check_out
from bot.sandbox.git import FetchFailed
from bot.sandbox.mirror import FetchSpec
from bot.sandbox.outcomes import discard_outcomes, load_outcomes
from bot.sandbox.run import SandboxUnavailable
from bot.sandbox.settings import ReviewStopped
from bot.service.config_choice import choose_config, commit_to_compare_with
from bot.service.early_findings import showing_findings
from bot.service.job import (
    DEFAULT_BRANCH,
    Job,
    RetryableError,
    ReviewPlan,
    Stage,
    Transition,
    WorkflowRequest,
)
from bot.service.linked_files import fetch_linked_files
from bot.service.local import LocalReview, Reviewer, untested
from bot.service.settings import NO_GIT, WorkerSettings
from bot.service.staleness import is_outdated

# What a workflow may take to build the project's environment.
SETUP_SECONDS = 1800

log = logging.getLogger(__name__)


async def sweep(job: Job, client: Client, settings: WorkerSettings, reviewer: Reviewer) -> Transition:
    assert job.plan and job.check_id
    if await is_outdated(job, client):
        return job.to(Stage.PUBLISH)
    await start_check(client, job.check_id)
    config = await choose_config(client, job.plan)
    policy = parse_policy(config.content or b"")
    context = ReviewContext(
        withheld=job.plan.withheld,
        base_config_error=config.base_error,
        head_config_error=config.head_error,
        offer=GpuOffer.of(policy),
        suggestions=policy.suggestions,
    )
    if (content := config.content) is None:
        return job.failure(f"the base branch's {CONFIG_PATH} is not valid", context)
    if job.is_scheduled:
        policy = policy.model_copy(update={"budget": policy.schedule.budget})
        content = policy.as_text().encode()
    in_actions = policy.executor is ExecutorKind.ACTIONS
    if in_actions and not job.plan.withheld:
        return job.to(Stage.DISPATCH, request=await _workflow_request(job.plan, client, policy, context))
    if not settings.has_git:
        advice = "the static rules did not read it" if in_actions else "only `executor: actions` can run"
        return job.failure(f"{NO_GIT}, so {advice}", context)
    attempt = _SweepAttempt(job, job.plan, client, settings, reviewer, content, policy)
    return job.result(await _review_here(attempt), context)


async def _workflow_request(
    plan: ReviewPlan, client: Client, policy: Policy, context: ReviewContext
) -> WorkflowRequest:
    return WorkflowRequest(
        workflow=policy.gpu.workflow,
        ref=await default_branch(client),
        base=await commit_to_compare_with(client, plan),
        config=policy.as_text(),
        runs_on=policy.labels,
        runner_group=policy.runner.group,
        timeout=3 * policy.budget + SETUP_SECONDS,
        runner_wait=policy.gpu.runner_wait,
        context=context,
    )


async def _review_here(attempt: "_SweepAttempt") -> Report:
    try:
        return await attempt.run()
    except SandboxUnavailable as error:
        why = str(explained(error))
        log.error("only the rules can run, as %s", why)
        rules = await replace(attempt, has_sandbox=False).run()
        return rules if attempt.policy.executor is ExecutorKind.ACTIONS else untested(rules, why)


@dataclass(frozen=True)
class _SweepAttempt:
    job: Job
    plan: ReviewPlan
    client: Client
    settings: WorkerSettings
    reviewer: Reviewer
    config: bytes
    policy: Policy
    # False once it has failed to start.
    has_sandbox: bool = True

    @property
    def run_tests(self) -> bool:
        return self.has_sandbox and not self.plan.withheld

    async def run(self) -> Report:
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
            return job.not_checked(str(error))

    async def _review(self, checkout: Checkout) -> Report:
        if checkout.fork_point is None:
            return self.job.not_checked("it shares no history with its base branch")
        job, worker, policy = self.job, self.settings, self.policy
        missing: list[MissingFiles] = []
        if self.run_tests:
            checkout, missing = await fetch_linked_files(checkout, self.client, policy, worker.sandbox)
        pull = (worker.sandbox, job.event.repository.id, job.pull)
        if job.event.cause is Cause.RERUN:
            await discard_outcomes(*pull)
        # Only writers get the cache: a commit could plant a pass in it for a later one that looks innocent.
        others = () if job.event.cause is Cause.RERUN else (DEFAULT_BRANCH,)
        outcomes = await load_outcomes(*pull, checkout.root.parent, others) if self.plan.by_writers else None
        seconds = 3 * policy.budget + worker.timing.overrun
        check = CheckCommand(
            checkout, self.config, worker.sandbox, seconds, worker.test_variables, outcomes, job.is_scheduled
        )
        assert job.check_id
        async with showing_findings(self.client, job.check_id) as read:
            check = replace(check, on_errors=read)
            review = LocalReview(check, worker, self.run_tests, worker.sandboxed and self.has_sandbox)
            return with_missing(await self.reviewer(review), missing, policy.fail_on_gaps)
