"""The salt of callers' fingerprints, which all replicas on one database must share."""

from sqlalchemy import select

from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.engines import insert_rows
from fairlead.proxy.audit.db.tables import settings


def shared_salt(database: Database, proposal: str) -> str:
    """The first proposal that a database gets is kept."""
    query = select(settings.c.value).where(settings.c.name == "salt")
    if not database.scalar(query):
        with database.write() as connection:
            insert_rows(connection, settings, [{"name": "salt", "value": proposal}], "DO NOTHING")
    return str(database.scalar(query))
