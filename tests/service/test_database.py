import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from bot.model import UsageError
from bot.service.database import metadata, open_database
from bot.service.queue import Queue


def test_migrations_build_the_table_that_the_code_declares(queue):
    with queue.engine.connect() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []


def test_database_from_a_newer_version_is_refused(queue):
    with queue.engine.begin() as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")

    with pytest.raises(UsageError, match="newer ranksweep"):
        open_database(str(queue.engine.url))


@pytest.mark.parametrize(
    "url", ["hunter2", "sqlite://", "mysql://me:hunter2@/jobs", "postgres://me:hunter2@:x/jobs"]
)
def test_unusable_url_is_refused_without_repeating_it(url):
    with pytest.raises(UsageError, match="DATABASE_URL must look like") as refusal:
        open_database(url)

    assert "hunter2" not in str(refusal.value)


def test_file_that_is_no_database_is_refused(tmp_path):
    (tmp_path / "notes").write_text("words " * 100)

    with pytest.raises(UsageError, match="not a database"):
        open_database(f"sqlite:///{tmp_path / 'notes'}")


def test_database_of_the_first_release_opens_whole(database_url):
    event = {"cause": "pushed", "repository": {"id": 1, "name": "a/b", "installation": 1}, "head": "a" * 40}
    plan = {"head": "a" * 40, "base_branch": "main", "withheld": None}
    report = {"schema": 1, "verdict": "passed", "unchecked": [{"what": "a", "why": "b", "gap": False}]}
    outcome = {"report": report, "withheld": None, "base_config_error": None, "head_config_error": "bad"}
    common = {
        "repository_id": 1,
        "head": "a" * 40,
        "event": event,
        "plan": plan,
        "due_at": 0,
        "created_at": 1,
    }
    rows = [
        {
            **common,
            "key": f"{stage}/{pull}",
            "pull": pull,
            "stage": stage,
            "outcome": outcome,
            "check_id": 2**40,
        }
        for pull, stage in enumerate(["done", "sweep", "publish"], 1)
    ]
    config = Config()
    config.set_main_option("script_location", "bot.service:migrations")
    with sa.create_engine(database_url, poolclass=sa.NullPool).begin() as db:
        config.attributes["connection"] = db
        command.upgrade(config, "0001")
        old = sa.Table("jobs", sa.MetaData(), autoload_with=db)
        db.execute(old.insert(), rows)
        before = db.execute(old.select().order_by("id")).all()

    queue = Queue(open_database(database_url))

    with queue.engine.connect() as db:
        assert db.execute(old.select().order_by("id")).all() == before
        assert compare_metadata(MigrationContext.configure(db), metadata) == []
    sweep, publish = (queue.claim([stage], 30) for stage in ("sweep", "publish"))
    assert (publish.lane, publish.outcome.head_config_error, publish.check_id) == ("cpu", "bad", 2**40)
    assert queue.current_plan(sweep.model_copy(update={"pull": 1})).model_dump(exclude_unset=True) == plan
    queue.engine.dispose()
