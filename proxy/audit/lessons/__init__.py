"""Lessons in the database, where they outlive a restart and reach other workers."""
