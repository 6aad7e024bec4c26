"""The gateway's own keys: their table, and each worker's copy of it."""
