"""A finding reaches the check while the review still runs."""

import sys

from bot.render.early import as_json
from bot.sandbox.process import collect_output, started
from tests.service.canned import FAILING, FINDING, SLOW
from tests.service.conftest import Service
from tests.standin import wait_until


def test_the_running_check_shows_a_finding_and_then_the_result(github, queue, hosted, repo, canned):
    hostile = FINDING.model_copy(update={"message": "1 test fails\n@everyone " + "x" * 100_000})

    async def reviewer(review):
        said = f"ranksweep: after 20 s, sweeping\n{{}}\n{as_json(hostile)}\n"
        async with started(
            [sys.executable, "-c", "import sys; sys.stderr.write(sys.argv[1])", said], {}
        ) as child:
            await collect_output(child, 2**20, review.check.on_errors)
        return await canned(review)

    service = Service(github, queue, reviewer)
    service.start()
    try:
        pull = hosted.open_pull(repo.commit(FAILING | SLOW))
        wait_until(lambda: pull.checks and pull.checks[-1].title, "the early finding")
        check = pull.checks[-1]
        assert (check.status, check.title) == ("in_progress", "Still running: 1 finding so far")
        assert "split.py:4" in check.summary
        assert not pull.comments
        canned.let_finish()
        service.settle()
    finally:
        service.stop()
    assert (check.conclusion, check.title) == ("failure", "Depends on the device count: 1 error")
