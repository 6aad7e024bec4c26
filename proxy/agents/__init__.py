"""Real agents: where each one points, how to point it here, and what it keeps on disk."""
