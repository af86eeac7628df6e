"""Create the jobs table."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    talking = sa.text("holder IS NOT NULL AND stage != 'sweep'")
    unfinished = sa.text("stage != 'done'")
    op.create_table(
        "jobs",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("repository_id", sa.BigInteger, nullable=False),
        sa.Column("pull", sa.Integer, nullable=False),
        sa.Column("head", sa.Text, nullable=False),
        sa.Column("event", sa.JSON, nullable=False),
        sa.Column("stage", sa.Text, nullable=False),
        sa.Column("plan", sa.JSON),
        sa.Column("check_id", sa.BigInteger),
        sa.Column("outcome", sa.JSON),
        sa.Column("superseded", sa.Text),
        sa.Column("holder", sa.Text),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False, server_default="0"),
        sa.Column("strikes", sa.Integer, nullable=False, server_default="0"),
        sa.Column("error", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("jobs_key", "jobs", ["key"], unique=True)
    op.create_index("jobs_pull", "jobs", ["repository_id", "pull"])
    op.create_index("jobs_head", "jobs", ["repository_id", "head"])
    op.create_index("jobs_unfinished", "jobs", ["id"], sqlite_where=unfinished, postgresql_where=unfinished)
    op.create_index(
        "jobs_talking",
        "jobs",
        ["repository_id", "pull"],
        unique=True,
        sqlite_where=talking,
        postgresql_where=talking,
    )
