"""The scheduled sweep of a default branch: finding those that are due, and keeping each one's issue."""

import asyncio
import logging
from datetime import UTC, datetime

from bot.github.breakage import follow, is_well, issue_text, issue_title
from bot.github.client import App, Client
from bot.github.events import Cause, Lane, RepositoryEvents
from bot.github.issues import Issue, post_issue
from bot.github.posts import ReviewResult, refusal_note
from bot.github.repository import default_branch, read_policy, read_ref
from bot.github.transport import Refused
from bot.policy.service import Period
from bot.service.job import Job, ReviewPlan, Stage, Transition
from bot.service.queue import Queue
from bot.service.retry import POST_RETRIES

# Repositories are looked at once a day, and not always at the same hour.
_WEEK_SECONDS = 6.5 * 86_400

log = logging.getLogger(__name__)


async def queue_daily_looks(queue: Queue, app: App, mark: float) -> float:
    """Gives each repository one job a day. Only where the App may write issues, so others cost no calls."""
    today = datetime.fromtimestamp(queue.clock(), UTC).date()
    for each in await app.installations():
        if each.permissions.get("issues") != "write" or each.suspended_at:
            continue
        try:
            repositories = tuple(await app.repositories(each.id))
        except Refused as refusal:
            log.warning("the repositories of installation %d were not listed: %s", each.id, refusal)
            continue
        looks = RepositoryEvents(cause=Cause.SCHEDULED, repositories=repositories)
        await asyncio.to_thread(queue.add, (f"scheduled-{today}", looks))
    return mark


async def triage_scheduled(job: Job, client: Client, queue: Queue) -> Transition:
    policy, _ = await read_policy(client)
    last = await asyncio.to_thread(queue.latest, job, Lane.CPU)
    if policy.schedule.every is Period.NEVER or (last and last.stage is not Stage.DONE):
        return job.done()
    branch = await default_branch(client)
    head = await read_ref(client, f"refs/heads/{branch}")
    is_asked_for = job.event.cause is Cause.RERUN
    if head is None or not (is_asked_for or _is_due(last, head, policy.schedule.every, queue.clock())):
        return job.done()
    # The commit is fetched by its id, as the branch moves on.
    plan = ReviewPlan(head=head, base_branch=branch, ref=head, by_writers=True)
    return job.to(Stage.ANNOUNCE, plan=plan, head=head)


def _is_due(last: Job | None, head: str, period: Period, now: float) -> bool:
    if last is None or last.outcome is None:
        return True
    if period is Period.WEEK and now < last.created_at + _WEEK_SECONDS:
        return False
    # The same commit again would show nothing new, unless the last sweep left something out.
    return last.head != head or any(item.gap for item in last.outcome.report.unchecked)


async def update_issue(job: Job, outcome: ReviewResult, client: Client, queue: Queue) -> ReviewResult:
    """Brings the issue up to date. Returns the outcome with what the next sweep and the check need."""
    last = await asyncio.to_thread(queue.latest, job, Lane.CPU)
    before, report = last.outcome if last else None, outcome.report
    earlier = before.broken if before else ()
    broken = follow(earlier, before.report if before else None, report, job.head)
    known = {each.since for each in earlier}
    was_well = before is None or is_well(earlier, before.report)
    issue = Issue(
        title=issue_title(broken, report),
        text=issue_text(broken, report, client.web_url),
        is_resolved=is_well(broken, report),
        has_news=was_well or len(broken) > len(earlier) or any(each.since not in known for each in broken),
    )
    try:
        number = await post_issue(client, issue)
        note = f"[Issue {number}]({client.web_url}/issues/{number}) keeps track of this." if number else None
    except Refused as refusal:
        # Issues may be turned off in the repository.
        if job.strikes < POST_RETRIES:
            raise
        note = refusal_note("issue", str(refusal))
    return outcome.model_copy(update={"broken": broken, "posting_note": note})
