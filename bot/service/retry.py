"""When a stage is tried again, and what becomes of a job that keeps failing."""

from bot.github.events import Cause, Lane
from bot.github.posts import ReviewResult
from bot.service.job import Job, ReviewPlan, Stage
from bot.service.settings import Timing

MAX_STRIKES = 5
# Retries of a comment or an issue that GitHub refuses. After these, the check is completed without it.
POST_RETRIES = 2
# About a day of GitHub being down.
MAX_ATTEMPTS = 100
# When GitHub itself ends a check run that was never completed.
STALE_SECONDS = 14 * 86_400


def backoff(job: Job, timing: Timing, asked: float = 0, strike: bool = False) -> float:
    """Seconds until the next try: `asked`, the wait that GitHub named, plus an exponential backoff."""
    if job.strikes < MAX_STRIKES <= job.strikes + strike:
        # There will be no other try, so the check can say so at once.
        return 0
    return asked + min(timing.first_retry * 2.0 ** (min(job.attempts, 32) - 1), timing.longest_retry)


def is_out_of_tries(job: Job) -> bool:
    return job.strikes >= MAX_STRIKES or job.attempts > MAX_ATTEMPTS


def must_close_check(job: Job, now: float) -> bool:
    """Whether a job that is out of tries must go on, because its check would otherwise stay in progress."""
    # Even with no id, a check may have been created just as GitHub went down.
    may_have_check = job.check_id is not None or job.strikes < MAX_STRIKES
    return _has_only_its_end_to_post(job) and may_have_check and now < job.created_at + STALE_SECONDS


def given_up(job: Job, current: ReviewPlan | None) -> Job:
    """The job, set to report on its check that it gave up. It loses its plan, so the next event restarts."""
    if job.event.cause in (Cause.COMMENTED, Cause.UNGROUPED, Cause.INSTALLED) or job.is_scheduled:
        needs_no_check = True
    elif job.lane is Lane.CPU:
        needs_no_check = bool(current and current.head == job.head)
    else:
        # A label that was never compared with the config is most likely not the GPU label.
        needs_no_check = job.event.cause not in (Cause.GPU, Cause.GPU_RERUN, Cause.GPU_AUTO)
    if job.stage == Stage.RECALL or (job.stage == Stage.TRIAGE and needs_no_check):
        return job.at(Stage.DONE)
    if _has_only_its_end_to_post(job):
        return job.published()
    why = f"gave up after {job.attempts - 1} tries; press Re-run to try again. The last error: {job.error}"
    return job.at(Stage.PUBLISH, plan=None, outcome=ReviewResult(report=job.not_checked(why)))


def _has_only_its_end_to_post(job: Job) -> bool:
    return job.stage == Stage.PUBLISH and (job.plan is None or job.superseded is not None)
