"""Add the time at which a job left the backlog, by which an installation's backlog is paced."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    released = sa.text("released_at IS NOT NULL")
    op.add_column("jobs", sa.Column("released_at", sa.Double))
    op.create_index(
        "jobs_released", "jobs", ["released_at"], sqlite_where=released, postgresql_where=released
    )
