"""Token estimates and the shrink ladder. No I/O, and no knowledge of any provider's JSON."""
