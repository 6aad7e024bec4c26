"""Media conversion in worker processes, with its cache."""
