"""Drives the fault run to its end, and says what is wrong then."""

from collections import Counter
from dataclasses import dataclass
from http.client import HTTPException
from random import Random

import sqlalchemy as sa

from bot.service.database import UNFINISHED, open_database
from tests.service.fault_run.people import People
from tests.service.fault_run.process import TIMING
from tests.service.fault_run.processes import ROLES, Processes
from tests.standin import StandIn, wait_until
from tests.standin.server import Fault

_TOO_LONG = TIMING.api_timeout + 0.5
# With the share of calls that each spoils.
FAULTS = {
    "502": (0.02, Fault(502)),
    "500 after taking effect": (0.02, Fault(500, applied=True)),
    "dropped after taking effect": (0.01, Fault(None, applied=True)),
    "timeout": (0.003, Fault(504, delay=_TOO_LONG)),
    "timeout after taking effect": (0.003, Fault(504, delay=_TOO_LONG, applied=True)),
    "403": (0.005, Fault(403, "Resource not accessible by integration")),
    "403 rate limit": (0.003, Fault(403, "A secondary rate limit", headers={"retry-after": "1"})),
    "429": (0.003, Fault(429, headers={"retry-after": "1"})),
}
REPEATED, LOST, SHUFFLED = 0.2, 0.03, 8
# People wait while this many jobs are unfinished, or every review but the last would be cancelled unstarted.
BACKLOG = 20


@dataclass(frozen=True)
class Result:
    problems: list
    counts: Counter


def fault_run(folder, database_url, seed, deliveries, pulls, kills, reviewer, patience=600):
    engine, counts = open_database(database_url), Counter()
    with (
        StandIn(folder) as github,
        Processes(github, database_url, reviewer) as processes,
        github.webhooks.held() as waiting,
    ):
        people, post = People(github, Random(seed), pulls), Random(f"post {seed}")
        injector = github.random_fault = _FaultInjector(Random(f"weather {seed}"), processes, counts)
        doomed = set(post.sample(range(deliveries), kills))

        def unfinished():
            processes.revive()
            with engine.connect() as db:
                return db.scalar(sa.select(sa.func.count()).where(UNFINISHED))

        processes.wait_for_webhook()
        for step in range(deliveries):
            wait_until(lambda: unfinished() < BACKLOG, "the backlog to shrink", patience)
            people.act(step / deliveries)
            injector.kills_due += step in doomed
            while len(waiting) > (SHUFFLED if step < deliveries - 1 else 0):
                _deliver(github.webhooks, waiting, post, processes, counts)
        wait_until(lambda: _all_arrived(github.webhooks, processes) and not unfinished(), "the end", patience)
        # With a kill every few seconds, some reviews are killed five times in a row, and rightly give up.
        counts["given up and run again"] = people.rerun_given_up()
        while waiting:
            _deliver(github.webhooks, waiting, post, processes, counts)
        wait_until(lambda: _all_arrived(github.webhooks, processes) and not unfinished(), "the end", patience)
        counts.update(deliveries=len(github.webhooks.sent), kills=processes.kills, calls=len(github.calls))
        counts["redelivered"] = sum(attempt.redelivery for attempt in github.webhooks.attempts)
        counts.update(
            f"check {run.conclusion}" for each in github.repositories.values() for run in each.checks
        )
        crashes = ["the log has a traceback"] * ("Traceback" in processes.log.read_text())
        engine.dispose()
        return Result([*people.problems(), *github.violations, *crashes], counts)


class _FaultInjector:
    """A kill comes in the middle of a call to GitHub, where it does most harm to the process that made it."""

    def __init__(self, random, processes, counts):
        self._random, self._processes, self._counts = random, processes, counts
        self.kills_due = 0

    def __call__(self, operation):
        if self._processes.kills < self.kills_due and self._random.random() < 0.3:
            self._processes.kill(self._random.randrange(len(ROLES)))
        luck = self._random.random()
        for name, (share, fault) in FAULTS.items():
            if (luck := luck - share) < 0:
                self._counts[name] += 1
                return fault
        return None


def _deliver(webhooks, waiting, random, processes, counts):
    delivery, luck = waiting.pop(random.randrange(len(waiting))), random.random()
    # The first always is, or a short run might lose none.
    if luck < LOST or not counts["lost"]:
        counts["lost"] += 1
        return webhooks.miss(delivery)
    if luck < LOST + REPEATED:
        counts["repeated"] += 1
        waiting.append(delivery)
    try:
        webhooks.post(delivery.body, webhooks.headers(delivery))
    except (OSError, HTTPException):
        processes.wait_for_webhook()
    return None


def _all_arrived(webhooks, processes):
    processes.revive()
    arrived = {each.headers["X-GitHub-Delivery"] for each in list(webhooks.attempts) if each.status == 202}
    return len(arrived) == len(webhooks.sent)
