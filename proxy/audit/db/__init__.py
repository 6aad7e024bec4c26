"""The database that the audit store, the lessons and the keys share."""
