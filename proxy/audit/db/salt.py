"""The salt of callers' fingerprints, which all replicas on one database must share."""

from sqlalchemy import select

from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.engines import upsert
from fairlead.proxy.audit.db.tables import settings


def shared_salt(database: Database, proposal: str) -> str:
    """The first proposal that a database gets is kept."""
    query = select(settings.c.value).where(settings.c.name == "salt")
    if salt := database.scalar(query):
        return str(salt)
    with database.write() as connection:
        connection.execute(
            upsert(connection, settings).values(name="salt", value=proposal).on_conflict_do_nothing()
        )
        return str(connection.scalar(query))
