"""From a finished record to the database, by way of the spool. And out again: retention and purge."""
