"""A review on this host: in the sandbox, or with none if the operator allows that or no code is run."""

import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from bot.model import Report, Unchecked, Verdict
from bot.policy import parse_policy
from bot.sandbox.check import ProjectPython, operator_python, reaches_tests, run_check, run_unsandboxed
from bot.sandbox.checkout import Checkout
from bot.sandbox.environment.cache import EnvironmentNotBuilt, built_python, is_built
from bot.sandbox.outcomes import OutcomeArchive
from bot.sandbox.process import ProcessResult
from bot.service.job import could_not_check
from bot.service.settings import WorkerSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalReview:
    """A review that this host is asked to run."""

    checkout: Checkout
    config: bytes
    settings: WorkerSettings
    # If False, only the static rules read the change.
    run_tests: bool
    sandboxed: bool
    outcomes: OutcomeArchive | None

    @property
    def seconds(self) -> float:
        return 3 * parse_policy(self.config).budget + self.settings.timing.overrun


Reviewer = Callable[[LocalReview], Awaitable[Report]]


async def run_review(review: LocalReview) -> Report:
    """The service's `Reviewer`: runs `ranksweep check` on the checkout."""
    if not review.sandboxed:
        return await _without_sandbox(review)
    if not review.run_tests:
        return await _in_sandbox(review, None)
    try:
        async with _project_python(review) as python:
            return await _in_sandbox(review, python)
    except EnvironmentNotBuilt as error:
        log.warning("%s", error)
        return untested(await _in_sandbox(review, None), str(error))


async def _without_sandbox(review: LocalReview) -> Report:
    settings = review.settings
    done = await run_unsandboxed(
        review.checkout,
        review.config,
        settings.python if review.run_tests else None,
        settings.sandbox,
        seconds=review.seconds,
        variables=settings.test_variables,
        grace=settings.timing.grace,
        outcomes=review.outcomes if review.run_tests else None,
    )
    return read_report(done, review.checkout.source.head)


async def _in_sandbox(review: LocalReview, python: ProjectPython | None) -> Report:
    done = await run_check(
        review.checkout,
        review.config,
        python,
        review.settings.sandbox,
        seconds=review.seconds,
        variables=review.settings.test_variables,
        outcomes=review.outcomes if python else None,
    )
    return read_report(done, review.checkout.source.head)


@asynccontextmanager
async def _project_python(review: LocalReview) -> AsyncIterator[ProjectPython]:
    checkout, policy, box = review.checkout, parse_policy(review.config), review.settings.sandbox
    if review.settings.python:
        yield await operator_python(review.settings.python)
    elif await is_built(checkout, policy, box) or await reaches_tests(
        checkout, review.config, box, seconds=review.seconds
    ):
        async with built_python(checkout, policy, box) as python:
            yield python
    else:
        # With no test to run, any interpreter gives the same report.
        yield ProjectPython(Path(sys.executable))


def untested(rules: Report, why: str) -> Report:
    """The rules' report, where tests were due as well. It does not pass."""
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
