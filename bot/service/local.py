"""A review on this host: in the sandbox, or with none if the operator allows that or no code is run."""

import logging
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from bot.model import Report, Unchecked, Verdict
from bot.policy import parse_policy
from bot.sandbox.bare import run_bare
from bot.sandbox.check import Interpreter, named_interpreter, reaches_tests, run_check
from bot.sandbox.checkout import Checkout
from bot.sandbox.environment.cache import NotBuilt, built_interpreter, is_built
from bot.sandbox.outcomes import Outcomes
from bot.sandbox.process import Finished
from bot.service.job import could_not_check
from bot.service.settings import WorkerSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalReview:
    checkout: Checkout
    config: bytes
    settings: WorkerSettings
    outcomes: Outcomes | None = None

    async def confined(self, tests: bool) -> Report:
        """Without `tests`, only the rules read the change."""
        if not tests:
            return await self._in_sandbox(None)
        try:
            async with self._interpreter() as python:
                return await self._in_sandbox(python)
        except NotBuilt as error:
            log.warning("%s", error)
            return untested(await self._in_sandbox(None), str(error))

    async def bare(self, tests: bool) -> Report:
        settings = self.settings
        done = await run_bare(
            self.checkout,
            self.config,
            settings.python if tests else None,
            settings.sandbox,
            seconds=self._seconds,
            variables=settings.review_environment,
            grace=settings.timing.grace,
            outcomes=self.outcomes if tests else None,
        )
        return read_report(done, self.checkout.source.head)

    @property
    def _seconds(self) -> float:
        return 3 * parse_policy(self.config).budget + self.settings.timing.overrun

    async def _in_sandbox(self, python: Interpreter | None) -> Report:
        box, variables = self.settings.sandbox, self.settings.review_environment
        kept = self.outcomes if python else None
        done = await run_check(
            self.checkout, self.config, python, box, seconds=self._seconds, variables=variables, outcomes=kept
        )
        return read_report(done, self.checkout.source.head)

    @asynccontextmanager
    async def _interpreter(self) -> AsyncIterator[Interpreter]:
        checkout, policy, box = self.checkout, parse_policy(self.config), self.settings.sandbox
        if self.settings.python:
            yield await named_interpreter(self.settings.python)
        elif await is_built(checkout, policy, box) or await reaches_tests(
            checkout, self.config, box, seconds=self._seconds
        ):
            async with built_interpreter(checkout, policy, box) as python:
                yield python
        else:
            # With no test to run, any interpreter gives the same report.
            yield Interpreter(Path(sys.executable))


def untested(rules: Report, why: str) -> Report:
    """The rules' report, where tests were due as well. It does not pass."""
    verdict = Verdict.FAILED if rules.verdict is Verdict.FAILED else Verdict.COULD_NOT_CHECK
    gap = Unchecked(what="the tests", why=why, gap=True)
    return rules.model_copy(update={"verdict": verdict, "unchecked": (gap, *rules.unchecked)})


def read_report(done: Finished, head: str) -> Report:
    try:
        report = Report.model_validate_json(done.output)
        if done.status == report.verdict.exit_status:
            return report
    except ValidationError:
        pass
    ending = f"was killed by signal {-done.status}" if done.status < 0 else f"ended with status {done.status}"
    # The last line of a crash names the exception; the frames above it are of no use on a pull request.
    cause = done.complaint.rpartition("\n")[2] or "no report"
    return could_not_check(f"the review {ending}: {cause}", head)
