"""Checks what the audit store says of recent requests."""

import time

from fairlead.proxy.agents.doctor.finding import Finding
from fairlead.proxy.running.untranslated import ADVICE, not_translated
from fairlead.proxy.audit.counters import DAY
from fairlead.proxy.audit.db.database import StoreError
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.reading.requests import newest
from fairlead.proxy.audit.service import database_of
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.records.readable import printable
from fairlead.proxy.records.record import API_NOT_SERVED

_REQUESTS_READ = 500


def check_history(settings: Settings) -> list[Finding]:
    """Name each route whose server has answered an API with 404 in the last week, and never with success."""
    database = database_of(settings)
    if database.file and not database.file.exists():
        return []
    try:
        records = newest(database, Filters(since=time.time() - 7 * DAY), _REQUESTS_READ).records
    except StoreError as error:
        return [Finding("FAIL", "store", str(error), "check --data-dir and database_url")]
    finally:
        database.close()
    histories = [each for each in records if each["dialect"] and each["method"] == "POST"]
    served = {(each["route"], each["dialect"]) for each in histories if 0 < (each["status"] or 0) < 400}
    missing = {(each["route"], each["dialect"]) for each in histories if API_NOT_SERVED in each["notes"]}
    return [
        Finding("note", "api", f"Route {printable(route or 'default')}: {not_translated(dialect)}", ADVICE)
        for route, dialect in sorted(missing - served)
    ]
