"""Runs a review on this host, in the sandbox or without it."""

import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from bot.model import Report, Unchecked, Verdict
from bot.policy import parse_policy
from bot.sandbox.check import CheckCommand, ProjectPython, operator_python
from bot.sandbox.environment.cache import EnvironmentNotBuilt, built_python, is_built
from bot.sandbox.process import ProcessResult
from bot.service.job import could_not_check
from bot.service.settings import WorkerSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalReview:
    """A review that this host is asked to run."""

    check: CheckCommand
    worker: WorkerSettings
    # If False, only the static rules read the change.
    run_tests: bool
    sandboxed: bool


Reviewer = Callable[[LocalReview], Awaitable[Report]]


async def run_review(review: LocalReview) -> Report:
    """The service's `Reviewer`: runs `ranksweep check` on the checkout."""
    check, worker, head = review.check, review.worker, review.check.checkout.source.head
    if not review.sandboxed:
        python = worker.python if review.run_tests else None
        return read_report(await check.run_unsandboxed(python, worker.timing.grace), head)
    try:
        async with _project_python(review) as project_python:
            return read_report(await check.run_sandboxed(project_python), head)
    except EnvironmentNotBuilt as error:
        log.warning("%s", error)
        return untested(read_report(await check.run_sandboxed(None), head), str(error))


@asynccontextmanager
async def _project_python(review: LocalReview) -> AsyncIterator[ProjectPython | None]:
    check, policy = review.check, parse_policy(review.check.config)
    if not review.run_tests:
        yield None
    elif review.worker.python:
        yield await operator_python(review.worker.python)
    elif await is_built(check.checkout, policy, check.settings) or await check.reaches_tests():
        async with built_python(check.checkout, policy, check.settings) as python:
            yield python
    else:
        # With no test to run, any interpreter gives the same report.
        yield ProjectPython(Path(sys.executable))


def untested(rules: Report, why: str) -> Report:
    """Adds a gap to a rules-only report whose tests should have run, so that it cannot pass."""
    verdict = Verdict.FAILED if rules.verdict is Verdict.FAILED else Verdict.COULD_NOT_CHECK
    gap = Unchecked(what="the tests", why=why, gap=True)
    return rules.model_copy(update={"verdict": verdict, "unchecked": (gap, *rules.unchecked)})


def read_report(done: ProcessResult, head: str) -> Report:
    try:
        report = Report.model_validate_json(done.stdout)
        if done.status == report.verdict.exit_status:
            return report
    except ValidationError:
        pass
    ending = f"was killed by signal {-done.status}" if done.status < 0 else f"ended with status {done.status}"
    # The last line of a crash names the exception; the frames above it are of no use on a pull request.
    cause = done.stderr.rpartition("\n")[2] or "no report"
    return could_not_check(f"the review {ending}: {cause}", head)
