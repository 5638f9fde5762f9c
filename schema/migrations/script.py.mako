"""${message}"""

import sqlalchemy as sa
from alembic import op
${imports if imports else ""}

revision = "${up_revision}"
down_revision = ${repr(down_revision)}


def upgrade() -> None:
    """Migrations only go forward: to go back, restore a backup."""
    ${upgrades if upgrades else "pass"}
