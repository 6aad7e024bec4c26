"""What the provider got, stored as the engine's writer describes it."""
