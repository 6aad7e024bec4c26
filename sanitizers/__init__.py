"""The conversation view, the dialects, the provider profiles and the repair rules. No I/O."""
