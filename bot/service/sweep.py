"""The long stage: fetch the pull request and run `ranksweep check` on it, here or in GitHub Actions."""

import logging
from dataclasses import dataclass

from bot.github.checks import start_check
from bot.github.client import Client
from bot.github.events import Cause
from bot.github.posts import GpuOffer, ReviewContext, ReviewResult
from bot.github.repository import default_branch
from bot.policy import CONFIG_PATH, ConfigError, ExecutorKind, parse_policy
from bot.sandbox.availability import explained
from bot.sandbox.checkout import Checkout, FetchSpec, check_out
from bot.sandbox.git import FetchFailed
from bot.sandbox.limits import ReviewStopped
from bot.sandbox.outcomes import OutcomeArchive, discard_outcomes, load_outcomes
from bot.sandbox.run import SandboxUnavailable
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
        return Transition(job=job.at(Stage.PUBLISH))
    await start_check(client, job.check_id)
    try:
        review = await _attempt(job, client, settings, reviewer)
    except SandboxUnavailable as error:
        why = str(explained(error))
        log.error("only the rules can run, as %s", why)
        review = await _attempt(job, client, settings, reviewer, no_sandbox=why)
    if isinstance(review, WorkflowRequest):
        return Transition(job=job.at(Stage.DISPATCH, request=review))
    return Transition(job=job.at(Stage.PUBLISH, outcome=review))


async def _attempt(
    job: Job, client: Client, settings: WorkerSettings, reviewer: Reviewer, no_sandbox: str | None = None
) -> ReviewResult | WorkflowRequest:
    plan = job.plan
    assert plan
    source = FetchSpec(
        repository_id=job.event.repository.id,
        url=f"{client.web_url}.git",
        token=await client.git_token(),
        ref=plan.ref or f"refs/pull/{job.pull}/head",
        head=plan.head,
        base_branch=plan.base_branch,
        base_commit=plan.base_commit,
    )
    # Outside the sandbox, the rules would follow a link to any file on this host, and quote it.
    links = not (plan.withheld or no_sandbox)
    timeout = settings.timing.git_timeout
    try:
        async with check_out(source, settings.sandbox, links=links, timeout=timeout) as checkout:
            return await _review(checkout, job, plan, client, settings, reviewer, no_sandbox)
    except FetchFailed as error:
        raise RetryableError(str(error)) from None
    except ReviewStopped as error:
        return ReviewResult(report=could_not_check(str(error), plan.head))


async def _review(
    checkout: Checkout,
    job: Job,
    plan: ReviewPlan,
    client: Client,
    settings: WorkerSettings,
    reviewer: Reviewer,
    no_sandbox: str | None,
) -> ReviewResult | WorkflowRequest:
    if checkout.fork_point is None:
        return ReviewResult(report=could_not_check("it shares no history with its base branch", plan.head))
    commits = (checkout.base, plan.base_commit or checkout.fork_point, plan.head)
    config = choose_config(*[await checkout.read(commit, CONFIG_PATH) for commit in commits])
    policy = parse_policy(config.content or b"")
    context = ReviewContext(
        withheld=plan.withheld,
        base_config_error=config.base_error,
        head_config_error=config.head_error,
        offer=GpuOffer.of(policy),
        suggestions=policy.suggestions,
    )
    if config.content is None:
        return context.with_report(
            could_not_check(f"the base branch's {CONFIG_PATH} is not valid", plan.head)
        )
    in_actions = policy.executor is ExecutorKind.ACTIONS
    if in_actions and not plan.withheld:
        return WorkflowRequest(
            workflow=policy.gpu.workflow,
            ref=await default_branch(client),
            base=checkout.compared_with,
            config=policy.as_text(),
            runs_on=policy.runs_on,
            timeout=3 * policy.budget + SETUP_SECONDS,
            runner_wait=policy.gpu.runner_wait,
            context=context,
        )
    run_tests, sandboxed = not (plan.withheld or no_sandbox), settings.sandboxed and not no_sandbox
    outcomes = await _outcomes(job, plan, checkout, settings)
    try:
        report = await reviewer(
            LocalReview(checkout, config.content, settings, run_tests, sandboxed, outcomes)
        )
    except ReviewStopped as error:
        report = could_not_check(str(error), plan.head)
    return context.with_report(untested(report, no_sandbox) if no_sandbox and not in_actions else report)


async def _outcomes(
    job: Job, plan: ReviewPlan, checkout: Checkout, settings: WorkerSettings
) -> OutcomeArchive | None:
    """Only for writers: a commit could plant a pass for a later one that shows no trace of it."""
    whose = (settings.sandbox, job.event.repository.id, job.pull)
    if job.event.cause is Cause.RERUN:
        await discard_outcomes(*whose)
    return await load_outcomes(*whose, checkout.root.parent) if plan.by_writers else None


@dataclass(frozen=True)
class ConfigChoice:
    # None if there can be no review.
    content: bytes | None
    base_error: str | None
    head_error: str | None


def choose_config(base: bytes, fork_point: bytes, head: bytes) -> ConfigChoice:
    """Each argument is the file at that commit."""
    edited = head != fork_point
    base_error, head_error = _fault(base), _fault(head) if edited else None
    if base_error is None:
        return ConfigChoice(base, None, head_error)
    # Were the mending pull request refused too, a required check would let nothing merge ever again.
    mended = edited and head_error is None
    return ConfigChoice(b"" if mended else None, base_error, head_error)


def _fault(content: bytes) -> str | None:
    try:
        parse_policy(content)
    except ConfigError as error:
        return str(error)
    return None
