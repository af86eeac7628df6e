"""A canned review, for tests of the service's states. It runs nothing: a commit carries its own report."""

import asyncio
import threading

from bot.model import Finding, Report
from tests.standin import wait_until

_REPORT, _SLOW = "canned-report.json", "canned-review-waits"
FINDING = Finding(
    kind="fails-at-scale",
    evidence="reproduced",
    level="error",
    path="split.py",
    line=4,
    message="1 test passes on 1 device and fails on 2",
)


def reporting(report):
    """The files of a commit whose review gives this report. Any other commit passes."""
    return {_REPORT: report.model_dump_json()}


FAILING = reporting(Report(verdict="failed", findings=[FINDING]))
# The review of a commit with these files waits until the test lets it finish.
SLOW = {_SLOW: ""}
NOT_SLOW = {_SLOW: None}


async def canned_review(review):
    file = review.check.checkout.root / _REPORT
    report = Report.model_validate_json(file.read_text()) if file.exists() else Report(verdict="passed")
    return report.model_copy(
        update={"head": review.check.checkout.source.head, "static_only": not review.run_tests}
    )


class CannedReviewer:
    """`canned_review`, which also remembers what it was asked, and can keep a review waiting."""

    def __init__(self):
        # Each `LocalReview` that was asked for, and those that have not ended.
        self.asked, self.running = [], []
        self._may_finish = threading.Event()

    async def __call__(self, review):
        self.asked.append(review)
        self.running.append(review)
        try:
            while (review.check.checkout.root / _SLOW).exists() and not self._may_finish.is_set():
                await asyncio.sleep(0.02)
        finally:
            self.running.remove(review)
        return await canned_review(review)

    def wait_for_start(self):
        wait_until(lambda: self.running, "the review to start")

    def let_finish(self):
        self._may_finish.set()
