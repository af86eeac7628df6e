"""Jobs put straight into the database."""

import uuid

from bot.github.posts import ReviewResult
from bot.model import Report
from bot.service.database import jobs

TOKEN = "a-page-token-for-the-tests"
HEAD = "abcdef1" + "0" * 33


def add_job(queue, pull=7, lane="cpu", stage="done", age=0, report=None, **columns):
    repository = {"id": 1, "name": "acme/mixer", "installation": 1}
    event = {"cause": "pushed" if lane == "cpu" else "gpu", "repository": repository, "head": HEAD}
    outcome = ReviewResult(report=Report(**report)).model_dump(mode="json") if report else None
    row = {
        "key": uuid.uuid4().hex,
        "repository_id": 1,
        "pull": pull,
        "head": HEAD,
        "event": event,
        "due_at": 0,
    }
    row |= {"lane": lane, "stage": stage, "outcome": outcome, "created_at": queue.clock() - age, **columns}
    with queue.engine.begin() as db:
        return db.execute(jobs.insert().values(row)).inserted_primary_key[0]
