"""Limits per key, on requests a minute and on concurrent streams."""
