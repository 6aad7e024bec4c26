"""What a shared deployment adds: keys, limits, metrics and worker processes."""
