import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from bot.model import UsageError
from bot.service.database import metadata, open_database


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
