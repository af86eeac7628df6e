"""The long stage: fetch the pull request and run `ranksweep check` on it, here or in GitHub Actions."""

import logging

from bot.github.checks import start_check
from bot.github.client import Client
from bot.github.events import Cause
from bot.github.posts import Context, GpuOffer, Outcome
from bot.github.refs import default_branch
from bot.policy import CONFIG_PATH, ExecutorKind, parse_policy
from bot.sandbox.availability import explained
from bot.sandbox.checkout import Checkout, check_out
from bot.sandbox.confine import Unavailable
from bot.sandbox.git import FetchFailed
from bot.sandbox.limits import Stopped
from bot.sandbox.mirror import Source
from bot.sandbox.outcomes import Outcomes, borrow, discard
from bot.service.config import choose_config
from bot.service.currency import is_outdated
from bot.service.job import Job, Move, Plan, Setback, Stage, could_not_check
from bot.service.lane.request import Request
from bot.service.local import LocalReview, Reviewer, untested
from bot.service.settings import WorkerSettings

# What a workflow may take to build the project's environment.
SETUP_SECONDS = 1800

log = logging.getLogger(__name__)


async def sweep(job: Job, client: Client, settings: WorkerSettings, reviewer: Reviewer) -> Move:
    assert job.plan and job.check_id
    if await is_outdated(job, client):
        return Move(job=job.at(Stage.PUBLISH))
    await start_check(client, job.check_id)
    try:
        review = await _attempt(job, client, settings, reviewer)
    except Unavailable as error:
        why = explained(error)
        log.error("only the rules can run, as %s", why)
        review = await _attempt(job, client, settings, reviewer, no_sandbox=why)
    if isinstance(review, Request):
        return Move(job=job.at(Stage.DISPATCH, request=review))
    return Move(job=job.at(Stage.PUBLISH, outcome=review))


async def _attempt(
    job: Job, client: Client, settings: WorkerSettings, reviewer: Reviewer, no_sandbox: str | None = None
) -> Outcome | Request:
    plan = job.plan
    assert plan
    source = Source(
        repository_id=job.event.repository.id,
        url=f"{client.web_url}.git",
        token=await client.git_token(),
        ref=plan.ref or f"refs/pull/{job.pull}/head",
        head=plan.head,
        base_branch=plan.base_branch,
        under=plan.base_commit,
    )
    # Outside the sandbox, the rules would follow a link to any file on this host, and quote it.
    links = not (plan.withheld or no_sandbox)
    timeout = settings.timing.git_timeout
    try:
        async with check_out(source, settings.sandbox, links=links, timeout=timeout) as checkout:
            return await _review(checkout, job, plan, client, settings, reviewer, no_sandbox)
    except FetchFailed as error:
        raise Setback(str(error)) from None
    except Stopped as error:
        return Outcome(report=could_not_check(str(error), plan.head))


async def _review(
    checkout: Checkout,
    job: Job,
    plan: Plan,
    client: Client,
    settings: WorkerSettings,
    reviewer: Reviewer,
    no_sandbox: str | None,
) -> Outcome | Request:
    if checkout.fork_point is None:
        return Outcome(report=could_not_check("it shares no history with its base branch", plan.head))
    commits = (checkout.base, plan.base_commit or checkout.fork_point, plan.head)
    config = choose_config(*[await checkout.read(commit, CONFIG_PATH) for commit in commits])
    policy = parse_policy(config.content or b"")
    context = Context(
        withheld=plan.withheld,
        base_config_error=config.base_error,
        head_config_error=config.head_error,
        offer=GpuOffer.of(policy),
        suggestions=policy.suggestions,
    )
    if config.content is None:
        return context.around(could_not_check(f"the base branch's {CONFIG_PATH} is not valid", plan.head))
    in_actions = policy.executor is ExecutorKind.ACTIONS
    if in_actions and not plan.withheld:
        return Request(
            workflow=policy.gpu.workflow,
            ref=await default_branch(client),
            base=checkout.compared_with,
            config=policy.as_text(),
            runs_on=policy.runs_on,
            timeout=3 * policy.budget + SETUP_SECONDS,
            runner_wait=policy.gpu.runner_wait,
            context=context,
        )
    run_tests, sandboxed = not (plan.withheld or no_sandbox), settings.confined and not no_sandbox
    outcomes = await _outcomes(job, plan, checkout, settings)
    try:
        report = await reviewer(
            LocalReview(checkout, config.content, settings, run_tests, sandboxed, outcomes)
        )
    except Stopped as error:
        report = could_not_check(str(error), plan.head)
    return context.around(untested(report, no_sandbox) if no_sandbox and not in_actions else report)


async def _outcomes(job: Job, plan: Plan, checkout: Checkout, settings: WorkerSettings) -> Outcomes | None:
    """Only for writers: a commit could plant a pass for a later one that shows no trace of it."""
    whose = (settings.sandbox, job.event.repository.id, job.pull)
    if job.event.cause is Cause.RERUN:
        await discard(*whose)
    return await borrow(*whose, checkout.root.parent) if plan.by_writers else None
